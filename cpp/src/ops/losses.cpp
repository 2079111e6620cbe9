// Losses, as macros over the other ops.
#include "cnnkit/losses.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/check.h"
#include "cnnkit/ops.h"
#include "graph/node.h"
#include "ops/logits.h"
#include "ops/targets.h"

namespace cnnkit {
namespace {

using losses::CrossentropyOptions;

constexpr double kEpsilon = CrossentropyOptions().epsilon;

Value move_last(const Value& x, int64_t axis) {
  const int64_t moved = checked_axis(axis, x);
  if (moved == x.rank() - 1) return x;
  Integers axes = ops::all_axes(x);
  std::rotate(axes.begin() + moved, axes.begin() + moved + 1, axes.end());
  return ops::transpose(x, axes);
}

// `loss`, for labels that are classes. Constant ones are checked here, and those of an input as
// they are gathered. Any other that is no class gives NaN, where it would otherwise cost nothing.
Value for_valid_labels(const Value& loss, const Value& labels, int64_t classes,
                       std::optional<int64_t> ignored) {
  const Value source = before_rearranging(labels);
  if (source.constant() != nullptr) {
    Tensor counted = source.constant()->as(DType::kFloat32);
    if (ignored) std::ranges::replace(counted.values(), static_cast<float>(*ignored), 0.0F);
    check_labels(counted, classes);
    return loss;
  }
  if (source.is(opcode::input) && !ignored) return loss;
  const Value nearest =
      ops::clip(apply_op("round", {labels}), 0.0, static_cast<double>(classes - 1));
  return ops::where(ops::equal(labels, nearest), loss, NAN);
}

Value mean_over(const Value& x, int64_t axis = -1) {
  return x.shape()[checked_axis(axis, x)] == 1 ? ops::squeeze(x, axis) : ops::mean(x, {axis});
}

// `target` with a share of it moved to `even`.
Value smoothed(const Value& target, double share, const Value& even) {
  check(share >= 0.0 && share <= 1.0, "label_smoothing must lie in [0, 1], but is ", share, ".");
  return share == 0.0 ? target : target * (1.0 - share) + even * share;
}

// Smoothing gives nothing to what an infinite logit rules out, since the loss would be infinite.
Value smoothed_answers(const Value& target, const Value& logits, double share) {
  return smoothed(target, share,
                  logits ? ops::where(ops::less(ops::abs(logits), HUGE_VAL), 0.5, target) : 0.5);
}

Value smoothed_classes(const Value& target, const Value& logits, double share,
                       const Value& output) {
  // A contrastive loss has a class for each row of the batch.
  const Value even = output.shape().back() == kUnknown
                         ? 1.0 / apply_op("extent", {output}, {{"axis", -1}})
                         : Value(1.0 / static_cast<double>(class_count(output)));
  if (!logits) return smoothed(target, share, even);
  const Value possible = ops::less(-HUGE_VAL, logits);
  return smoothed(target, share, possible / ops::sum(possible, {-1}, true));
}

// Predictions as the probabilities whose logarithms a cross-entropy takes.
Value clipped(const Value& y_pred, const CrossentropyOptions& options) {
  return ops::clip(y_pred, options.epsilon, 1.0 - options.epsilon);
}

void check_activated(const Value& y_pred, const CrossentropyOptions& options) {
  if (options.from_logits || options.allow_linear) return;
  const Value source = linear_source(y_pred);
  // Weights may mix probabilities into probabilities, as in an ensemble.
  check(!source || (source.input(1).rank() > 1 && holds_probabilities(source.input(0))),
        "the output has no activation, but a cross-entropy expects probabilities. End the model "
        "in softmax or sigmoid, or give the loss from_logits=True.");
}

Value normalized(const Value& scores) { return scores / ops::sum(scores, {-1}, true); }

Value binary_terms(const Value& target, const Value& output, const Value& logits,
                   const CrossentropyOptions& options) {
  check_activated(output, options);
  if (logits) return apply_op("logistic_loss", {target, logits});
  const Value probability = clipped(output, options);
  return ops::weigh(target - 1.0, ops::log(1.0 - probability)) -
         ops::weigh(target, ops::log(probability));
}

Value hinge_terms(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  return ops::relu(1.0 - (target - ops::equal(target, 0.0)) * output);
}

Value errors(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  return output - target;
}

Value percentage_error(const Value& y_true, const Value& y_pred, double epsilon) {
  const auto [target, output] = aligned(y_true, y_pred);
  return 100.0 * mean_over(ops::abs(output - target) / ops::maximum(ops::abs(target), epsilon));
}

Value logarithmic_error(const Value& y_true, const Value& y_pred, double epsilon) {
  const auto [target, output] = aligned(y_true, y_pred);
  const auto scaled = [=](const Value& x) { return apply_op("log1p", {ops::maximum(x, epsilon)}); };
  return losses::mean_squared_error(scaled(target), scaled(output));
}

Value poisson_loss(const Value& y_true, const Value& y_pred, double epsilon) {
  const auto [target, output] = aligned(y_true, y_pred);
  return mean_over(output - target * ops::log(output + epsilon));
}

Value divergence(const Value& y_true, const Value& y_pred, double epsilon) {
  const auto [given, output] = aligned(y_true, y_pred);
  const Value target = ops::clip(given, epsilon, 1.0);
  return ops::sum(ops::weigh(target, ops::log(target / ops::clip(output, epsilon, 1.0))), {-1});
}

Value dice_loss(const Value& y_true, const Value& y_pred, Integers axes, double epsilon) {
  const auto [target, output] = aligned(y_true, y_pred);
  if (axes.empty()) axes = ops::all_axes(output);
  return 1.0 - 2.0 * ops::sum(target * output, axes) / (ops::sum(target + output, axes) + epsilon);
}

}  // namespace

namespace losses {

Value binary_crossentropy(const Value& y_true, const Value& y_pred,
                          const CrossentropyOptions& options) {
  const auto [given, output] = aligned(y_true, y_pred);
  const Value logits = binary_logits(output, options.from_logits);
  const Value target = smoothed_answers(given, logits, options.label_smoothing);
  return mean_over(binary_terms(target, output, logits, options), options.axis);
}

Value categorical_crossentropy(const Value& y_true, const Value& y_pred,
                               const CrossentropyOptions& options) {
  const auto [given, predicted] = aligned(y_true, y_pred);
  const Value output = move_last(predicted, options.axis);
  const Value logits = class_logits(output, options.from_logits);
  const Value target =
      smoothed_classes(move_last(given, options.axis), logits, options.label_smoothing, output);
  check_activated(output, options);
  const Value logs =
      logits ? ops::log_softmax(logits) : ops::log(clipped(normalized(output), options));
  return -ops::sum(ops::weigh(target, logs), {-1});
}

Value sparse_categorical_crossentropy(const Value& labels, const Value& y_pred,
                                      const CrossentropyOptions& options,
                                      std::optional<int64_t> ignore_class) {
  const Value indices = aligned_labels(labels, y_pred, options.axis);
  const Value output = move_last(y_pred, options.axis);
  const int64_t classes = class_count(output);
  check_activated(output, options);
  const Value counted =
      ignore_class ? apply_op("not_equal", {indices, static_cast<double>(*ignore_class)}) : Value();
  const Value logits = class_logits(output, options.from_logits);
  const Value target =
      smoothed_classes(ops::one_hot(counted ? ops::weigh(counted, indices) : indices, classes),
                       logits, options.label_smoothing, output);
  const Value logs = ops::log_softmax(logits ? logits : ops::log(clipped(output, options)));
  const Value loss =
      for_valid_labels(-ops::sum(ops::weigh(target, logs), {-1}), indices, classes, ignore_class);
  return counted ? ops::weigh(counted, loss) : loss;
}

Value binary_focal_crossentropy(const Value& y_true, const Value& y_pred,
                                const FocalOptions& options) {
  const CrossentropyOptions& base = options.crossentropy;
  const auto [given, output] = aligned(y_true, y_pred);
  const Value logits = binary_logits(output, base.from_logits);
  const Value target = smoothed_answers(given, logits, base.label_smoothing);
  const Value probability = logits ? ops::sigmoid(logits) : output;
  // The floor keeps the gradient finite at a perfect prediction when gamma is below 1.
  const Value miss = ops::maximum(target + probability * (1.0 - 2.0 * target), kEpsilon);
  Value terms = ops::power(miss, options.gamma) * binary_terms(target, output, logits, base);
  if (options.alpha) {
    terms = ops::weigh(target * (2.0 * options.alpha - 1.0) + (1.0 - options.alpha), terms);
  }
  return mean_over(terms, base.axis);
}

Value categorical_focal_crossentropy(const Value& y_true, const Value& y_pred,
                                     const FocalOptions& options) {
  const CrossentropyOptions& base = options.crossentropy;
  const auto [given, predicted] = aligned(y_true, y_pred);
  const Value output = move_last(predicted, base.axis);
  const Value target =
      smoothed_classes(move_last(given, base.axis), {}, base.label_smoothing, output);
  check_activated(output, base);
  const bool is_raw = class_logits(output, base.from_logits) == output;
  const Value probability = clipped(is_raw ? ops::softmax(output) : normalized(output), base);
  const Value terms =
      ops::weigh(ops::power(1.0 - probability, options.gamma) * target, ops::log(probability));
  return -ops::sum(options.alpha ? terms * options.alpha : terms, {-1});
}

Value mean_squared_error(const Value& y_true, const Value& y_pred) {
  return mean_over(ops::square(errors(y_true, y_pred)));
}

Value mean_absolute_error(const Value& y_true, const Value& y_pred) {
  return mean_over(ops::abs(errors(y_true, y_pred)));
}

Value mean_absolute_percentage_error(const Value& y_true, const Value& y_pred) {
  return percentage_error(y_true, y_pred, kEpsilon);
}

Value mean_squared_logarithmic_error(const Value& y_true, const Value& y_pred) {
  return logarithmic_error(y_true, y_pred, kEpsilon);
}

Value huber(const Value& y_true, const Value& y_pred, double delta) {
  check(delta > 0.0, "delta must be above 0, but is ", delta, ".");
  const Value error = errors(y_true, y_pred);
  // The product is error^2 / 2 inside the band, and delta (|error| - delta / 2) outside it.
  const Value inside = ops::clip(error, -delta, delta);
  return mean_over(inside * (error - 0.5 * inside));
}

Value log_cosh(const Value& y_true, const Value& y_pred) {
  const Value size = ops::abs(errors(y_true, y_pred));
  return mean_over(size + ops::softplus(size * -2.0) - std::numbers::ln2);
}

Value poisson(const Value& y_true, const Value& y_pred) {
  return poisson_loss(y_true, y_pred, kEpsilon);
}

Value kl_divergence(const Value& y_true, const Value& y_pred) {
  return divergence(y_true, y_pred, kEpsilon);
}

Value hinge(const Value& y_true, const Value& y_pred) {
  return mean_over(hinge_terms(y_true, y_pred));
}

Value squared_hinge(const Value& y_true, const Value& y_pred) {
  return mean_over(ops::square(hinge_terms(y_true, y_pred)));
}

Value categorical_hinge(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  const Value right = ops::sum(ops::weigh(target, output), {-1});
  return ops::relu(ops::max(ops::weigh(1.0 - target, output), {-1}) - right + 1.0);
}

Value dice(const Value& y_true, const Value& y_pred, Integers axes) {
  return dice_loss(y_true, y_pred, std::move(axes), kEpsilon);
}

}  // namespace losses

namespace {

template <Value (*Function)(const Value&, const Value&, double)>
constexpr Op with_epsilon(std::string_view name) {
  return target_macro(name, "epsilon", [](const Values& in, const Attributes& options) {
    return Function(in[0], in[1], options.real("epsilon", kEpsilon));
  });
}

CrossentropyOptions crossentropy_options(const Attributes& options) {
  return {.from_logits = options.flag("from_logits"),
          .label_smoothing = options.real("label_smoothing", 0.0),
          .axis = options.integer("axis", -1),
          .epsilon = options.real("epsilon", kEpsilon),
          .allow_linear = options.flag("allow_linear")};
}

template <auto Function>
constexpr Op crossentropy(std::string_view name) {
  return target_macro(name, "from_logits label_smoothing axis epsilon allow_linear",
                      [](const Values& in, const Attributes& options) {
                        return Function(in[0], in[1], crossentropy_options(options));
                      });
}

template <auto Function>
constexpr Op focal(std::string_view name) {
  Op op = target_macro(name, "gamma from_logits label_smoothing axis epsilon allow_linear",
                       [](const Values& in, const Attributes& options) {
                         return Function(in[0], in[1],
                                         {.alpha = in.size() > 2 ? in[2] : Value(),
                                          .gamma = options.real("gamma", 2.0),
                                          .crossentropy = crossentropy_options(options)});
                       });
  op.max_inputs = 3;
  return op;
}

constexpr Op kOps[] = {
    crossentropy<losses::binary_crossentropy>("binary_crossentropy"),
    crossentropy<losses::categorical_crossentropy>("categorical_crossentropy"),
    target_macro("sparse_categorical_crossentropy",
                 "from_logits label_smoothing axis epsilon allow_linear ignore_class",
                 [](const Values& in, const Attributes& options) {
                   std::optional<int64_t> ignored;
                   if (options.contains("ignore_class")) ignored = options.integer("ignore_class");
                   return losses::sparse_categorical_crossentropy(
                       in[0], in[1], crossentropy_options(options), ignored);
                 }),
    focal<losses::binary_focal_crossentropy>("binary_focal_crossentropy"),
    focal<losses::categorical_focal_crossentropy>("categorical_focal_crossentropy"),
    plain_macro<losses::mean_squared_error>("mean_squared_error"),
    plain_macro<losses::mean_absolute_error>("mean_absolute_error"),
    with_epsilon<percentage_error>("mean_absolute_percentage_error"),
    with_epsilon<logarithmic_error>("mean_squared_logarithmic_error"),
    target_macro("huber", "delta",
                 [](const Values& in, const Attributes& options) {
                   return losses::huber(in[0], in[1], options.real("delta", 1.0));
                 }),
    plain_macro<losses::log_cosh>("log_cosh"),
    with_epsilon<poisson_loss>("poisson"),
    with_epsilon<divergence>("kl_divergence"),
    plain_macro<losses::hinge>("hinge"),
    plain_macro<losses::squared_hinge>("squared_hinge"),
    plain_macro<losses::categorical_hinge>("categorical_hinge"),
    target_macro("dice", "axes epsilon",
                 [](const Values& in, const Attributes& options) {
                   return dice_loss(in[0], in[1], options.integers("axes", Integers{}),
                                    options.real("epsilon", kEpsilon));
                 }),
};

}  // namespace

std::span<const Op> loss_ops() { return kOps; }

}  // namespace cnnkit

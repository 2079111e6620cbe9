// Losses and accuracies, as macros over the other ops.
#include "cnnkit/losses.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/check.h"
#include "cnnkit/ops.h"
#include "graph/op.h"
#include "ops/logits.h"

namespace cnnkit {
namespace {

using losses::CrossentropyOptions;

constexpr double kEpsilon = CrossentropyOptions().epsilon;

int64_t checked_axis(int64_t axis, const Value& x) {
  check(axis >= -x.rank() && axis < x.rank(), "axis ", axis,
        " is out of range for predictions of shape ", x.shape(), ".");
  return axis < 0 ? axis + x.rank() : axis;
}

Value move_last(const Value& x, int64_t axis) {
  const int64_t moved = checked_axis(axis, x);
  if (moved == x.rank() - 1) return x;
  Integers axes = ops::all_axes(x);
  std::rotate(axes.begin() + moved, axes.begin() + moved + 1, axes.end());
  return ops::transpose(x, axes);
}

void check_prediction(const Value& y_pred) {
  check(y_pred.rank() > 0, "predictions need at least one axis, but are a scalar.");
  const Value source = before_rearranging(y_pred);
  check(source.op() != "softmax" || source.shape().back() != 1,
        "softmax over one unit is always 1. Use sigmoid, or one unit for each class.");
}

bool same_extents(const Shape& a, const Shape& b) {
  return std::ranges::equal(
      a, b, [](int64_t m, int64_t n) { return m == n || m == kUnknown || n == kUnknown; });
}

// Whether the target is one number, or one fixed row for a batch of any size.
bool serves_all_rows(const Value& y_true, const Value& y_pred) {
  if (y_true.rank() == 0) return true;
  Shape row = y_true.shape();
  if (y_true.rank() == y_pred.rank() && row[0] == 1) row.erase(row.begin());
  return y_pred.shape()[0] == kUnknown && element_count(row) != kUnknown &&
         row == Shape(y_pred.shape().begin() + 1, y_pred.shape().end());
}

// Targets and predictions in one shape. Broadcasting would compare each sample with every other.
std::pair<Value, Value> aligned(const Value& y_true, const Value& y_pred) {
  check_prediction(y_pred);
  Value target = serves_all_rows(y_true, y_pred) ? ops::broadcast_like(y_true, y_pred) : y_true;
  Value output = y_pred;
  if (target.rank() + 1 == y_pred.rank() && y_pred.shape().back() == 1) {
    target = ops::expand_dims(y_true, -1);
  } else if (y_true.rank() == y_pred.rank() + 1 && y_true.shape().back() == 1) {
    if (y_pred.rank() == 1) {
      output = ops::expand_dims(y_pred, -1);
    } else {
      target = ops::squeeze(y_true, -1);
    }
  }
  const bool has_no_classes = target.rank() < output.rank() || target.shape().back() == 1;
  check(same_extents(target.shape(), output.shape()), "targets of shape ", y_true.shape(),
        " do not match predictions of shape ", y_pred.shape(), ".",
        has_no_classes ? " If they are class numbers, use a sparse loss or metric, or "
                         "to_categorical; if not, give the last layer one unit."
                       : " Give the last layer one unit for each target.");
  return {target, output};
}

int64_t class_count(const Value& output) {
  const int64_t classes = output.shape().back();
  check(classes != kUnknown, "the class axis of ", output.shape(), " needs a known size.");
  check(classes > 1, "predictions of shape ", output.shape(),
        " have one class. Use a binary loss or metric, or one unit for each class.");
  return classes;
}

// Class numbers, shaped as `y_pred` without `axis`.
Value aligned_labels(const Value& y_true, const Value& y_pred, int64_t axis = -1) {
  check_prediction(y_pred);
  axis = checked_axis(axis, y_pred);
  Value labels = y_true;
  if (y_true.rank() == y_pred.rank() && y_true.shape()[axis] == 1) {
    labels = ops::squeeze(y_true, axis);
  } else if (y_true.rank() == y_pred.rank() && y_true.shape().back() == 1) {
    labels = ops::squeeze(y_true, -1);
  }
  Shape expected = y_pred.shape();
  expected.erase(expected.begin() + axis);
  check(same_extents(labels.shape(), expected), "expected class numbers of shape ", expected,
        " for predictions of shape ", y_pred.shape(), ", but got ", y_true.shape(),
        ". For one-hot targets, use the loss or metric without \"sparse\" in its name.");
  return labels;
}

// `loss`, for labels that are classes. Constant ones are checked here, and those of an input as
// they are gathered. Any other that is no class gives NaN, where it would otherwise cost nothing.
Value for_valid_labels(const Value& loss, const Value& labels, int64_t classes,
                       std::optional<int64_t> ignored) {
  const Value source = before_rearranging(labels);
  if (source.constant() != nullptr) {
    Tensor counted = source.constant()->clone();
    if (ignored) std::ranges::replace(counted.values(), static_cast<float>(*ignored), 0.0F);
    check_labels(counted, classes);
    return loss;
  }
  if (source.op() == "input" && !ignored) return loss;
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

Value smoothed_classes(const Value& target, const Value& logits, double share, int64_t classes) {
  if (!logits) return smoothed(target, share, 1.0 / static_cast<double>(classes));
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

// 1 for each row that holds no NaN, and a class that is not ruled out.
Value has_a_winner(const Value& scores) {
  if (scores.op() != "softmax") return ops::less(-HUGE_VAL, ops::max(scores, {-1}));
  // A softmax is NaN only where its denominator is, which the step computes anyway.
  const Value& logits = scores.input(0);
  return ops::less(0.0, ops::sum(ops::exp(logits - ops::max(logits, {-1}, true)), {-1}));
}

// The number of the highest class, or NaN, which equals no label.
Value winner(const Value& scores) {
  return ops::where(has_a_winner(scores), ops::argmax(scores), NAN);
}

Value in_top_k(const Value& labels, const Value& output, int64_t k) {
  check(k > 0, "k must be at least 1, but is ", k, ".");
  // A label that is no class, such as one that the loss ignores, is a miss.
  const Value is_label =
      ops::one_hot(ops::where(has_a_winner(output), labels, -1.0), class_count(output));
  const Value score = ops::max(ops::where(is_label, output, -HUGE_VAL), {-1}, true);
  const Value ahead = ops::sum(ops::less(score, output), {-1}, true);
  return ops::squeeze(ops::less(ahead, static_cast<double>(k)) * ops::less(-HUGE_VAL, score), -1);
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
  const Value target = smoothed_classes(move_last(given, options.axis), logits,
                                        options.label_smoothing, class_count(output));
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
                       logits, options.label_smoothing, classes);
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
      smoothed_classes(move_last(given, base.axis), {}, base.label_smoothing, class_count(output));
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

namespace metrics {

Value binary_accuracy(const Value& y_true, const Value& y_pred, double threshold) {
  const auto [target, output] = aligned(y_true, y_pred);
  return ops::where(ops::equal(output, output), ops::equal(target, ops::less(threshold, output)),
                    0.0);
}

Value categorical_accuracy(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  class_count(output);
  return ops::equal(winner(target), winner(output));
}

Value sparse_categorical_accuracy(const Value& labels, const Value& y_pred) {
  const Value indices = aligned_labels(labels, y_pred);
  class_count(y_pred);
  return ops::equal(indices, winner(y_pred));
}

Value top_k_categorical_accuracy(const Value& y_true, const Value& y_pred, int64_t k) {
  const auto [target, output] = aligned(y_true, y_pred);
  return in_top_k(winner(target), output, k);
}

Value sparse_top_k_categorical_accuracy(const Value& labels, const Value& y_pred, int64_t k) {
  return in_top_k(aligned_labels(labels, y_pred), y_pred, k);
}

}  // namespace metrics

namespace {

using Define = Value (*)(const Values&, const Attributes&);

constexpr Op macro(std::string_view name, std::string_view options, Define define) {
  return {.name = name, .min_inputs = 2, .max_inputs = 2, .options = options, .define = define};
}

template <Value (*Function)(const Value&, const Value&)>
constexpr Op plain(std::string_view name) {
  return macro(name, "",
               [](const Values& in, const Attributes&) { return Function(in[0], in[1]); });
}

template <Value (*Function)(const Value&, const Value&, double)>
constexpr Op with_epsilon(std::string_view name) {
  return macro(name, "epsilon", [](const Values& in, const Attributes& options) {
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
  return macro(name, "from_logits label_smoothing axis epsilon allow_linear",
               [](const Values& in, const Attributes& options) {
                 return Function(in[0], in[1], crossentropy_options(options));
               });
}

template <auto Function>
constexpr Op focal(std::string_view name) {
  Op op = macro(name, "gamma from_logits label_smoothing axis epsilon allow_linear",
                [](const Values& in, const Attributes& options) {
                  return Function(in[0], in[1],
                                  {.alpha = in.size() > 2 ? in[2] : Value(),
                                   .gamma = options.real("gamma", 2.0),
                                   .crossentropy = crossentropy_options(options)});
                });
  op.max_inputs = 3;
  return op;
}

template <auto Function>
constexpr Op top_k(std::string_view name) {
  return macro(name, "k", [](const Values& in, const Attributes& options) {
    return Function(in[0], in[1], options.integer("k", 5));
  });
}

constexpr Op kOps[] = {
    crossentropy<losses::binary_crossentropy>("binary_crossentropy"),
    crossentropy<losses::categorical_crossentropy>("categorical_crossentropy"),
    macro("sparse_categorical_crossentropy",
          "from_logits label_smoothing axis epsilon allow_linear ignore_class",
          [](const Values& in, const Attributes& options) {
            std::optional<int64_t> ignored;
            if (options.contains("ignore_class")) ignored = options.integer("ignore_class");
            return losses::sparse_categorical_crossentropy(in[0], in[1],
                                                           crossentropy_options(options), ignored);
          }),
    focal<losses::binary_focal_crossentropy>("binary_focal_crossentropy"),
    focal<losses::categorical_focal_crossentropy>("categorical_focal_crossentropy"),
    plain<losses::mean_squared_error>("mean_squared_error"),
    plain<losses::mean_absolute_error>("mean_absolute_error"),
    with_epsilon<percentage_error>("mean_absolute_percentage_error"),
    with_epsilon<logarithmic_error>("mean_squared_logarithmic_error"),
    macro("huber", "delta",
          [](const Values& in, const Attributes& options) {
            return losses::huber(in[0], in[1], options.real("delta", 1.0));
          }),
    plain<losses::log_cosh>("log_cosh"),
    with_epsilon<poisson_loss>("poisson"),
    with_epsilon<divergence>("kl_divergence"),
    plain<losses::hinge>("hinge"),
    plain<losses::squared_hinge>("squared_hinge"),
    plain<losses::categorical_hinge>("categorical_hinge"),
    macro("dice", "axes epsilon",
          [](const Values& in, const Attributes& options) {
            return dice_loss(in[0], in[1], options.integers("axes", Integers{}),
                             options.real("epsilon", kEpsilon));
          }),
    macro("binary_accuracy", "threshold",
          [](const Values& in, const Attributes& options) {
            return metrics::binary_accuracy(in[0], in[1], options.real("threshold", 0.5));
          }),
    plain<metrics::categorical_accuracy>("categorical_accuracy"),
    plain<metrics::sparse_categorical_accuracy>("sparse_categorical_accuracy"),
    top_k<metrics::top_k_categorical_accuracy>("top_k_categorical_accuracy"),
    top_k<metrics::sparse_top_k_categorical_accuracy>("sparse_top_k_categorical_accuracy"),
    macro("aligned_targets", "",
          [](const Values& in, const Attributes&) {
            const Value target = aligned(in[0], in[1]).first;
            return target.rank() > in[1].rank() ? ops::squeeze(target, -1) : target;
          }),
    {.name = "before_rearranging",
     .define = [](const Values& in, const Attributes&) { return before_rearranging(in[0]); }},
    {.name = "linear_source",
     .define =
         [](const Values& in, const Attributes&) {
           const Value source = linear_source(in[0]);
           return source ? source : Value(0.0);
         }},
    {.name = "holds_probabilities",
     .define = [](const Values& in,
                  const Attributes&) { return Value(holds_probabilities(in[0]) ? 1.0 : 0.0); }},
};

}  // namespace

std::span<const Op> loss_ops() { return kOps; }

}  // namespace cnnkit

// Losses and accuracies, as macros over the other ops.
#include "cnnkit/losses.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "base/check.h"
#include "cnnkit/ops.h"
#include "graph/op.h"

namespace cnnkit {
namespace {

constexpr double kEpsilon = 1e-7;

bool is_reshape(const Value& x) {
  return x.op() == "reshape" || x.op() == "expand_dims" || x.op() == "squeeze";
}

bool is_rearrangement(const Value& x) { return is_reshape(x) || x.op() == "transpose"; }

bool is_probability(const Value& x) { return x.op() == "softmax" || x.op() == "sigmoid"; }

Value before_rearranging(Value x) {
  while (is_rearrangement(x)) x = Value(x.input(0));
  return x;
}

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

// Whether the last axis of `x` is the one that the softmax behind it, if any, normalised.
bool keeps_class_axis(Value x) {
  int64_t axis = x.rank() - 1;
  for (; is_rearrangement(x); x = Value(x.input(0))) {
    const Value& source = x.input(0);
    if (x.op() == "transpose") {
      axis = checked_axis(x.attributes().integers("axes")[axis], source);
    } else if (axis == x.rank() - 1 && source.rank() > 0 &&
               source.shape().back() == x.shape().back()) {
      axis = source.rank() - 1;
    } else {
      return false;
    }
  }
  return axis == x.rank() - 1;
}

// `x` with its final softmax or sigmoid taken out.
Value without_activation(const Value& x) {
  if (is_probability(x)) return x.input(0);
  Values inputs = x.inputs();
  inputs[0] = without_activation(inputs[0]);
  return apply_op(x.op(), inputs, x.attributes());
}

// Whether `x` is a layer's product with its weights, and so has no reason to lie in [0, 1].
bool is_bare_linear(const Value& x) {
  const auto is_weight = [](const Value& v) { return before_rearranging(v).variable() != nullptr; };
  // What batch normalization is at inference, before its offset.
  const auto is_standardized = [&](const Value& v) {
    return v.op() == "multiply" && v.input(0).op() == "subtract" && is_weight(v.input(0).input(1));
  };
  const std::string_view op = x.op();
  if (op == "dense" || op == "conv" || op == "conv_transpose") {
    // Weights may mix probabilities into probabilities, as in a model of label noise.
    return is_weight(x.input(1)) && before_rearranging(x.input(0)).op() != "softmax";
  }
  if (op == "add")
    return is_weight(x.input(1)) && (is_bare_linear(x.input(0)) || is_standardized(x.input(0)));
  if (op == "if_training") return is_bare_linear(x.input(1));
  if (op == "normalize_batch") return true;
  if (op == "dropout" || op == "with_update") return is_bare_linear(x.input(0));
  const bool pools = op == "mean" || op == "max" || op == "average_pool" || op == "max_pool";
  return (pools || is_rearrangement(x)) && is_bare_linear(x.input(0));
}

// The logits behind a prediction, or nothing if it holds probabilities of another origin.
Value logits_of(const Value& y_pred, bool from_logits) {
  const Value source = before_rearranging(y_pred);
  if (source.op() == "sigmoid" || (source.op() == "softmax" && keeps_class_axis(y_pred))) {
    return without_activation(y_pred);
  }
  if (from_logits) return y_pred;
  check(!is_bare_linear(y_pred),
        "the output has no activation, but a cross-entropy expects probabilities. End the model "
        "in softmax or sigmoid, or give the loss from_logits=True.");
  return {};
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

// Targets and predictions in one shape. Broadcasting would compare each sample with every other.
std::pair<Value, Value> aligned(const Value& y_true, const Value& y_pred) {
  check_prediction(y_pred);
  Value target = y_true;
  Value output = y_pred;
  if (y_true.rank() + 1 == y_pred.rank() && y_pred.shape().back() == 1) {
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

// Labels from an input are checked as they are gathered; constant ones, here.
void check_constant_labels(const Value& y_true, int64_t classes) {
  if (y_true.constant() != nullptr) check_labels(*y_true.constant(), classes);
}

Value mean_over(const Value& x, int64_t axis = -1) {
  return x.shape()[checked_axis(axis, x)] == 1 ? ops::squeeze(x, axis) : ops::mean(x, {axis});
}

Value smoothed(const Value& target, double smoothing, int64_t classes) {
  check(smoothing >= 0.0 && smoothing <= 1.0, "label_smoothing must lie in [0, 1], but is ",
        smoothing, ".");
  if (smoothing == 0.0) return target;
  return target * (1.0 - smoothing) + smoothing / static_cast<double>(classes);
}

Value clipped(const Value& probabilities) {
  return ops::clip(probabilities, kEpsilon, 1.0 - kEpsilon);
}

Value normalized(const Value& scores) { return scores / ops::sum(scores, {-1}, true); }

Value binary_terms(const Value& target, const Value& output, const Value& logits) {
  if (logits) return ops::softplus(logits) - target * logits;
  const Value probability = clipped(output);
  return (target - 1.0) * ops::log(1.0 - probability) - target * ops::log(probability);
}

Value hinge_terms(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  return ops::relu(1.0 - (target - ops::equal(target, 0.0)) * output);
}

Value errors(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  return output - target;
}

Value in_top_k(const Value& labels, const Value& output, int64_t k) {
  check(k > 0, "k must be at least 1, but is ", k, ".");
  const Value score = ops::sum(ops::one_hot(labels, class_count(output)) * output, {-1}, true);
  return ops::less(ops::sum(ops::less(score, output), {-1}), static_cast<double>(k));
}

}  // namespace

namespace losses {

Value binary_crossentropy(const Value& y_true, const Value& y_pred,
                          const CrossentropyOptions& options) {
  const auto [target, output] = aligned(y_true, y_pred);
  const Value logits = logits_of(output, options.from_logits);
  return mean_over(binary_terms(smoothed(target, options.label_smoothing, 2), output, logits),
                   options.axis);
}

Value categorical_crossentropy(const Value& y_true, const Value& y_pred,
                               const CrossentropyOptions& options) {
  const auto [given, predicted] = aligned(y_true, y_pred);
  const Value output = move_last(predicted, options.axis);
  const Value target =
      smoothed(move_last(given, options.axis), options.label_smoothing, class_count(output));
  const Value logits = logits_of(output, options.from_logits);
  const Value logs = logits ? ops::log_softmax(logits) : ops::log(clipped(normalized(output)));
  return -ops::sum(target * logs, {-1});
}

Value sparse_categorical_crossentropy(const Value& labels, const Value& y_pred,
                                      const CrossentropyOptions& options,
                                      std::optional<int64_t> ignore_class) {
  Value indices = aligned_labels(labels, y_pred, options.axis);
  const Value output = move_last(y_pred, options.axis);
  const int64_t classes = class_count(output);
  Value counted;
  if (ignore_class) {
    counted = apply_op("not_equal", {indices, static_cast<double>(*ignore_class)});
    indices = indices * counted;
  } else {
    check_constant_labels(labels, classes);
  }
  const Value target = smoothed(ops::one_hot(indices, classes), options.label_smoothing, classes);
  const Value logits = logits_of(output, options.from_logits);
  const Value logs = ops::log_softmax(logits ? logits : ops::log(clipped(output)));
  const Value loss = -ops::sum(target * logs, {-1});
  return counted ? loss * counted : loss;
}

Value binary_focal_crossentropy(const Value& y_true, const Value& y_pred,
                                const FocalOptions& options) {
  const CrossentropyOptions& base = options.crossentropy;
  const auto [given, output] = aligned(y_true, y_pred);
  const Value target = smoothed(given, base.label_smoothing, 2);
  const Value logits = logits_of(output, base.from_logits);
  const Value probability = logits == output ? ops::sigmoid(logits) : output;
  // The floor keeps the gradient finite at a perfect prediction when gamma is below 1.
  const Value miss = ops::maximum(target + probability * (1.0 - 2.0 * target), kEpsilon);
  Value terms = ops::power(miss, options.gamma) * binary_terms(target, output, logits);
  if (options.alpha) terms = terms * (target * (2.0 * options.alpha - 1.0) + (1.0 - options.alpha));
  return mean_over(terms, base.axis);
}

Value categorical_focal_crossentropy(const Value& y_true, const Value& y_pred,
                                     const FocalOptions& options) {
  const CrossentropyOptions& base = options.crossentropy;
  const auto [given, predicted] = aligned(y_true, y_pred);
  const Value output = move_last(predicted, base.axis);
  const Value target =
      smoothed(move_last(given, base.axis), base.label_smoothing, class_count(output));
  const bool is_raw = logits_of(output, base.from_logits) == output;
  const Value probability = clipped(is_raw ? ops::softmax(output) : normalized(output));
  const Value terms = ops::power(1.0 - probability, options.gamma) * target * ops::log(probability);
  return -ops::sum(options.alpha ? terms * options.alpha : terms, {-1});
}

Value mean_squared_error(const Value& y_true, const Value& y_pred) {
  return mean_over(ops::square(errors(y_true, y_pred)));
}

Value mean_absolute_error(const Value& y_true, const Value& y_pred) {
  return mean_over(ops::abs(errors(y_true, y_pred)));
}

Value mean_absolute_percentage_error(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  return 100.0 * mean_over(ops::abs(output - target) / ops::maximum(ops::abs(target), kEpsilon));
}

Value mean_squared_logarithmic_error(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  const auto scaled = [](const Value& x) { return apply_op("log1p", {ops::maximum(x, kEpsilon)}); };
  return mean_squared_error(scaled(target), scaled(output));
}

Value huber(const Value& y_true, const Value& y_pred, double delta) {
  check(delta > 0.0, "delta must be above 0, but is ", delta, ".");
  const Value error = errors(y_true, y_pred);
  // The product is error^2 / 2 inside the band, and delta (|error| - delta / 2) outside it.
  const Value inside = ops::clip(error, -delta, delta);
  return mean_over(inside * (error - 0.5 * inside));
}

Value log_cosh(const Value& y_true, const Value& y_pred) {
  const Value error = errors(y_true, y_pred);
  return mean_over(error + ops::softplus(error * -2.0) - std::numbers::ln2);
}

Value poisson(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  return mean_over(output - target * ops::log(output + kEpsilon));
}

Value kl_divergence(const Value& y_true, const Value& y_pred) {
  const auto [given, output] = aligned(y_true, y_pred);
  const Value target = ops::clip(given, kEpsilon, 1.0);
  return ops::sum(target * ops::log(target / ops::clip(output, kEpsilon, 1.0)), {-1});
}

Value hinge(const Value& y_true, const Value& y_pred) {
  return mean_over(hinge_terms(y_true, y_pred));
}

Value squared_hinge(const Value& y_true, const Value& y_pred) {
  return mean_over(ops::square(hinge_terms(y_true, y_pred)));
}

Value categorical_hinge(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  const Value right = target * output;
  return ops::relu(ops::max(output - right, {-1}) - ops::sum(right, {-1}) + 1.0);
}

Value dice(const Value& y_true, const Value& y_pred, Integers axes) {
  const auto [target, output] = aligned(y_true, y_pred);
  if (axes.empty()) axes = ops::all_axes(output);
  return 1.0 - 2.0 * ops::sum(target * output, axes) / (ops::sum(target + output, axes) + kEpsilon);
}

}  // namespace losses

namespace metrics {

Value binary_accuracy(const Value& y_true, const Value& y_pred, double threshold) {
  const auto [target, output] = aligned(y_true, y_pred);
  return ops::equal(target, ops::less(threshold, output));
}

Value categorical_accuracy(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  class_count(output);
  return ops::equal(ops::argmax(target), ops::argmax(output));
}

Value sparse_categorical_accuracy(const Value& labels, const Value& y_pred) {
  const Value indices = aligned_labels(labels, y_pred);
  class_count(y_pred);
  return ops::equal(indices, ops::argmax(y_pred));
}

Value top_k_categorical_accuracy(const Value& y_true, const Value& y_pred, int64_t k) {
  const auto [target, output] = aligned(y_true, y_pred);
  return in_top_k(ops::argmax(target), output, k);
}

Value sparse_top_k_categorical_accuracy(const Value& labels, const Value& y_pred, int64_t k) {
  const Value indices = aligned_labels(labels, y_pred);
  check_constant_labels(labels, class_count(y_pred));
  return in_top_k(indices, y_pred, k);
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

losses::CrossentropyOptions crossentropy_options(const Attributes& options) {
  return {.from_logits = options.flag("from_logits"),
          .label_smoothing = options.real("label_smoothing", 0.0),
          .axis = options.integer("axis", -1)};
}

template <auto Function>
constexpr Op crossentropy(std::string_view name) {
  return macro(name, "from_logits label_smoothing axis",
               [](const Values& in, const Attributes& options) {
                 return Function(in[0], in[1], crossentropy_options(options));
               });
}

template <auto Function>
constexpr Op focal(std::string_view name) {
  Op op = macro(name, "gamma from_logits label_smoothing axis",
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
    macro("sparse_categorical_crossentropy", "from_logits label_smoothing axis ignore_class",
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
    plain<losses::mean_absolute_percentage_error>("mean_absolute_percentage_error"),
    plain<losses::mean_squared_logarithmic_error>("mean_squared_logarithmic_error"),
    macro("huber", "delta",
          [](const Values& in, const Attributes& options) {
            return losses::huber(in[0], in[1], options.real("delta", 1.0));
          }),
    plain<losses::log_cosh>("log_cosh"),
    plain<losses::poisson>("poisson"),
    plain<losses::kl_divergence>("kl_divergence"),
    plain<losses::hinge>("hinge"),
    plain<losses::squared_hinge>("squared_hinge"),
    plain<losses::categorical_hinge>("categorical_hinge"),
    macro("dice", "axes",
          [](const Values& in, const Attributes& options) {
            return losses::dice(in[0], in[1], options.integers("axes", Integers{}));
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
};

}  // namespace

std::span<const Op> loss_ops() { return kOps; }

}  // namespace cnnkit

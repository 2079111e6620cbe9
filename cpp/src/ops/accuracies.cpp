// Accuracies, as macros over the other ops.
#include <cmath>

#include "base/check.h"
#include "cnnkit/losses.h"
#include "cnnkit/ops.h"
#include "ops/logits.h"
#include "ops/targets.h"

namespace cnnkit {
namespace {

// 1 for each row that holds no NaN, and a class that is not ruled out.
Value has_a_winner(const Value& scores) {
  if (!scores.is(opcode::softmax)) return ops::less(-HUGE_VAL, ops::max(scores, {-1}));
  // A softmax is NaN only where its denominator is, which the step computes anyway.
  const Value& logits = scores.input(0);
  return ops::less(0.0, ops::sum(ops::exp(logits - ops::max(logits, {-1}, true)), {-1}));
}

Value hits(const Value& a, const Value& b) { return ops::cast(ops::equal(a, b), DType::kFloat32); }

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

template <auto Function>
constexpr Op top_k(std::string_view name) {
  return target_macro(name, "k", [](const Values& in, const Attributes& options) {
    return Function(in[0], in[1], options.integer("k", 5));
  });
}

constexpr Op kOps[] = {
    target_macro("binary_accuracy", "threshold",
                 [](const Values& in, const Attributes& options) {
                   return metrics::binary_accuracy(in[0], in[1], options.real("threshold", 0.5));
                 }),
    plain_macro<metrics::categorical_accuracy>("categorical_accuracy"),
    plain_macro<metrics::sparse_categorical_accuracy>("sparse_categorical_accuracy"),
    top_k<metrics::top_k_categorical_accuracy>("top_k_categorical_accuracy"),
    top_k<metrics::sparse_top_k_categorical_accuracy>("sparse_top_k_categorical_accuracy"),
};

}  // namespace

namespace metrics {

Value binary_accuracy(const Value& y_true, const Value& y_pred, double threshold) {
  const auto [target, output] = aligned(y_true, y_pred);
  return ops::where(ops::equal(output, output), ops::equal(target, ops::less(threshold, output)),
                    0.0);
}

Value categorical_accuracy(const Value& y_true, const Value& y_pred) {
  const auto [target, output] = aligned(y_true, y_pred);
  class_count(output);
  return hits(winner(target), winner(output));
}

Value sparse_categorical_accuracy(const Value& labels, const Value& y_pred) {
  const Value indices = aligned_labels(labels, y_pred);
  class_count(y_pred);
  return hits(indices, winner(y_pred));
}

Value top_k_categorical_accuracy(const Value& y_true, const Value& y_pred, int64_t k) {
  const auto [target, output] = aligned(y_true, y_pred);
  return in_top_k(winner(target), output, k);
}

Value sparse_top_k_categorical_accuracy(const Value& labels, const Value& y_pred, int64_t k) {
  return in_top_k(aligned_labels(labels, y_pred), y_pred, k);
}

}  // namespace metrics

std::span<const Op> accuracy_ops() { return kOps; }

}  // namespace cnnkit

// Losses and accuracies, with Keras's formulas. docs/ops.md defines them.
//
// Each reduces the last axis (or `axis`) and so gives one value for each sample or pixel. A
// trailing axis of 1 is aligned; any other difference between the two shapes throws.
#pragma once

#include <optional>

#include "cnnkit/graph.h"

namespace cnnkit::losses {

/// After a final softmax or sigmoid, the loss of the probabilities is computed from the logits, so
/// nothing is clipped. A logit of minus infinity rules its class out.
struct CrossentropyOptions {
  bool from_logits = false;
  double label_smoothing = 0.0;
  int64_t axis = -1;
  /// Other probabilities are kept this far from 0 and 1.
  double epsilon = 1e-7;
  /// Takes the output of a layer without activation for probabilities, which otherwise throws.
  bool allow_linear = false;
};

Value binary_crossentropy(const Value& y_true, const Value& y_pred,
                          const CrossentropyOptions& options = {});
Value categorical_crossentropy(const Value& y_true, const Value& y_pred,
                               const CrossentropyOptions& options = {});
/// `labels` has no class axis. A label equal to `ignore_class` costs nothing.
Value sparse_categorical_crossentropy(const Value& labels, const Value& y_pred,
                                      const CrossentropyOptions& options = {},
                                      std::optional<int64_t> ignore_class = {});

struct FocalOptions {
  /// In the binary loss, the weight of class 1; class 0 gets 1 - alpha. In the other, one weight or
  /// one for each class. When empty, classes are not weighed.
  Value alpha = {};
  double gamma = 2.0;
  CrossentropyOptions crossentropy = {};
};

Value binary_focal_crossentropy(const Value& y_true, const Value& y_pred,
                                const FocalOptions& options = {});
Value categorical_focal_crossentropy(const Value& y_true, const Value& y_pred,
                                     const FocalOptions& options = {});

Value mean_squared_error(const Value& y_true, const Value& y_pred);
Value mean_absolute_error(const Value& y_true, const Value& y_pred);
Value mean_absolute_percentage_error(const Value& y_true, const Value& y_pred);
Value mean_squared_logarithmic_error(const Value& y_true, const Value& y_pred);
Value huber(const Value& y_true, const Value& y_pred, double delta = 1.0);
Value log_cosh(const Value& y_true, const Value& y_pred);
Value poisson(const Value& y_true, const Value& y_pred);
Value kl_divergence(const Value& y_true, const Value& y_pred);
/// Targets are -1 or 1; 0 counts as -1.
Value hinge(const Value& y_true, const Value& y_pred);
Value squared_hinge(const Value& y_true, const Value& y_pred);
Value categorical_hinge(const Value& y_true, const Value& y_pred);
/// Reduces `axes`; when empty, all of them, the batch included.
Value dice(const Value& y_true, const Value& y_pred, Integers axes = {});

}  // namespace cnnkit::losses

namespace cnnkit::metrics {

// A prediction or target that holds NaN is never right.

/// Gives a value for each element.
Value binary_accuracy(const Value& y_true, const Value& y_pred, double threshold = 0.5);
Value categorical_accuracy(const Value& y_true, const Value& y_pred);
Value sparse_categorical_accuracy(const Value& labels, const Value& y_pred);
/// A class that ties for the last of the `k` places is in, unless its score is minus infinity.
Value top_k_categorical_accuracy(const Value& y_true, const Value& y_pred, int64_t k = 5);
Value sparse_top_k_categorical_accuracy(const Value& labels, const Value& y_pred, int64_t k = 5);

}  // namespace cnnkit::metrics

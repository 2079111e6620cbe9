// What lies behind a prediction: the logits of its final activation, or a layer without one.
#pragma once

#include "graph/op.h"

namespace cnnkit {

namespace opcode {
extern const Op &softmax, &log_softmax;
}

/// The value that `x` is a reshape, transpose or cast to float32 of, or `x`.
Value before_rearranging(Value x);

/// Logits whose softmax is `y_pred`, scaled to sum to 1 along its last axis. Empty if `y_pred`
/// holds probabilities of another origin than softmax and sigmoid.
Value class_logits(const Value& y_pred, bool from_logits);

/// Logits whose sigmoid is `y_pred`. Empty as above.
Value binary_logits(const Value& y_pred, bool from_logits);

/// The product with a kernel, or the normalization, whose result reaches `x` with no activation
/// between. Its second input holds its weights. Empty if there is none.
Value linear_source(const Value& x);

/// Whether `x` is made of the results of softmax or sigmoid, moved or joined at most.
bool holds_probabilities(const Value& x);

}  // namespace cnnkit

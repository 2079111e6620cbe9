// What the planner asks of normalization.
#pragma once

#include "graph/op.h"

namespace cnnkit {

namespace opcode {
extern const Op &moments, &normalize_batch;
/// Over the last axis. The gradient takes the results of the other two, and then the upstream one.
extern const Op &standardize, &inverse_deviation, &standardize_gradient;
}  // namespace opcode

/// The value of "moments" (the mean and variance of each channel) as plain float32 sums.
Value moments_in_two_passes(const Value& x);

/// Any of the last three ops in plain ones. Any other value as it is.
Value expand_standardize(const Value& value);

/// (x - mean) * factor as one op, so that x - mean is never stored for the backward pass.
Value scale_difference(const Value& x, const Value& mean, const Value& factor);

}  // namespace cnnkit

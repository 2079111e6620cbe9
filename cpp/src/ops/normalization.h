// What the planner asks of normalization.
#pragma once

#include "graph/op.h"

namespace cnnkit {

namespace opcode {
extern const Op &moments, &normalize_batch;
}

/// The value of "moments" (the mean and variance of each channel) as plain float32 sums.
Value moments_in_two_passes(const Value& x);

}  // namespace cnnkit

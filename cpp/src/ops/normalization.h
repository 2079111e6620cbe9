// What the planner asks of normalization.
#pragma once

#include "cnnkit/graph.h"

namespace cnnkit {

/// The value of "moments" (the mean and variance of each channel) as plain float32 sums.
Value moments_in_two_passes(const Value& x);

}  // namespace cnnkit

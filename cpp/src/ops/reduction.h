// What the back ends ask of reductions.
#pragma once

#include "cnnkit/graph.h"
#include "ops/reduction_kinds.h"

namespace cnnkit {

Reduction reduction_of(const Value& reduce);

/// A "reduce" that sums the leading axes, which can ride on an elementwise pass.
bool is_column_sum(const Value& value);

}  // namespace cnnkit

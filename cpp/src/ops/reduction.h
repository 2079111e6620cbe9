// What the back ends ask of reductions.
#pragma once

#include "graph/op.h"
#include "ops/reduction_kinds.h"

namespace cnnkit {

namespace opcode {
extern const Op &sum, &mean, &max, &one_hot, &reduce;
}

Reduction reduction_of(const Value& reduce);

/// A "reduce" that sums floats over the leading axes, which can ride on an elementwise pass.
bool is_column_sum(const Value& value);

}  // namespace cnnkit

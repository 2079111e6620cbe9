// What the planner asks of elementwise ops.
#pragma once

#include <optional>

#include "graph/op.h"
#include "ops/functions.h"

namespace cnnkit {

namespace opcode {
extern const Op &add, &subtract, &multiply, &negative, &relu, &sigmoid, &relu_gradient, &dropout,
    &where, &broadcast, &cast, &copy, &floor_divide, &mod;
}

/// Empty unless the op is elementwise.
std::optional<Function> function_of(const Value& value);

}  // namespace cnnkit

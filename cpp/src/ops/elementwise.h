// What the planner asks of elementwise ops.
#pragma once

#include <optional>

#include "cnnkit/graph.h"
#include "ops/functions.h"

namespace cnnkit {

/// Empty unless the op is elementwise.
std::optional<Function> function_of(const Value& value);

}  // namespace cnnkit

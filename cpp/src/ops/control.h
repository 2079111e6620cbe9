// Ops that direct the planner.
#pragma once

#include <unordered_map>

#include "graph/op.h"

namespace cnnkit {

namespace opcode {
extern const Op &gradients, &identity, &unconnected, &if_training, &with_update, &output,
    &all_reduce;
}

/// Whether a gradient may flow from `value` to its input numbered `index`.
bool passes_gradient(const Value& value, size_t index);

/// If `table` lists the identity of `old`, returns the "identity" op that it keeps for it, which is
/// made of `value` the first time. Otherwise returns `value`.
Value stand_in(std::unordered_map<const void*, Value>& table, const Value& old, const Value& value);

}  // namespace cnnkit

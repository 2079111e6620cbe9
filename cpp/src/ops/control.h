// Ops that direct the planner.
#pragma once

#include "graph/op.h"

namespace cnnkit {

namespace opcode {
extern const Op &gradients, &identity, &unconnected, &if_training, &with_update, &output,
    &all_reduce;
}

/// Whether a gradient may flow from `value` to its input numbered `index`.
bool passes_gradient(const Value& value, size_t index);

}  // namespace cnnkit

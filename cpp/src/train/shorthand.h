// The usual training step, as a graph like any other.
#pragma once

#include "cnnkit/program.h"

namespace cnnkit {

/// Adds the update, assignments and checks that `loss`, `variables`, `optimizer` and `constraints`
/// stand for.
Computation spelt_out(Computation step);

}  // namespace cnnkit

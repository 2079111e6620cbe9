// Chooses how the CPU computes each op, from shapes and the cache's size alone.
#pragma once

#include "backend/cpu/routines.h"
#include "plan/lower.h"

namespace cnnkit::cpu {

/// Fuses bias and ReLU into products, and replaces convolutions by direct, depthwise or Winograd
/// ops that read packed weights.
void select_kernels(LoweredGraph& graph, const Routines& routines, int threads);

}  // namespace cnnkit::cpu

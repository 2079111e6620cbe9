// The process's settings, as the planner and back ends read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cnnkit {

enum class Optimization : uint8_t {
  kAlgebra,        // rewrites that do less arithmetic for the same result
  kElementwise,    // one pass for a run of elementwise ops
  kEpilogue,       // biases, activations, residuals and scales inside the product next to them
  kBands,          // bands of lines through a depthwise convolution and the 1x1s around it
  kWinograd,       // fewer multiplications in convolutions
  kLargeTiles,     // all of those but the tiles of 2 by 2 that stay in registers
  kDepthFirst,     // a few rows at a time through many steps
  kMemoryReuse,    // buffers that are not alive together share memory
  kFewerThreads,   // small jobs leave threads out
  kCostModel,      // direct convolution where Winograd would be slower
  kLoops,          // one kernel for a loop, in place of a copy of its body for each turn
  kFusedKernels,   // attention and layer normalization as one kernel each
  kNarrowStorage,  // bfloat16 for the images around a BatchNormalization
};

bool is_enabled(Optimization optimization);

/// Changes with any setting, which makes the plans that were built before stale.
uint64_t settings_version();
void note_settings_changed();

/// An environment variable's value, which is empty if it is not set.
std::string_view environment(const char* name);
/// In lower case and without spaces, which is how OpenMP reads its variables.
std::string keyword(std::string_view value);

}  // namespace cnnkit

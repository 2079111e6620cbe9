// Chooses the back end.
#pragma once

#include "backend/executable.h"

namespace cnnkit {

struct GpuInventory {
  int count;
  /// When there are none: whether the build, the driver or the card is missing, and the fix.
  std::string obstacle;
};

/// Starts the driver, if the build has CUDA.
GpuInventory gpu_inventory();

/// True in a child that was forked after the driver had started. CUDA cannot be used there, not
/// even to free what the parent allocated.
bool has_lost_gpus();

std::unique_ptr<Executable> compile_for_cuda(LoweredGraph graph, Communicator* communicator,
                                             int gpu);

/// For the device that the settings name.
std::unique_ptr<Executable> compile(LoweredGraph graph, Communicator* communicator);

}  // namespace cnnkit

// What the planner knows of the processor.
#pragma once

#include <cstdint>

namespace cnnkit::cpu {

/// How many floats one core's own cache (L2) holds.
int64_t cache_floats();

}  // namespace cnnkit::cpu

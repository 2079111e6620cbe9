// What the planner knows of the processor.
#pragma once

#include <cstdint>

namespace cnnkit::cpu {

/// How many floats one core's own cache (L2) holds.
int64_t cache_floats();

/// OMP_NUM_THREADS, else the least of physical cores, affinity and the cgroup's quota.
int default_thread_count();

}  // namespace cnnkit::cpu

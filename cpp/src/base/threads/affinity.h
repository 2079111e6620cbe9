// Which CPUs threads may run on.
#pragma once

#include <set>
#include <string_view>
#include <thread>

namespace cnnkit::cpu {

/// As the system numbers them. Each hyperthread is one.
using Cpus = std::set<int>;

/// The calling thread's affinity, as it was before any OpenMP library pinned that thread, and
/// within OMP_PLACES.
Cpus usable_cpus();

/// The part of `allowed` that a value of OMP_PLACES covers. All of it if that would be nothing.
Cpus within_places(const Cpus& allowed, std::string_view places);

/// Hyperthreads of one core share its vector units, so they count once.
int count_cores(const Cpus& cpus);

/// Leaves the thread free to move among `cpus`.
void confine(std::thread& thread, const Cpus& cpus);

}  // namespace cnnkit::cpu

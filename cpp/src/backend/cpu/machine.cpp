#include "backend/cpu/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include "base/arithmetic.h"

namespace cnnkit::cpu {
namespace {

/// Hyperthreads of one core share its vector units, so they count once.
int64_t usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      std::string siblings = std::to_string(cpu);
      std::ifstream("/sys/devices/system/cpu/cpu" + siblings + "/topology/thread_siblings_list") >>
          siblings;
      cores.insert(siblings);
    }
    return std::ssize(cores);
  }
#endif
  return std::thread::hardware_concurrency();
}

/// In cores. An unlimited quota reads "max" in cgroup v2, and -1 in v1.
int64_t cgroup_quota() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT32_MAX;
}

}  // namespace

int64_t cache_floats() {
  static const int64_t floats = [] {
    int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(bytes > 0 ? bytes : 1 << 20, 256 << 10, 2 << 20) /
           int64_t{sizeof(float)};
  }();
  return floats;
}

int default_thread_count() {
  static const int64_t count = [] {
    const char* setting = std::getenv("OMP_NUM_THREADS");
    const int64_t asked = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
    return asked > 0 ? asked : larger(1, smaller(usable_cores(), cgroup_quota()));
  }();
  return static_cast<int>(smaller(count, INT32_MAX));
}

}  // namespace cnnkit::cpu

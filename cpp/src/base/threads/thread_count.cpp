#include "base/threads/thread_count.h"

#include <algorithm>
#include <atomic>
#include <charconv>

#include "base/check.h"
#include "base/fork.h"
#include "base/settings.h"
#include "base/threads/affinity.h"
#include "base/threads/cgroup.h"
#include "cnnkit/config.h"

namespace cnnkit {
namespace cpu {
namespace {

constexpr int kMaxThreads = 1024;

// Each is 0 until it is set.
std::atomic<int> chosen_count = 0;
std::atomic<int> limit = 0;

std::atomic<int> processes_on_cores = 1;

/// The positive number that a variable starts with, else 0. In a list, that is the outer level's.
int count_in(const char* variable) {
  const std::string text = keyword(environment(variable));
  int count = 0;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return std::max(count, 0);
}

/// What the system and the environment allow.
struct Allowance {
  std::atomic<uint32_t> generation = 0;
  std::atomic<int> cores = 0;
  std::atomic<int> asked = 0;
  std::atomic<int> most = 0;
};

Allowance last_allowance;

/// Read again in a forked child, which may be given cores or variables of its own.
const Allowance& allowance() {
  if (last_allowance.generation != process_generation()) {
    const int64_t cores = count_cores(usable_cpus());
    const int most = count_in("OMP_THREAD_LIMIT");
    last_allowance.cores = static_cast<int>(std::min(cores, cpu_quota().value_or(cores)));
    last_allowance.asked = count_in("OMP_NUM_THREADS");
    last_allowance.most = most > 0 ? std::min(most, kMaxThreads) : kMaxThreads;
    last_allowance.generation = process_generation();
  }
  return last_allowance;
}

int count_under(int outside_limit) {
  const Allowance& allowed = allowance();
  const int cores = std::max(1, allowed.cores / processes_on_cores);
  const int asked = allowed.asked;
  int count = chosen_count;
  if (count == 0) count = asked == 0 ? cores : std::max(asked, outside_limit > 0 ? cores : 0);
  return std::min({count, outside_limit > 0 ? outside_limit : count, allowed.most.load()});
}

}  // namespace

// A manager lifts its limit by setting the count that it found.
void limit_threads(int count) { limit = count == count_under(0) ? 0 : std::max(count, 0); }

void share_cores(int processes) { processes_on_cores = std::max(processes, 1); }

}  // namespace cpu

void set_num_threads(int count) {
  check(count >= 0 && count <= cpu::kMaxThreads, "the number of threads must be from 1 to ",
        cpu::kMaxThreads, ", or 0 for the default, but got ", count);
  cpu::chosen_count = count;
  cpu::limit = 0;
  if (count == 0) cpu::last_allowance.generation = 0;
  note_settings_changed();
}

int num_threads() { return cpu::count_under(cpu::limit); }

}  // namespace cnnkit

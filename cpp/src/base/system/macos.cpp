// What macOS does not share with Linux.
#include <sys/sysctl.h>

#include <array>
#include <cstdlib>

#include "base/fork.h"
#include "base/system/mac_processor.h"
#include "base/system/system.h"

namespace cnnkit::system {
namespace {

/// Apple's lines are twice as long as those of other CPUs.
constexpr size_t kAppleLineBytes = 128;

int64_t sysctl_number(const std::string& name) {
  // A value of four bytes fills the lower half.
  int64_t value = 0;
  size_t bytes = sizeof(value);
  return sysctlbyname(name.c_str(), &value, &bytes, nullptr, 0) == 0 ? value : 0;
}

std::string sysctl_text(const std::string& name) {
  std::array<char, 64> text{};
  size_t bytes = text.size() - 1;
  return sysctlbyname(name.c_str(), text.data(), &bytes, nullptr, 0) == 0 ? text.data() : "";
}

const MacProcessor& processor() {
  return made_once([] { return read_mac_processor(sysctl_number, sysctl_text); });
}

}  // namespace

void* allocate(int64_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, kAppleLineBytes, bytes) == 0 ? memory : nullptr;
}

// macOS has no affinities, so these numbers only count the CPUs. It puts busy threads on the
// fastest cores by itself.
Cpus allowed_cpus() {
  Cpus cpus;
  for (int cpu = 0; cpu < processor().cpus; ++cpu) cpus.insert(cpu);
  return cpus;
}

int group_of(int cpu, CpuGroup kind) {
  return kind == CpuGroup::kCore ? cpu / processor().cpus_per_core : 0;
}

int64_t level2_cache_bytes() { return processor().level2_cache_bytes; }

bool request_tile_registers() { return false; }

void confine(std::thread& /*thread*/, const Cpus& /*cpus*/) {}

int current_cpu() { return -1; }

void move_off(std::span<const std::atomic<int>> /*cpus*/) {}

}  // namespace cnnkit::system

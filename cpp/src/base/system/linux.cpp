// What Linux does not share with macOS.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "base/memory.h"
#include "base/settings.h"
#include "base/system/system.h"

namespace cnnkit::system {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;
constexpr size_t kMaskParts = kMaxCpus / CPU_SETSIZE;
constexpr size_t kMaskBytes = kMaskParts * sizeof(cpu_set_t);

/// The places among which a loaded OpenMP library divided the CPUs that it found.
std::vector<Cpus> places_of(const std::string& file) {
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return {};
  const auto count = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  const auto size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
  std::vector<Cpus> places(count != nullptr && size != nullptr && list != nullptr ? count() : 0);
  for (int place = 0; place < std::ssize(places); ++place) {
    std::vector<int> cpus(size(place));
    list(place, cpus.data());
    places[place].insert(cpus.begin(), cpus.end());
  }
  dlclose(library);
  return places;
}

/// Wheels bring copies under names of their own, so a process may hold several.
std::vector<std::string> openmp_libraries() {
  std::vector<std::string> files;
  const auto note = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    const std::string_view file = library->dlpi_name;
    if (file.find("omp", file.rfind('/') + 1) != std::string_view::npos) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(file);
    }
    return 0;
  };
  dl_iterate_phdr(note, &files);
  return files;
}

}  // namespace

void* allocate(int64_t bytes) {
  const bool huge = bytes >= kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePageBytes : kLineBytes, bytes) != 0) return nullptr;
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

Cpus allowed_cpus() {
  std::vector<cpu_set_t> mask(kMaskParts);
  if (sched_getaffinity(0, kMaskBytes, mask.data()) != 0) return {};
  Cpus cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, kMaskBytes, mask.data())) cpus.insert(cpu);
  }
  const auto binding = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  if (std::ranges::all_of(binding, &std::string_view::empty, environment)) return cpus;
  // Such a library pins the thread that loads it to its first place.
  const Cpus own = cpus;
  for (const std::string& file : openmp_libraries()) {
    const std::vector<Cpus> places = places_of(file);
    if (places.empty() || places[0] != own) continue;
    for (const Cpus& place : places) cpus.insert(place.begin(), place.end());
  }
  return cpus;
}

int group_of(int cpu, CpuGroup kind) {
  // A list starts with its lowest CPU.
  std::ifstream file("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/" +
                     (kind == CpuGroup::kCore ? "thread_siblings_list" : "physical_package_id"));
  int group = 0;
  return file >> group ? group : cpu;
}

int64_t level2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE  // only in glibc
  return std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
#else
  return 0;
#endif
}

bool request_tile_registers() {
#ifdef __x86_64__
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which the headers of older kernels lack.
  constexpr int64_t kRequestPermission = 0x1023;
  constexpr int64_t kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void confine(std::thread& thread, const Cpus& cpus) {
  std::vector<cpu_set_t> mask(kMaskParts);
  for (const int cpu : cpus) CPU_SET_S(cpu, kMaskBytes, mask.data());
  pthread_setaffinity_np(thread.native_handle(), kMaskBytes, mask.data());
}

int current_cpu() { return sched_getcpu(); }

void move_off(std::span<const std::atomic<int>> cpus) {
  std::array<cpu_set_t, kMaskParts> allowed;
  if (sched_getaffinity(0, kMaskBytes, allowed.data()) != 0) return;
  std::array<cpu_set_t, kMaskParts> others = allowed;
  for (const int cpu : cpus) {
    if (cpu >= 0) CPU_CLR_S(cpu, kMaskBytes, others.data());
  }
  if (CPU_COUNT_S(kMaskBytes, others.data()) == 0 ||
      sched_setaffinity(0, kMaskBytes, others.data()) != 0)
    return;
  // The move can take milliseconds, in which someone else may have set the affinity.
  std::array<cpu_set_t, kMaskParts> now;
  if (sched_getaffinity(0, kMaskBytes, now.data()) != 0 ||
      CPU_EQUAL_S(kMaskBytes, now.data(), others.data()))
    sched_setaffinity(0, kMaskBytes, allowed.data());
}

}  // namespace cnnkit::system

#include "base/threads/affinity.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#endif

#include <algorithm>
#include <cctype>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "base/settings.h"

namespace cnnkit::cpu {
namespace {

/// Linux can be built for no more.
constexpr int kMaxCpus = 8192;

#ifdef __linux__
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
#endif

Cpus unpinned_affinity() {
  Cpus cpus;
#ifdef __linux__
  std::vector<cpu_set_t> mask(kMaskParts);
  if (sched_getaffinity(0, kMaskBytes, mask.data()) == 0) {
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
#endif
  const int count = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  for (int cpu = 0; cpu < count; ++cpu) cpus.insert(cpu);
  return cpus;
}

/// Equal for the CPUs of one core or socket.
std::string group_of(int cpu, const std::string& kind) {
  std::string group = std::to_string(cpu);
  const std::string folder = "/sys/devices/system/cpu/cpu" + group + "/topology/";
  if (kind == "cores") std::ifstream(folder + "thread_siblings_list") >> group;
  if (kind == "sockets") std::ifstream(folder + "physical_package_id") >> group;
  return group;
}

/// Reads a value such as "cores(4)".
Cpus read_named_places(std::istream& text, const Cpus& allowed) {
  std::string kind;
  size_t count = 0;
  std::getline(text, kind, '(') >> count;
  if (kind != "threads" && kind != "cores" && kind != "sockets") return {};
  Cpus cpus;
  std::set<std::string> groups;
  for (const int cpu : allowed) {
    const std::string group = group_of(cpu, kind);
    if (groups.size() < count) groups.insert(group);
    if (groups.contains(group)) cpus.insert(cpu);
  }
  return cpus;
}

bool skips(std::istream& text, char symbol) {
  return text.peek() == symbol && text.get() == symbol;
}

/// Reads the rest of "first:count:stride", and adds all that it stands for.
void read_repeats(std::istream& text, const Cpus& first, Cpus& cpus) {
  int count = 1;
  int stride = 1;
  if (skips(text, ':') && text >> count && skips(text, ':')) text >> stride;
  for (int64_t copy = 0; copy < std::min(count, kMaxCpus); ++copy) {
    for (const int cpu : first) {
      const int64_t moved = cpu + copy * stride;
      if (moved >= 0 && moved < kMaxCpus) cpus.insert(static_cast<int>(moved));
    }
  }
}

/// Reads a list such as "{0,1},{4:2}:3:2,!{6,7}" or, in braces, a list of numbers.
Cpus read_listed_places(std::istream& text, bool is_in_braces = false) {
  Cpus cpus;
  Cpus excluded;
  for (bool has_more = true; has_more; has_more = skips(text, ',')) {
    const bool excludes = skips(text, '!');
    Cpus first;
    if (!is_in_braces && skips(text, '{')) {
      first = read_listed_places(text, true);
      if (!skips(text, '}')) return {};
    } else if (int cpu = 0; text >> cpu) {
      first = {cpu};
    }
    read_repeats(text, first, excludes ? excluded : cpus);
  }
  for (const int cpu : excluded) cpus.erase(cpu);
  return cpus;
}

}  // namespace

Cpus within_places(const Cpus& allowed, std::string_view places) {
  std::stringstream text(keyword(places));
  Cpus cpus =
      std::isalpha(text.peek()) != 0 ? read_named_places(text, allowed) : read_listed_places(text);
  std::erase_if(cpus, [&allowed](int cpu) { return !allowed.contains(cpu); });
  return cpus.empty() ? allowed : cpus;
}

Cpus usable_cpus() {
  const bool binds = keyword(environment("OMP_PROC_BIND")) != "false";
  return within_places(unpinned_affinity(), binds ? environment("OMP_PLACES") : "");
}

int count_cores(const Cpus& cpus) {
  std::set<std::string> cores;
  for (const int cpu : cpus) cores.insert(group_of(cpu, "cores"));
  return static_cast<int>(cores.size());
}

void confine([[maybe_unused]] std::thread& thread, [[maybe_unused]] const Cpus& cpus) {
#ifdef __linux__
  std::vector<cpu_set_t> mask(kMaskParts);
  for (const int cpu : cpus) CPU_SET_S(cpu, kMaskBytes, mask.data());
  // If the system refuses, the thread keeps the affinity of the one that started it.
  pthread_setaffinity_np(thread.native_handle(), kMaskBytes, mask.data());
#endif
}

}  // namespace cnnkit::cpu

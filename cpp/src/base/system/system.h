// All that differs from one operating system to the next. CMake picks the sources.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>

namespace cnnkit::system {

using Path = std::filesystem::path;

// Memory

int64_t physical_bytes();
/// Aligned to a cache line, and on huge pages where the system grants them. Null if it fails.
void* allocate(int64_t bytes);
void release(void* memory);
/// Gives back the pages of a block that is about to be released, if `release` might keep them.
void discard_pages(void* memory, int64_t bytes);

// Processors

/// As the system numbers them. Each hyperthread is one.
using Cpus = std::set<int>;
/// Linux can be built for no more.
inline constexpr int kMaxCpus = 8192;

enum class CpuGroup : uint8_t { kCore, kSocket };

/// Where the calling thread may run, or could before an OpenMP library pinned it. Empty if unknown.
Cpus allowed_cpus();
/// Equal for the CPUs of one core or socket, and for no others.
int group_of(int cpu, CpuGroup kind);
/// One core's share of the second level of cache. 0 if unknown.
int64_t level2_cache_bytes();
/// For all threads, on a processor that has AMX. Returns whether the process may use them.
bool request_tile_registers();

// Threads and processes

/// Leaves the thread free to move among `cpus`. The system may refuse.
void confine(std::thread& thread, const Cpus& cpus);
/// Where the calling thread runs. Negative if unknown, or if move_off does nothing here.
int current_cpu();
/// Moves the calling thread to any other CPU that it may use, and leaves it free to come back.
void move_off(std::span<const std::atomic<int>> cpus);
/// Gives up a thread that is about to end, even from the destructor of a thread_local. The thread
/// may still be running afterwards.
void let_end(std::thread& thread);
/// Any of the three may be null. The result is for a static variable to hold.
bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) noexcept;

// Files. A failure throws an Error that gives the cause, but not the path.

/// These two keep every letter, where a Path's own conversions use the code page on Windows.
inline Path path_from_utf8(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}
inline std::string utf8_of(const Path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

/// The value of an environment variable, which is empty if it is not set.
Path environment_path(const char* variable);

class InputFile {
 public:
  explicit InputFile(const Path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Throws unless it is a regular file.
  uint64_t size() const;
  /// Fills `bytes` unless the file ends first, and says how many it read. Threads may share it.
  size_t read_at(uint64_t offset, std::span<char> bytes) const;
  /// The first `count` bytes, or all if there are fewer.
  std::string read_start(size_t count) const {
    std::string bytes(count, '\0');
    bytes.resize(read_at(0, bytes));
    return bytes;
  }

 private:
  intptr_t handle_;
};

/// Writes beside the file and then renames, so it is never half written. A link is followed, and
/// permissions are kept.
void replace_file(const Path& path, std::string_view bytes);

/// One that only this user may enter. It does nothing if it cannot.
void make_private_folder(const Path& folder);
/// Whether it belongs to this user or the administrator, and is not open for all to write.
bool is_trusted_folder(const Path& folder);

// Shared libraries, which are never unloaded. A `file` may be a bare name, for the system to find.

bool is_library_loaded(const Path& file);
/// Null if it fails, and then `library_error` gives the cause.
void* load_library(const Path& file);
std::string library_error();
/// Null if there is none.
void* find_symbol(void* library, const char* symbol);
/// Empty if the address is in no library.
Path library_holding(const void* address);
/// Lets libraries load those in `folder` by name, on a system where they cannot say where to look.
void add_library_folder(const Path& folder);

}  // namespace cnnkit::system

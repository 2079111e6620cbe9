// Windows, apart from files. Of a machine with over 64 CPUs it uses the process's own group.
#include <malloc.h>

#include <array>
#include <bit>
#include <vector>

#include "base/memory.h"
#include "base/system/system.h"
#include "base/system/windows_calls.h"

namespace cnnkit::system {
namespace {

constexpr int kMaskBits = 8 * sizeof(DWORD_PTR);
/// For a path or an environment variable.
constexpr DWORD kMostLetters = 32768;

DWORD_PTR mask_of(int cpu) { return DWORD_PTR{1} << cpu; }

/// One entry for each core, cache and socket.
std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> processor_parts() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) parts.clear();
  return parts;
}

}  // namespace

std::string last_error() {
  const DWORD code = GetLastError();
  std::array<wchar_t, 512> letters{};
  std::wstring_view text(letters.data(),
                         FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS,
                                        nullptr, code, 0, letters.data(), letters.size(), nullptr));
  text = text.substr(0, text.find_last_not_of(L". \r\n") + 1);
  return text.empty() ? "error " + std::to_string(code) : utf8_of(text);
}

int64_t physical_bytes() {
  MEMORYSTATUSEX status{.dwLength = sizeof(status)};
  return GlobalMemoryStatusEx(&status) ? static_cast<int64_t>(status.ullTotalPhys) : INT64_MAX;
}

// Huge pages need a privilege that users do not have.
void* allocate(int64_t bytes) { return _aligned_malloc(bytes, kLineBytes); }

void release(void* memory) { _aligned_free(memory); }

// The heap gives back large free blocks wherever they lie.
void discard_pages(void* /*memory*/, int64_t /*bytes*/) {}

Cpus allowed_cpus() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  Cpus cpus;
  for (int cpu = 0; cpu < kMaskBits; ++cpu) {
    if ((own & mask_of(cpu)) != 0) cpus.insert(cpu);
  }
  return cpus;
}

int group_of(int cpu, CpuGroup kind) {
  const auto wanted = kind == CpuGroup::kCore ? RelationProcessorCore : RelationProcessorPackage;
  for (const auto& part : processor_parts()) {
    if (part.Relationship == wanted && cpu < kMaskBits && (part.ProcessorMask & mask_of(cpu)) != 0)
      return std::countr_zero(part.ProcessorMask);
  }
  return cpu;
}

int64_t level2_cache_bytes() {
  for (const auto& part : processor_parts()) {
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  }
  return 0;
}

// Windows grants them on first use.
bool request_tile_registers() { return true; }

void confine(std::thread& thread, const Cpus& cpus) {
  DWORD_PTR mask = 0;
  for (const int cpu : cpus) mask |= cpu < kMaskBits ? mask_of(cpu) : 0;
  SetThreadAffinityMask(thread.native_handle(), mask);
}

int current_cpu() { return -1; }

void move_off(std::span<const std::atomic<int>> /*cpus*/) {}

// Such a destructor holds the loader's lock, without which no thread can start or end.
void let_end(std::thread& thread) { thread.detach(); }

bool on_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) noexcept {
  return true;
}

Path environment_path(const char* variable) {
  std::wstring value(kMostLetters, L'\0');
  value.resize(GetEnvironmentVariableW(Path(variable).c_str(), value.data(), kMostLetters));
  return value;
}

bool is_library_loaded(const Path& file) { return GetModuleHandleW(file.c_str()) != nullptr; }

void* load_library(const Path& file) {
  // A bare name is not sought in the working folder, where anyone's download may lie.
  const DWORD beside = file.is_absolute() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0;
  return LoadLibraryExW(file.lexically_normal().c_str(), nullptr,
                        LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | beside);
}

std::string library_error() { return last_error(); }

void* find_symbol(void* library, const char* symbol) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), symbol));
}

Path library_holding(const void* address) {
  HMODULE library = nullptr;
  if (!GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                          static_cast<const wchar_t*>(address), &library)) {
    return {};
  }
  std::wstring file(kMostLetters, L'\0');
  file.resize(GetModuleFileNameW(library, file.data(), kMostLetters));
  return file;
}

// Which of the two lists counts depends on how a library asks.
void add_library_folder(const Path& folder) {
  const std::wstring name = folder.lexically_normal().native();
  AddDllDirectory(name.c_str());
  const std::wstring known = environment_path("PATH").native();
  if ((L";" + known + L";").find(L";" + name + L";") != std::wstring::npos) return;
  SetEnvironmentVariableW(L"PATH", (name + L";" + known).c_str());
}

}  // namespace cnnkit::system

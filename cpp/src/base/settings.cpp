#include "base/settings.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cstdlib>

#include "base/check.h"
#include "cnnkit/config.h"

namespace cnnkit {
namespace {

/// In the order of Optimization.
constexpr std::array kNames = {"algebra",       "elementwise", "epilogue",    "bands",
                               "winograd",      "large_tiles", "depth_first", "memory_reuse",
                               "fewer_threads", "cost_model",  "loops",       "fused_kernels",
                               "narrow_storage"};

std::array<std::atomic<bool>, kNames.size()> disabled;
std::atomic<uint64_t> version = 0;

}  // namespace

bool is_enabled(Optimization optimization) { return !disabled[static_cast<size_t>(optimization)]; }

uint64_t settings_version() { return version; }

void note_settings_changed() { ++version; }

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string keyword(std::string_view value) {
  std::string word;
  for (const unsigned char letter : value) {
    if (std::isspace(letter) == 0) word += static_cast<char>(std::tolower(letter));
  }
  return word;
}

std::vector<std::string> optimizations() { return {kNames.begin(), kNames.end()}; }

void set_optimization(std::string_view name, bool enabled) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  check(found != kNames.end(), "there is no optimization named '", name,
        "'; optimizations() lists them");
  disabled[found - kNames.begin()] = !enabled;
  note_settings_changed();
}

}  // namespace cnnkit

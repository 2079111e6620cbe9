// The share of the processor that containers, systemd and batch systems grant a process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace cnnkit::cpu {

/// The least CPU quota on this process's cgroup and those above it, in cores and rounded up.
/// /proc and /sys are looked for under `root`.
std::optional<int64_t> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace cnnkit::cpu

#include "base/threads/cgroup.h"

#include <charconv>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

namespace cnnkit::cpu {
namespace {

using Path = std::filesystem::path;

enum class Version : uint8_t { kFirst, kSecond };

struct Mount {
  Version version;
  /// The cgroup that the mount's own folder stands for. A container may see only its own.
  Path top = "/";
};

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

/// The kernel writes a space or backslash in a mount's paths as an octal escape, such as \040.
std::string unescaped(std::string text) {
  for (size_t at = text.find('\\'); at != std::string::npos && at + 4 <= text.size();
       at = text.find('\\', at + 1)) {
    int code = 0;
    std::from_chars(&text[at + 1], &text[at + 4], code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

/// The hierarchies that may hold a CPU quota, by folder.
std::map<Path, Mount> read_mounts(const Path& root) {
  // The usual folders, since a sandbox may not list its mounts.
  std::map<Path, Mount> mounts = {{"/sys/fs/cgroup", {Version::kSecond}},
                                  {"/sys/fs/cgroup/cpu", {Version::kFirst}}};
  std::ifstream file(root / "proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::string other;
    std::string top;
    std::string folder;
    std::string type;
    std::string options;
    fields >> other >> other >> other >> top >> folder;
    while (fields && other != "-") fields >> other;
    fields >> type >> other >> options;
    if (type == "cgroup2") mounts[unescaped(folder)] = {Version::kSecond, unescaped(top)};
    if (type == "cgroup" && lists_cpu(options))
      mounts[unescaped(folder)] = {Version::kFirst, unescaped(top)};
  }
  return mounts;
}

/// From lines such as "3:cpu,cpuacct:/docker/1f" and, in the second version, "0::/user.slice".
std::map<Version, Path> read_own_cgroups(const Path& root) {
  std::map<Version, Path> cgroups;
  std::ifstream file(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string cgroup;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, cgroup)) {
    if (controllers.empty()) cgroups[Version::kSecond] = cgroup;
    if (lists_cpu(controllers)) cgroups[Version::kFirst] = cgroup;
  }
  return cgroups;
}

/// An unlimited quota reads -1 in the first version, and "max" in the second.
std::optional<int64_t> quota_in(const Path& folder, Version version) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version == Version::kSecond) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return {};
  return (quota - 1) / period + 1;
}

}  // namespace

std::optional<int64_t> cpu_quota(const Path& root) {
  std::map<Version, Path> own = read_own_cgroups(root);
  std::optional<int64_t> least;
  const auto visit = [&least](const Path& folder, Version version) {
    const std::optional<int64_t> quota = quota_in(folder, version);
    if (quota && (!least || *quota < *least)) least = quota;
  };
  for (const auto& [mount_folder, mount] : read_mounts(root)) {
    Path folder = root / mount_folder.relative_path();
    visit(folder, mount.version);
    for (const Path& name : own[mount.version].lexically_relative(mount.top)) {
      if (name == "..") break;  // The mount does not reach this process's cgroup.
      visit(folder /= name, mount.version);
    }
  }
  return least;
}

}  // namespace cnnkit::cpu

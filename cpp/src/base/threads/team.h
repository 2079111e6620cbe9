// Threads that work together.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#include "base/arithmetic.h"

namespace cnnkit::cpu {

/// It can be abandoned, so a thread that throws strands no other.
class Barrier {
 public:
  struct Abandoned : std::exception {};

  /// Throws Abandoned once abandon() has been called.
  void wait(int threads);
  void abandon() { abandoned_ = true; }

 private:
  alignas(64) std::atomic<int> arrived_ = 0;
  alignas(64) std::atomic<uint32_t> round_ = 0;
  std::atomic<bool> abandoned_ = false;
};

/// One thread's view of those that share its work. The default is a thread alone.
struct Team {
  int index = 0;
  int size = 1;
  Barrier* barrier = nullptr;

  void wait() const {
    if (size > 1) barrier->wait(size);
  }
  Range share(int64_t count, int64_t grain = 1) const {
    return share_of(count, index, size, grain);
  }
};

/// How a team divides a forward pass: by samples if that is even, else inside each sample.
struct Division {
  Range samples;
  Team inside;

  Division(int64_t count, const Team& team) : samples{0, count}, inside(team) {
    if (count % team.size != 0 && count < int64_t{8} * team.size) return;
    samples = team.share(count);
    inside = {};
  }
};

using TeamWork = void (*)(const void* closure, const Team& team);

/// Runs `work` on exactly `threads` threads with denormals flushed to zero, and rethrows the
/// first exception. The caller is the first of them. Allocates only to start more threads.
void run_team(int threads, TeamWork work, const void* closure);

template <class Work>
void run_team(int threads, const Work& work) {
  const TeamWork call = [](const void* closure, const Team& team) {
    (*static_cast<const Work*>(closure))(team);
  };
  run_team(threads, call, &work);
}

}  // namespace cnnkit::cpu

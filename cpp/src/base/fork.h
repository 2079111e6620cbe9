// State that a forked child can use. Only the forking thread lives on there, so nothing here lets
// it wait for what another thread had begun.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>

namespace cnnkit {

/// Never 0, and greater in a child than in its parent.
uint32_t process_generation() noexcept;

/// Held briefly, or only tried. One that a thread of the parent holds is free in the child.
class ForkSafeLock {
 public:
  bool try_lock() noexcept {
    const uint32_t generation = process_generation();
    const uint32_t before = holder_.exchange(generation, std::memory_order_acquire);
    if (before == generation) return false;
    was_abandoned_ = before != 0;
    return true;
  }
  void lock() noexcept {
    while (!try_lock()) std::this_thread::yield();
  }
  void unlock() noexcept { holder_.store(0, std::memory_order_release); }

  /// Tells the holder that a fork cut the last one off, perhaps in the middle of a change.
  bool was_abandoned() const { return was_abandoned_; }

 private:
  std::atomic<uint32_t> holder_ = 0;
  bool was_abandoned_ = false;
};

/// One lock for the process, held briefly. A fork waits for it, so the child finds whole whatever
/// it guards.
std::unique_lock<ForkSafeLock> lock_against_forks();

/// The result of the lambda `make`, kept for ever. It takes the place of a local static, whose
/// hidden lock a fork can strand. Threads that race may each call `make`, and one result wins.
template <class Make>
const auto& made_once(const Make& make) {
  using Made = decltype(make());
  static constinit std::atomic<const Made*> kept = nullptr;
  const Made* found = kept.load(std::memory_order_acquire);
  if (found != nullptr) return *found;
  auto made = std::make_unique<const Made>(make());
  return kept.compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

}  // namespace cnnkit

// What is kept for later use, such as plans. A thread takes an item out for as long as it uses it.
#pragma once

#include <cstdint>
#include <list>
#include <mutex>

#include "base/fork.h"

namespace cnnkit {

/// Items come and go as lists, so that nothing is allocated or freed under the lock.
template <class Item>
class IdleList {
 public:
  explicit IdleList(size_t most) : most_(most) {}

  /// Takes out up to `count` items that match, those used last first.
  template <class Matches>
  std::list<Item> take(const Matches& matches, size_t count = SIZE_MAX) {
    std::list<Item> taken;
    const std::unique_lock held = lock();
    for (auto next = items_.begin(); next != items_.end() && taken.size() < count;) {
      const auto item = next++;
      if (matches(*item)) taken.splice(taken.end(), items_, item);
    }
    return taken;
  }

  /// Takes in the one item of `used`, and leaves there the oldest, if that has to make room.
  void put_back(std::list<Item>& used) {
    const std::unique_lock held = lock();
    items_.splice(items_.begin(), used);
    if (items_.size() > most_) used.splice(used.end(), items_, std::prev(items_.end()));
  }

 private:
  std::unique_lock<ForkSafeLock> lock() {
    std::unique_lock held(lock_);
    // A list that is half changed cannot even be destroyed.
    if (lock_.was_abandoned()) std::construct_at(&items_);
    return held;
  }

  size_t most_;
  ForkSafeLock lock_;
  std::list<Item> items_;
};

}  // namespace cnnkit

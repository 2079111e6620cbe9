#include "backend/cpu/workspace.h"

#include <algorithm>
#include <vector>

#include "base/fork.h"
#include "base/memory.h"

namespace cnnkit::cpu {

struct Workspace::Block {
  /// Null once it has left the pool.
  std::shared_ptr<std::byte> memory;
  int64_t bytes;
  /// The process_generation() of the run that has it, or 0. A forked child's differs.
  uint32_t runner = 0;
  int keepers = 0;
  /// Pool::runs when a run last needed at least half of it.
  uint64_t last_needed = 0;

  bool is_idle() const { return runner != process_generation(); }
};

namespace {

using Block = Workspace::Block;
using Blocks = std::vector<std::shared_ptr<Block>>;

/// Idle blocks may take this much, and as much again as the running ones, whose threads take turns.
constexpr int64_t kIdleBytes = int64_t{128} << 20;
/// The largest is not counted, until this many runs in a row have not needed it.
constexpr uint64_t kPatience = 100;

/// The pool, under its lock.
class Pool {
 public:
  Pool() : state_(*made_once([] { return std::make_unique<State>(); })) {}

  uint64_t count_run() { return ++state_.runs; }
  const std::shared_ptr<Block>& add(std::shared_ptr<Block> block) {
    return state_.blocks.emplace_back(std::move(block));
  }

  /// The smallest idle block that is large enough. If there is none, the largest makes way.
  const std::shared_ptr<Block>* find(int64_t bytes) {
    const auto best = first_idle([bytes](const Block& block) {
      return std::pair(block.bytes < bytes, std::abs(block.bytes - bytes));
    });
    if (best == state_.blocks.end()) return nullptr;
    if ((*best)->bytes >= bytes) return &*best;
    drop(best);
    return nullptr;
  }

  void trim() {
    Blocks& blocks = state_.blocks;
    int64_t excess = -kIdleBytes;
    for (auto block = blocks.begin(); block != blocks.end();) {
      if ((*block)->is_idle() && (*block)->keepers == 0) {
        block = drop(block);
      } else {
        excess += (*block)->is_idle() ? (*block)->bytes : -(*block)->bytes;
        ++block;
      }
    }
    if (excess <= 0) return;
    const Block* spared = first_idle([](const Block& block) { return -block.bytes; })->get();
    if (state_.runs - spared->last_needed > kPatience) spared = nullptr;
    if (spared != nullptr) excess -= spared->bytes;
    while (excess > 0) {
      const auto oldest = first_idle(
          [spared](const Block& block) { return std::pair(&block == spared, block.last_needed); });
      excess -= (*oldest)->bytes;
      drop(oldest);
    }
  }

 private:
  struct State {
    Blocks blocks;
    uint64_t runs = 0;
  };

  template <class Key>
  Blocks::iterator first_idle(const Key& key) {
    const auto first = std::ranges::min_element(state_.blocks, {}, [&key](const auto& block) {
      return std::pair(!block->is_idle(), key(*block));
    });
    return first != state_.blocks.end() && (*first)->is_idle() ? first : state_.blocks.end();
  }

  Blocks::iterator drop(Blocks::iterator block) {
    dropped_.push_back(std::move((*block)->memory));
    return state_.blocks.erase(block);
  }

  State& state_;
  /// Before the lock, so that they are freed after it is released.
  std::vector<std::shared_ptr<std::byte>> dropped_;
  std::unique_lock<ForkSafeLock> lock_ = lock_against_forks();
};

}  // namespace

Workspace::~Workspace() {
  Pool pool;
  keep(nullptr);
  pool.trim();
}

bool Workspace::needs(const Block& block) const { return 2 * bytes_ >= block.bytes; }

void Workspace::keep(const std::shared_ptr<Block>& block) {
  if (block == kept_) return;
  if (kept_) --kept_->keepers;
  kept_ = block;
  if (kept_) ++kept_->keepers;
}

Workspace::Lease::Lease(Workspace& workspace) {
  const auto take = [&](const std::shared_ptr<Block>& block) {
    block_ = block.get();
    block_->runner = process_generation();
    is_needed_ = workspace.needs(*block_);
    if (is_needed_) workspace.keep(block);
  };
  {
    Pool pool;
    const std::shared_ptr<Block>& kept = workspace.kept_;
    const bool has_own = kept && kept->memory && kept->is_idle();
    if (const auto* found = has_own ? &kept : pool.find(workspace.bytes_)) {
      take(*found);
      return;
    }
  }
  auto block = std::make_shared<Block>(Block{allocate_pages(workspace.bytes_), workspace.bytes_});
  Pool pool;
  take(pool.add(std::move(block)));
}

Workspace::Lease::~Lease() {
  Pool pool;
  const uint64_t now = pool.count_run();
  if (is_needed_) block_->last_needed = now;
  block_->runner = 0;
  pool.trim();
}

std::byte* Workspace::Lease::memory() const { return block_->memory.get(); }

}  // namespace cnnkit::cpu

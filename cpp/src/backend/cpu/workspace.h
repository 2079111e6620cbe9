// The memory in which a plan runs. Nothing stays there between runs, so all plans and threads draw
// on one pool, which has no more blocks than there have been runs at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cnnkit::cpu {

/// One plan's right to a block. A block goes with the last plan that needs at least half of it.
class Workspace {
 public:
  explicit Workspace(int64_t bytes) : bytes_(bytes) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  struct Block;

  /// A block for the length of one run.
  class Lease {
   public:
    explicit Lease(Workspace& workspace);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();
    std::byte* memory() const;

   private:
    Block* block_;
    bool is_needed_;
  };

 private:
  bool needs(const Block& block) const;
  void keep(const std::shared_ptr<Block>& block);

  int64_t bytes_;
  std::shared_ptr<Block> kept_;
};

}  // namespace cnnkit::cpu

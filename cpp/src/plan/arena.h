// Lays buffers out in one block, so that those which are never alive together share memory.
#pragma once

#include <cstdint>
#include <vector>

namespace cnnkit {

class ArenaLayout {
 public:
  /// A buffer that is alive from time `first` to time `last`, both included. Returns its number.
  int add(int64_t bytes, int first, int last);
  /// Keeps the buffer alive until `last`.
  void extend(int buffer, int last) { buffers_[buffer].last = last; }
  /// Call once, after every add.
  void arrange();

  /// In bytes, and a multiple of a cache line.
  int64_t offset(int buffer) const { return buffers_[buffer].offset; }
  int64_t size() const { return size_; }

 private:
  struct Buffer {
    int64_t size;
    int first;
    int last;
    int64_t offset;
  };
  std::vector<Buffer> buffers_;
  int64_t size_ = 0;
};

}  // namespace cnnkit

#include "plan/arena.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/settings.h"

namespace cnnkit {

int ArenaLayout::add(int64_t bytes, int first, int last) {
  buffers_.push_back({round_up(bytes, kLineBytes), first, last, 0});
  return static_cast<int>(buffers_.size()) - 1;
}

/// Largest first, each into the lowest gap that is free for all of its life.
void ArenaLayout::arrange() {
  std::vector<Buffer*> waiting;
  for (Buffer& buffer : buffers_) {
    if (buffer.size > 0) waiting.push_back(&buffer);
  }
  std::stable_sort(waiting.begin(), waiting.end(),
                   [](const Buffer* a, const Buffer* b) { return a->size > b->size; });
  const bool reuses = is_enabled(Optimization::kMemoryReuse);
  std::vector<const Buffer*> placed;  // by offset
  for (Buffer* buffer : waiting) {
    for (const Buffer* other : placed) {
      if (reuses && (other->last < buffer->first || other->first > buffer->last)) continue;
      if (other->offset >= buffer->offset + buffer->size) break;
      buffer->offset = larger(buffer->offset, other->offset + other->size);
    }
    const auto is_lower = [](const Buffer* a, const Buffer* b) { return a->offset < b->offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), buffer, is_lower), buffer);
    size_ = larger(size_, buffer->offset + buffer->size);
  }
}

}  // namespace cnnkit

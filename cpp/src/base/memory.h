// Host memory for kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cnnkit {

/// A cache line, which is also the widest vector.
inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kLineFloats = kLineBytes / sizeof(float);

/// Uninitialized and aligned to a cache line. A line of slack follows, because kernels read (but
/// never write) whole vectors past the end of an array. Throws OutOfMemoryError.
std::shared_ptr<std::byte> allocate_bytes(int64_t count);

/// The same, for memory that is kept for long. Freeing it gives its pages back to the system, which
/// the C allocator does not do for a block in the middle of its heap.
std::shared_ptr<std::byte> allocate_pages(int64_t count);

/// Throws OutOfMemoryError, naming the size of all `parts`, if the machine lacks room even for one.
void check_fits_in_memory(int64_t bytes, int64_t parts = 1);

}  // namespace cnnkit

// Host memory for kernels.
#pragma once

#include <cstdint>
#include <memory>

namespace cnnkit {

/// Floats in a cache line, which is also the widest vector.
inline constexpr int64_t kLineFloats = 16;

/// Uninitialized and aligned to a cache line. A line of slack follows, because kernels read (but
/// never write) whole vectors past the end of an array. Throws OutOfMemoryError.
std::shared_ptr<float> allocate_floats(int64_t count);

/// Throws OutOfMemoryError, naming the size of all `parts`, if the machine lacks room even for one.
void check_fits_in_memory(int64_t floats, int64_t parts = 1);

}  // namespace cnnkit

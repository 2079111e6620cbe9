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

/// Throws OutOfMemoryError if the machine does not have room for this many floats.
void check_fits_in_memory(int64_t count);

}  // namespace cnnkit

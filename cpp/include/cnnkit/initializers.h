// Initial weights, with Keras's distributions. Equal seeds give equal values.
#pragma once

#include <string_view>

#include "cnnkit/tensor.h"

namespace cnnkit::initializers {

Tensor random_uniform(Shape shape, double low, double high, uint64_t seed);

/// When `truncated`, values past two deviations are drawn again.
Tensor random_normal(Shape shape, double mean, double stddev, bool truncated, uint64_t seed);

/// `mode` is fan_in, fan_out or fan_avg; `distribution` is uniform, truncated_normal or
/// untruncated_normal. Glorot's scheme is scale 1 with fan_avg, and He's is scale 2 with fan_in.
Tensor variance_scaling(Shape shape, double scale, std::string_view mode,
                        std::string_view distribution, uint64_t seed);

/// Seen as a matrix whose columns are the last axis, its rows or its columns are orthonormal.
Tensor orthogonal(Shape shape, double gain, uint64_t seed);

}  // namespace cnnkit::initializers

// The geometry of a window that slides over an image, for convolution and pooling.
#pragma once

#include <array>

#include "graph/op.h"

namespace cnnkit {

namespace opcode {
extern const Op &conv, &conv_transpose, &conv_input_gradient, &conv_kernel_gradient, &max_pool,
    &max_pool_index, &max_pool_gradient, &average_pool, &average_pool_gradient;
}

struct WindowAxis {
  int64_t image = 1;      ///< extent of the input
  int64_t positions = 1;  ///< extent of the output
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  int64_t span() const { return (size - 1) * dilation + 1; }
  int64_t padded() const { return pad_before + image + pad_after; }
};

/// Always (depth, height, width): an image of fewer axes has leading axes of extent 1.
struct Window {
  std::array<WindowAxis, 3> axes;
  int rank = 0;

  Window() = default;
  /// `image` is (batch, spatial..., channels). Reads strides, dilations, padding and pads.
  Window(const Shape& image, const Integers& size, const Attributes& attributes);

  int64_t product(int64_t WindowAxis::* field) const {
    return axes[0].*field * axes[1].*field * axes[2].*field;
  }
  int64_t pixels() const { return product(&WindowAxis::image); }
  int64_t positions() const { return product(&WindowAxis::positions); }
  int64_t taps() const { return product(&WindowAxis::size); }
  bool is_padded() const;
  Shape output_shape(int64_t batch, int64_t channels) const;
};

struct Convolution {
  Window window;
  int64_t samples;
  int64_t in_channels;
  int64_t out_channels;
  int64_t groups;

  bool is_depthwise() const {
    return groups > 1 && groups == in_channels && groups == out_channels;
  }
};

struct Pooling {
  Window window;
  int64_t samples;
  int64_t channels;
};

/// The forward convolution behind a "conv" or either of its gradients.
Convolution convolution_of(const Value& value);
/// A "conv", or the input gradient that a transposed convolution is lowered to.
bool is_forward_product(const Value& value);
/// The forward pooling behind a pool, its indices or its gradient.
Pooling pooling_of(const Value& value);

/// The attributes that give a window its padding.
Attributes explicit_padding(const Window& window);

/// One number for each of `rank` spatial axes, all `fallback` if the option is absent or empty.
Integers spatial_option(const Attributes& attributes, std::string_view name, size_t rank,
                        int64_t fallback);

}  // namespace cnnkit

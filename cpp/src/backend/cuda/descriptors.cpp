#include "backend/cuda/descriptors.h"

#include <algorithm>

#include "ops/matmul.h"

namespace cnnkit::cuda {
namespace {

/// Stored as (count, spatial..., channels).
TensorLayout channels_last(int64_t count, int64_t channels, const Integers& spatial) {
  TensorLayout layout{{count, channels}, Integers(spatial.size() + 2, 1)};
  for (const int64_t extent : spatial) layout.extents.push_back(extent);
  int64_t stride = channels;
  for (size_t axis = spatial.size(); axis-- > 0; stride *= spatial[axis]) {
    layout.strides[axis + 2] = stride;
  }
  layout.strides[0] = stride;
  return layout;
}

}  // namespace

GemmCall gemm_call(const Op& op, const Shape& first, const Shape& second, Precision precision) {
  const auto width = static_cast<int>(first.back());
  const auto vectors = static_cast<int>(element_count(first) / width);
  const auto outputs = static_cast<int>(second.back());
  if (&op == &opcode::dense_input_gradient) {
    const auto inputs = static_cast<int>(second[0]);
    return {true, false, inputs, vectors, outputs, outputs, outputs, inputs, 1, precision};
  }
  if (&op == &opcode::dense_kernel_gradient) {
    return {false, true, outputs, width, vectors, outputs, width, outputs, 1, precision};
  }
  const int rows =
      &op == &opcode::batch_matmul ? static_cast<int>(first[first.size() - 2]) : vectors;
  return {false, false, outputs, rows, width, outputs, width, outputs, vectors / rows, precision};
}

int64_t implicit_padding(const WindowAxis& axis) {
  return std::min({axis.pad_before, axis.pad_after, axis.span() - 1});
}

ConvolutionCall convolution_call(const Convolution& conv, Direction direction,
                                 Precision precision) {
  ConvolutionCall call{.direction = direction, .precision = precision};
  Integers image;
  Integers taps;
  Integers positions;
  // cuDNN has no 1-D convolution, so a line is an image of one row.
  for (int i = 3 - std::max(2, conv.window.rank); i < 3; ++i) {
    const WindowAxis& axis = conv.window.axes[i];
    call.padding.push_back(implicit_padding(axis));
    call.strides.push_back(axis.stride);
    call.dilations.push_back(axis.dilation);
    image.push_back(axis.padded() - 2 * call.padding.back());
    taps.push_back(axis.size);
    positions.push_back(axis.positions);
  }
  call.image = channels_last(conv.samples, conv.in_channels, image);
  call.filter = channels_last(conv.out_channels, conv.in_channels / conv.groups, taps);
  call.result = channels_last(conv.samples, conv.out_channels, positions);
  return call;
}

}  // namespace cnnkit::cuda

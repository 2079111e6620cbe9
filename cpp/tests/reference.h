// Convolution and pooling as plain float64 loops, with their gradients.
#pragma once

#include <cnnkit/cnnkit.h>

#include <algorithm>
#include <vector>

namespace cnnkit::testing {

using Doubles = std::vector<double>;

struct Geometry {
  Integers image;  ///< the spatial axes only
  Integers window;
  Integers strides = Integers(image.size(), 1);
  Integers dilations = Integers(image.size(), 1);
  std::string padding = "valid";
};

/// One tap of a window that falls inside the image. Both are flat indices.
struct Tap {
  int64_t tap = 0;
  int64_t pixel = 0;
};

/// The taps of each output position, in row-major order.
inline std::vector<std::vector<Tap>> windows_of(const Geometry& geometry) {
  std::vector<std::vector<Tap>> windows = {{Tap{}}};
  for (size_t axis = 0; axis < geometry.image.size(); ++axis) {
    const int64_t image = geometry.image[axis];
    const int64_t size = geometry.window[axis];
    const int64_t stride = geometry.strides[axis];
    const int64_t span = (size - 1) * geometry.dilations[axis] + 1;
    const int64_t positions = (image - (geometry.padding == "same" ? 1 : span)) / stride + 1;
    const int64_t before = std::max<int64_t>(0, (positions - 1) * stride + span - image) / 2;
    std::vector<std::vector<Tap>> extended;
    for (const std::vector<Tap>& outer : windows) {
      for (int64_t position = 0; position < positions; ++position) {
        std::vector<Tap>& taps = extended.emplace_back();
        for (const Tap& tap : outer) {
          for (int64_t i = 0; i < size; ++i) {
            const int64_t at = position * stride + i * geometry.dilations[axis] - before;
            if (at >= 0 && at < image) taps.push_back({tap.tap * size + i, tap.pixel * image + at});
          }
        }
      }
    }
    windows = std::move(extended);
  }
  return windows;
}

/// The output, then the gradients of sum(output * upstream) for x, the kernel and the bias.
inline std::vector<Doubles> reference_conv(const Geometry& geometry, int64_t groups,
                                           const Tensor& x, const Tensor& kernel,
                                           const Tensor& bias, const Tensor& upstream) {
  Doubles y(upstream.size()), x_gradient(x.size());
  Doubles kernel_gradient(kernel.size()), bias_gradient(bias.size());
  const int64_t channels = x.shape().back();
  const int64_t filters = bias.size();
  const int64_t group_channels = channels / groups;
  const auto windows = windows_of(geometry);
  int64_t out = 0;
  for (int64_t sample = 0; sample < x.size(); sample += x.size() / x.shape()[0]) {
    for (const std::vector<Tap>& taps : windows) {
      for (int64_t filter = 0; filter < filters; ++filter, ++out) {
        const double slope = upstream.data()[out];
        const int64_t group_start = sample + filter / (filters / groups) * group_channels;
        y.at(out) = bias.data()[filter];
        bias_gradient[filter] += slope;
        for (const Tap& tap : taps) {
          for (int64_t channel = 0; channel < group_channels; ++channel) {
            const int64_t in = group_start + tap.pixel * channels + channel;
            const int64_t weight = (tap.tap * group_channels + channel) * filters + filter;
            y[out] += double{x.data()[in]} * kernel.data()[weight];
            x_gradient[in] += slope * kernel.data()[weight];
            kernel_gradient[weight] += slope * x.data()[in];
          }
        }
      }
    }
  }
  return {y, x_gradient, kernel_gradient, bias_gradient};
}

/// The output, then the gradient of sum(output * upstream) for x.
inline std::vector<Doubles> reference_pool(const Geometry& geometry, bool takes_max,
                                           const Tensor& x, const Tensor& upstream) {
  Doubles y(upstream.size()), x_gradient(x.size());
  const int64_t channels = x.shape().back();
  const auto windows = windows_of(geometry);
  int64_t out = 0;
  for (int64_t sample = 0; sample < x.size(); sample += x.size() / x.shape()[0]) {
    for (const std::vector<Tap>& taps : windows) {
      for (int64_t channel = 0; channel < channels; ++channel, ++out) {
        Integers sources;
        for (const Tap& tap : taps) sources.push_back(sample + tap.pixel * channels + channel);
        const auto is_less = [&x](int64_t a, int64_t b) { return x.data()[a] < x.data()[b]; };
        if (takes_max) sources = {*std::max_element(sources.begin(), sources.end(), is_less)};
        const double share = 1.0 / static_cast<double>(sources.size());
        for (const int64_t in : sources) {
          y.at(out) += share * x.data()[in];
          x_gradient[in] += share * upstream.data()[out];
        }
      }
    }
  }
  return {y, x_gradient};
}

}  // namespace cnnkit::testing

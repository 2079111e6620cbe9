// What the loops for BatchNormalization in training, and for the depthwise convolutions beside it,
// work on. Images are (pixels, channels), and what is not an image has one number for each channel.
#pragma once

#include "backend/cpu/lookahead.h"
#include "ops/functions.h"

namespace cnnkit::cpu {

/// An image in float32, or if it `is_narrow` in bfloat16.
struct Stored {
  void* start = nullptr;
  bool is_narrow = false;

  CNNKIT_SHARED void* element(int64_t at) const {
    return static_cast<char*>(start) + at * (is_narrow ? 2 : 4);
  }
  CNNKIT_SHARED Stored from(int64_t at) const { return {element(at), is_narrow}; }
};

/// activation((x - mean) * scale + shift), where kCopy is no activation.
struct Normalizer {
  Function activation = Function::kCopy;
  const float* mean = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
};

struct Normalizing {
  int64_t pixels;
  int64_t channels;
  Stored x;
  Normalizer normalizer;
  /// Added ahead of the activation, unless it is null.
  const float* residual;
  float* result;
  int64_t result_stride;
};

/// Where the gradient ahead of the activation is added up: as it is, and times x - mean.
struct GradientSums {
  float* plain = nullptr;
  float* centered = nullptr;
};

/// Takes `upstream` back through the activation.
struct Deactivating {
  int64_t pixels;
  int64_t channels;
  const float* upstream;
  Stored x;
  Normalizer normalizer;
  /// The output of a ReLU that had a residual. If it is null, x tells the slope.
  const float* output;
  Stored result;
  GradientSums sums;
};

/// The gradient of x, with the paths through the statistics:
/// upstream * scale + offset + (x - mean) * slope.
struct Denormalizing {
  int64_t pixels;
  int64_t channels;
  Stored upstream;
  Stored x;
  const float* mean;
  const float* scale;
  const float* offset;
  const float* slope;
  float* result;
  int64_t result_stride;
  /// x comes from a ReLU, so the result is 0 wherever x is.
  bool is_rectified = false;
};

/// Pixels of a depthwise convolution's result, or of its input gradient, that have the same taps.
struct Phase {
  struct Pixel {
    int64_t own;
    int64_t staged;
  };
  /// It reads the staged image at `staged` from the pixel's own place there.
  struct Tap {
    int64_t weight;
    int64_t staged;
  };
  const Pixel* pixels;
  int64_t pixel_count;
  const Tap* taps;
  int64_t tap_count;
};

/// Some lines of a depthwise convolution, in either direction. `staged` is a padded copy of the
/// image that the taps read: forward the input, and backward the upstream gradient.
struct DepthwiseBand {
  const Phase* phases;
  int64_t phase_count;
  int64_t channels;
  const float* staged;
  /// With a kernel, the weighted sums of the taps go to `result`.
  const float* kernel;
  Stored result;
  /// With `x`, the convolution's input, the kernel's gradient is added to.
  Stored x;
  float* kernel_gradient;
  /// With an activation, the input is x normalized, and `result` goes on back as in Deactivating.
  /// Only then can they be narrow, and both must be.
  Normalizer normalizer;
  GradientSums sums;
  /// What the next band will touch.
  const Lookahead::Span* next_spans;
  int64_t next_span_count;
};

}  // namespace cnnkit::cpu

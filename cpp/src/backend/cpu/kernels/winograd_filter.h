// Takes a slice of a filter to the Winograd domain, packed for the product, and brings a slice of
// its gradient back.
#pragma once

#include "backend/cpu/kernels/matrix.h"
#include "backend/cpu/kernels/tiling.h"

namespace cnnkit::cpu {

/// The parameters of a "winograd_filter". They name no image, so that all sizes share the result.
struct FilterParameters {
  TileChoice tiles;
  bool is_forward;

  bool operator==(const FilterParameters&) const = default;
};

class FilterTransform {
 public:
  /// The forward pass slices the output channels. The backward pass, whose matrices are
  /// transposed, slices the input channels.
  FilterTransform(const Tiling& tiling, bool is_forward, const Routines& routines);

  Range channels_of(int64_t slice) const {
    return cnnkit::share_of(matrix_.columns, slice, tiling_.slices, routines_.lanes);
  }
  int64_t widest_slice() const { return widest_slice_; }
  Panels panels_of(int64_t slice) const {
    return {matrix_.depth, channels_of(slice).size(), routines_};
  }

  /// From one point's matrix to the next. That of the gradient is plain, inputs by outputs.
  int64_t point_stride() const { return point_stride_; }
  int64_t gradient_stride() const {
    return spread_stride(widest_slice_ * tiling_.conv.out_channels);
  }
  int64_t slice_floats() const { return tiling_.points * point_stride_; }
  int64_t scratch_floats() const { return 3 * tiling_.points * piece_stride_; }

  void to_points(const float* kernel, int64_t slice, float* points, float* scratch,
                 const Team& team = {}) const;
  void gradient_to_taps(float* points, int64_t slice, float* kernel, float* scratch) const;

 private:
  /// A matrix for each tap or point, each treated as one long line.
  struct Lines {
    float* data;
    int64_t stride;
  };
  void transform(bool to_points, Lines taps, Lines points, int64_t width, float* scratch) const;

  const Routines& routines_;
  Tiling tiling_;
  Matrix matrix_;
  int64_t widest_slice_;
  int64_t point_stride_ = 0;
  int64_t piece_stride_;
};

}  // namespace cnnkit::cpu

// How a convolution is cut into Winograd tiles, and whether it should be.
#pragma once

#include <optional>

#include "backend/cpu/routines.h"
#include "ops/window.h"

namespace cnnkit::cpu {

struct TileAxis {
  int shape;  ///< its number in kTileShapes
  int64_t outputs;
  int64_t taps;
  int64_t points;
  int64_t tiles;
};

struct Tiling {
  Convolution conv;
  std::array<TileAxis, 3> axes;
  int64_t points = 1;
  int64_t tiles_per_sample = 1;

  Tiling(const Convolution& convolution, const Integers& tile_shapes);
  /// Of one of the Winograd ops.
  explicit Tiling(const Value& value);

  /// The floats from one point's packed matrix of the filter to the next.
  int64_t filter_stride(bool transposed, const Routines& routines) const;
  /// Likewise for the filter's gradient, whose matrices are plain.
  int64_t gradient_stride() const;
  /// "F(4x4, 3x3)"
  std::string name() const;
};

/// The passes that one kernel makes.
struct ConvolutionWork {
  bool forward;
  bool input_gradient;
  bool kernel_gradient;
  /// Then the filter is transformed in every step.
  bool weights_change;
};

/// The cheapest shape for each axis; empty if the direct kernel is cheaper still.
std::optional<Integers> choose_tile_shapes(const Convolution& conv, const ConvolutionWork& work,
                                           const Routines& routines);

/// An odd number of cache lines. The points of a tile are this far apart, and would otherwise
/// compete for the same few sets.
int64_t spread_stride(int64_t floats);

}  // namespace cnnkit::cpu

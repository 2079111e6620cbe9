// Moves strips of Winograd tiles between a tensor and the transformed domain.
//
// A strip is a line of tiles along the width. Its height and depth are transformed once for all of
// them, on whole lines of pixels, so overlapping columns and narrow pixels cost nothing extra.
#pragma once

#include "backend/cpu/kernels/tiling.h"

namespace cnnkit::cpu {

struct Strip {
  int64_t sample;
  std::array<int64_t, 3> tile;  ///< its first tile along each axis
  int64_t tiles;
};

/// All the strips of a batch, numbered in the order of memory.
class Strips {
 public:
  explicit Strips(const Tiling& tiling);

  int64_t per_sample() const { return tiling_.axes[0].tiles * tiling_.axes[1].tiles * per_line_; }
  int64_t per_line() const { return per_line_; }
  int64_t width() const { return width_; }
  Strip at(int64_t number) const;
  void advance(Strip& strip) const;
  /// How many tiles come before this strip.
  int64_t first_tile(int64_t number) const {
    return per_line_ == 1
               ? number * width_
               : number / per_line_ * tiling_.axes[2].tiles + number % per_line_ * width_;
  }

  /// Strips that are further apart in number than this have no pixel of the image in common.
  int64_t reach() const { return reach_; }

 private:
  const Tiling& tiling_;
  int64_t width_;
  int64_t per_line_;
  int64_t reach_ = 0;
};

/// For each point, a matrix with a row for each tile.
struct TileMatrices {
  float* data;
  int64_t point_stride;
  int64_t tile_stride;

  float* point(int64_t number) const { return data + number * point_stride; }
  TileMatrices from_tile(int64_t tile) const {
    return {data + tile * tile_stride, point_stride, tile_stride};
  }
};

/// The transform on the image's side of the convolution, or on the output's.
class StripTransform {
 public:
  enum class Side : uint8_t { kImage, kOutput };
  StripTransform(const Tiling& tiling, Side side, int64_t strip_width, const Routines& routines);

  int64_t scratch_floats() const { return 2 * stage_floats_; }
  int64_t sample_size() const { return plane_size_ * axes_[0].extent; }
  Range all_channels() const { return {0, channels_}; }

  /// Only images of one or two axes can have their channels sliced.
  void to_points(float* tensor, const Strip& strip, Range channels, const TileMatrices& tiles,
                 float* scratch) const;

  enum class Write : uint8_t {
    kOverwrite,
    kRectify,
    kAdd,
    kAddToPrevious,  // adds only to what the strip above has written
  };
  void to_tensor(float* tensor, const Strip& strip, Range channels, const TileMatrices& tiles,
                 float* scratch, Write write) const;

 private:
  struct Axis {
    TileTransform transform;
    int64_t extent;
    int64_t padding;
    int64_t advance;
    int64_t lines;
    int64_t points;
  };

  /// Fills in the depth's, the height's and the width's pass. Leading axes of one point need none.
  void plan(float* tensor, const Strip& strip, Range channels, const TileMatrices& tiles,
            float* scratch, TilePass* passes) const;

  std::array<Axis, 3> axes_;
  int first_axis_;
  int64_t channels_;
  int64_t lanes_;
  int64_t line_size_;
  int64_t plane_size_;
  int64_t scratch_line_;
  int64_t stage_floats_;
};

}  // namespace cnnkit::cpu

// The inner loops of kernels/small_tiles.h.
//
// Each block of 4 by 4 pixels is transformed into a "slot" of 16 points. Slots are stored in
// planes. A plane has two points of every slot, for one vector of channels. For each point of the
// height come the planes of the width's points 1 and 2, and then those of 0 and 3.
#pragma once

#include "backend/cpu/routines.h"

namespace cnnkit::cpu {

/// Blocks that are two pixels apart along a line.
struct SlotLine {
  /// Null outside the image.
  const float* lines[4];
  /// The first block's first pixel, which may lie before the line's.
  int64_t first;
  int64_t pixels;
  int64_t channels;
  int64_t count;
  float* slots;
  int64_t plane_stride;
};

/// The points of the height, in the order in which their weights are read.
static constexpr int kSlotRowOrder[] = {1, 2, 3, 0};

/// Pixels and weights are each multiplied by this, and the results divided by both. So no transform
/// overflows, nor a sum of points that is some times larger than its result.
inline constexpr float kSmallTileShrinking = 0.25F;

/// The most tiles that are multiplied together. Each has two sums for each vector of columns.
CNNKIT_SHARED constexpr int small_tile_group(int64_t vectors, int64_t registers) {
  return static_cast<int>(smaller(12, (registers - 1 - vectors) / (2 * vectors)));
}

/// The tiles of consecutive slots, times one panel of weights that is at most two vectors wide.
struct SmallTileProduct {
  int64_t tiles;
  const float* slots;
  int64_t plane_stride;
  /// A larger kernel also reads the slots to the right and below, this many in all.
  int64_t slots_across;
  int64_t slots_down;
  int64_t slots_in_line;
  int64_t channels;
  const float* b;
  int64_t b_stride;
  int64_t b_point_stride;
  int64_t columns;
  float* c;
  /// Of each tile's four results, line by line. One outside the image has that of the one before
  /// it, along that axis.
  const int64_t* places;
  const float* bias;
  /// Laid out like C, and apart from it.
  const float* addend;
  /// Keeps only the largest of a tile's results, whose places are then all one. Not with an addend.
  bool pools;
  /// None, ReLU or ReLU6.
  Activation activation;
  Lookahead* lookahead;
};

/// The offset of a line or pixel outside the image. Its sum with any other is negative.
inline constexpr int64_t kInPadding = INT64_MIN / 2;

/// Transforms tiles of the image or of the result's gradient, and pairs each with the next. The
/// points come in the order of their weights.
struct TilePairing {
  const float* source;
  /// Of a tile: 4 for the image and 2 for the result.
  int64_t size;
  /// That many offsets for each line of tiles, and for each of the tiles across one.
  const int64_t* lines;
  const int64_t* pixels;
  int64_t across;
  int64_t first;
  int64_t count;
  int64_t channels;
  /// It has room for whole vectors.
  float* target;
  int64_t pair_stride;
  int64_t point_stride;
};

}  // namespace cnnkit::cpu

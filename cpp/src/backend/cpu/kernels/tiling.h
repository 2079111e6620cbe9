// How a convolution is cut into Winograd tiles, and shared among threads.
#pragma once

#include "backend/cpu/own_ops.h"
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

/// The part of a tiling that is chosen. The rest follows from the convolution.
struct TileChoice {
  /// For each axis, a number in kTileShapes.
  std::array<int, 3> shapes;
  int64_t slices;

  bool operator==(const TileChoice&) const = default;
};

/// The parameters of a Winograd convolution, and of its gradients.
struct WinogradParameters {
  TileChoice tiles;
  KernelOrigin origin;

  bool operator==(const WinogradParameters&) const = default;
};

struct Tiling {
  Convolution conv;
  std::array<TileAxis, 3> axes;
  int64_t points = 1;
  int64_t tiles_per_sample = 1;
  /// The channels that the kernel writes are cut into this many slices, each with its own part of
  /// the filter. Threads that share a slice divide the tiles.
  int64_t slices;

  Tiling(const Convolution& convolution, const TileChoice& choice);
  /// Of an op that is_winograd().
  explicit Tiling(const Value& value);
  TileChoice choice() const { return {{axes[0].shape, axes[1].shape, axes[2].shape}, slices}; }

  /// Few enough for the transformed tiles to stay in the cache, unless the filter does not fit
  /// there, and so must be fetched for each chunk.
  int64_t tiles_per_chunk() const;
  /// "F(4x4, 3x3)"
  std::string name() const;
};

/// An odd number of cache lines. The points of a tile are this far apart, and would otherwise
/// compete for the same few sets.
int64_t spread_stride(int64_t floats);

}  // namespace cnnkit::cpu

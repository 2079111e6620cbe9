// The inner loops of products in bfloat16. A "pair" is two bfloat16 numbers that are neighbours
// along a product's depth, in the room of one float. So a Product describes such operands too.
#pragma once

#include "backend/cpu/routines.h"

namespace cnnkit::cpu {

/// One of AMX's tiles has this many rows, of up to this many pairs or sums.
inline constexpr int64_t kTileSide = 16;

/// Rounds lines of floats into lines of pairs.
struct Rounding {
  const float* source;
  /// A line that starts outside [0, limit) is zeros.
  int64_t limit;
  Places lines;
  int64_t count;
  int64_t length;
  float* target;
  /// The pairs in each line of the target. Those past the source's are zeros.
  int64_t width;
  /// One of the two is 1.
  int64_t line_stride;
  int64_t pair_stride;
};

/// What tiles need to know of A. Loops without tiles ignore it.
struct TileAccess {
  /// The depth comes in runs of this many consecutive pairs, at most kTileSide.
  int64_t run;
  /// Rows that are a multiple of this apart can share a tile. It also loads the rows between and
  /// after them, whose sums are dropped.
  int64_t pitch;
  /// Of the memory that may be read.
  const float* end;
};

struct PairRoutines {
  bool has_tiles;
  /// The depth counts pairs. With tiles, a panel is one or two vectors wide.
  void (*multiply)(const Product&, const TileAccess&);
  /// Null with tiles.
  void (*multiply_lines)(const Product&, const Lines&);
  /// Pairs elements 0 and 1 of each line, 2 and 3, and so on.
  void (*round_along)(const Rounding&);
  /// Pairs each line with its partner, which starts `distance` past its place in `partners`.
  void (*round_across)(const Rounding&, Places partners, int64_t distance);
  /// These two are for products on vectors, and so of no use with AMX.
  SmallTileRoutines small_tiles;
  void (*pair_tiles)(const TilePairing&);
};

/// Those that go with these routines. Null if bfloat16 is no faster on this CPU.
const PairRoutines* pair_routines(const Routines& routines);

}  // namespace cnnkit::cpu

// What the products in bfloat16 share: the layout of their operands, and their weights.
#pragma once

#include "backend/cpu/kernels/matrix.h"
#include "backend/cpu/pair_routines.h"

namespace cnnkit::cpu {

/// Null unless the op may round, and this CPU gains from that.
const PairRoutines* pair_routines(const Value& product, const Routines& routines);

/// The pairs that hold a depth. For tiles there are more, which are zeros, so that no row of a tile
/// straddles cache lines.
int64_t pairs_for(int64_t depth, const PairRoutines& pairs);
/// The longest TileAccess::run that divides this many consecutive pairs.
int64_t run_within(int64_t consecutive);
/// What tiles may read past the last row of A.
int64_t tile_slack(int64_t pitch, const PairRoutines& pairs);
/// From one rounded row of A to the next.
int64_t stride_of_pairs(int64_t pairs);
/// How much of a dense product's depth is rounded at a time.
inline constexpr int64_t kRoundedDepth = 512;
/// For tiles, a block of the depth starts at a whole run of pairs.
inline constexpr int64_t kDepthGrain = 2 * kTileSide;
int64_t pair_panel_width(int64_t columns, const Routines& routines);

/// Where the pairs of a matrix go. One of the strides is 1.
struct PairedMatrix {
  float* start;
  int64_t pairs;
  int64_t pair_stride;
  int64_t column_stride;
};
void round_matrix(const float* source, const Matrix& matrix, const PairedMatrix& target,
                  const PairRoutines& pairs);

/// By lines, if that is faster.
void multiply_pairs(const Product& product, const Lines& lines, const TileAccess& access,
                    const PairRoutines& pairs);

/// Equal matrices within one kernel, which are stacked along the depth in panels of pairs, group
/// after group. The parameters of a "pack".
struct PairPacking {
  Matrix matrix;
  Integers starts = {0};
  int64_t groups = 1;
  int64_t group_stride = 0;
  /// Of a panel, if not the usual one.
  int64_t width = 0;

  bool operator==(const PairPacking&) const = default;
  Panels panels(const Routines& routines) const;
  int64_t size(const Routines& routines) const { return panels(routines).size() * groups; }
};

/// As PackedWeights.
class PairedWeights {
 public:
  PairedWeights(const Value& weights, PairPacking packing, const Routines& routines);

  const Panels& panels() const { return panels_; }
  bool is_prepared() const { return is_prepared_; }
  int64_t state_floats() const { return is_prepared_ ? 0 : panels_.size() * packing_.groups; }
  /// Packs only those panels of each group.
  const float* of(const Call& call, Range panels) const;
  void pack(const float* weights, Range panels, float* packed) const;

 private:
  const PairRoutines& pairs_;
  PairPacking packing_;
  Panels panels_;
  bool is_prepared_;
};

/// Of a "conv" or a "conv_input_gradient".
PairPacking pair_packing(const Convolution& conv, bool forward);

/// A thread's part of a filter's gradient: whole vectors of channels, so that it rounds only those
/// that it multiplies, by panels of filters.
Rectangle share_of_filter(int64_t channels, int64_t panels, const Team& team);

/// Whether a dense product with these fixed weights repays rounding its other operand.
bool is_worth_preparing_in_pairs(const Matrix& b);

/// Null for a step that does not round.
KernelFactory make_rounded;
/// One for each file. Only make_rounded calls them.
KernelFactory make_rounded_conv, make_rounded_dense, make_rounded_filter_gradient;

}  // namespace cnnkit::cpu

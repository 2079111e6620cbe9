// The inner loops, which simd/ compiles once for each instruction set.
//
// They take plain structs and use no library templates, so no inline function is shared between
// code built for different instruction sets. All may read up to a vector past the end of an array,
// and none writes past the end.
#pragma once

#include <cstdint>

#include "backend/cpu/activation.h"
#include "backend/cpu/lookahead.h"
#include "ops/functions.h"
#include "ops/reduction_kinds.h"
#include "ops/resampling.h"
#include "ops/update_rules.h"

namespace cnnkit::cpu {

/// Where the rows or columns of a matrix start: at offsets[i] if given, else at i * stride.
struct Places {
  int64_t stride = 0;
  const int64_t* offsets = nullptr;

  CNNKIT_SHARED int64_t of(int64_t index) const {
    return offsets != nullptr ? offsets[index] : index * stride;
  }
};

/// C (rows by columns) = A (rows by depth) times B (depth by columns). Offset tables let A be the
/// patches of an image, and C pixels scattered over one. The rows can have a table only if the
/// depth has one.
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const float* a;
  Places a_rows;
  Places a_depths;
  /// B is read in panels of `panel` columns: element (k, j) is at
  /// b[j / panel * b_panel_stride + k * b_stride + j % panel].
  const float* b;
  int64_t b_stride;
  int64_t b_panel_stride;
  int64_t panel;
  float* c;
  Places c_rows;
  bool accumulate = false;
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
  Lookahead* lookahead = nullptr;
  /// Laid out like C, which it may be. It is added before the activation. Not with `accumulate`.
  const float* addend = nullptr;
  /// For a packed B that is not in the cache: each block is fetched during the one before it, and
  /// during the last, the start of `next_b`.
  bool fetches_b = false;
  const float* next_b = nullptr;
  /// For an A and a C that are not in the cache: each tile fetches the C of the next, and the
  /// lookahead goes a line for each step along the depth. C may have no table.
  bool is_streamed = false;
};

/// How many of a product's last columns are better off with several lanes each. Half a vector does
/// not repay reading A again, nor a short depth the longer ending.
CNNKIT_SHARED int64_t narrow_columns(int64_t columns, int64_t depth, int64_t lanes) {
  if (lanes < 8 || depth < 16) return 0;
  if (2 * columns <= lanes) return columns;
  // Three half vectors, for which only AVX-512 has the registers.
  if (lanes == 16 && columns > 16 && columns <= 24 && depth >= 48) return columns;
  const int64_t rest = columns & (lanes - 1);
  return 4 * rest <= lanes && depth >= 32 ? rest : 0;
}

/// target = activation((source - center) * scale + shift). The center and the shift may be null.
struct ChannelScaling {
  const float* source;
  float* target;
  int64_t target_stride;
  int64_t pixels;
  int64_t channels;
  const float* center;
  const float* scale;
  const float* shift;
  Activation activation;
};

/// The rows of a product with both tables, where they come in lines of evenly spaced ones.
struct Lines {
  int64_t length;
  /// The place of the first row in its line.
  int64_t first;
  int64_t pitch;
  /// The depth comes in sets of taps, of which each reads what the one before reads in the next
  /// row.
  int64_t taps = 1;
  int64_t tap_depth = 0;
};
inline constexpr int64_t kShortestLine = 10;

/// Copies part of a matrix into one panel of B, and fills its last vector with zeros.
struct PanelCopy {
  const float* source;
  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;  ///< one of the two strides is 1
  float* panel;
  int64_t panel_width;
};

/// One axis of a Winograd transform, between lines of a tensor and the points of its tiles.
/// Tile t covers the lines from first + t * advance; those outside [0, extent) count as zeros.
struct TilePass {
  float* lines;
  int64_t line_stride;
  float* points;
  int64_t point_stride;
  /// The floats in each line and point. Points have room for whole vectors.
  int64_t width;
  int64_t first;
  int64_t extent;
  int64_t tiles = 1;
  int64_t tile_stride = 0;
  int64_t advance = 0;
  /// The pass is repeated this many times, moving on by these strides.
  int64_t layers = 1;
  int64_t line_layer_stride = 0;
  int64_t point_layer_stride = 0;
  /// When lines are written, those below this number are added to, as are those of earlier tiles.
  int64_t filled = 0;
  bool relu = false;
};

/// A matrix and its transpose.
struct TileTransform {
  void (*to_points)(const TilePass&);
  void (*to_lines)(const TilePass&);
};

/// F(outputs, taps): `outputs` results of a filter of `taps` from outputs + taps - 1 products.
struct TileShape {
  int outputs;
  int taps;
};

inline constexpr TileShape kTileShapes[] = {{1, 1}, {2, 3}, {4, 3}, {6, 3}, {2, 5}, {4, 5}, {2, 7},
                                            {3, 2}, {5, 2}, {3, 4}, {5, 4}, {3, 6}, {4, 2}, {7, 2}};
inline constexpr int kTileShapeCount = sizeof(kTileShapes) / sizeof(TileShape);

inline constexpr int kMaxTilePoints = 8;

struct TileTransforms {
  TileTransform image;
  TileTransform filter;
  TileTransform output;
  /// The variance of the rounding error that each output gets from the square of each line.
  float spread[kMaxTilePoints][kMaxTilePoints];
};

/// An output that Winograd may have got wrong, by its place in a strip.
struct Suspect {
  int16_t place[3];
  bool has_empty_window;
};

/// Compares the windows of one strip with the error that each gets from the rest of its tile. A
/// pixel's "energy" is the square of its largest magnitude.
struct StripSurvey {
  struct Axis {
    const TileTransforms* transforms;
    int64_t outputs;
    int64_t points;
    /// The taps that count as the window.
    Range taps;
    int64_t image_stride;
    /// The strip's lines that lie inside the image, and its outputs that lie inside the result.
    Range lines;
    int64_t positions;
  } axes[3];
  /// The first of those pixels.
  const float* image;
  int64_t channels;
  /// Gets each pixel's largest magnitude. Each plane starts with the last rows of that in the
  /// survey before, `shared_rows`, which need no second reading.
  float* peaks;
  float* last_peaks;
  Range shared_rows;
  /// A map has a value for each pixel of the strip, in lines of this many floats.
  int64_t map_line;
  /// The width's `spread` as lines of a map: one for each distance from 1 - outputs to points - 1.
  const float* spread_across;
  /// The most variance that a window allows for each unit of its largest energy.
  float allowance;
  /// No output is suspect if no pixel is more than this many times as large as another.
  float safe_contrast;
  bool has_filter_of_one_sign;
  /// Room for kSurveyMaps maps of `map_floats`, each with a spare cache line at both ends.
  float* maps;
  int64_t map_floats;
  int64_t map_stride;
  Suspect* suspects;
};
inline constexpr int64_t kSurveyMaps = 5;

/// Windows over an image that is already padded: tap t of position p starts at
/// image[position_offsets[p] + tap_offsets[t]]. `result` is (positions, channels).
struct Windows {
  float* image;
  float* result;
  int64_t positions;
  int64_t taps;
  int64_t channels;
  const int64_t* position_offsets;
  const int64_t* tap_offsets;
};

/// The windows behind one line of a result, over an image that is not padded.
struct WindowLine {
  static constexpr int kMaxLines = 8;
  /// Those that lie inside the image.
  const float* lines[kMaxLines];
  int64_t count;
  int64_t pixels;
  int64_t pixel_stride;
  int64_t pad_before;
  int64_t size;
  int64_t stride;
  int64_t positions;
  int64_t channels;
  float* result;
  int64_t result_stride;
  /// The rest is for a convolution. Its taps, from those of the first of `lines` on.
  const float* kernel;
  int64_t tap_stride;
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
  /// If given, gets the sum over the positions.
  float* sums = nullptr;
};

struct WeightUpdate {
  /// The two may be the same memory.
  struct State {
    const float* before;
    float* after;
  };
  const float* gradient;
  State weights;
  State slots[kMaxSlots];
  int64_t count;
};

struct SlotLine;
struct SmallTileProduct;
struct TilePairing;

struct SmallTileRoutines {
  int64_t registers;
  void (*fill_slots)(const SlotLine&);
  void (*multiply)(const SmallTileProduct&);
};

struct AttentionHead;
struct Normalizing;
struct Deactivating;
struct Denormalizing;
struct DepthwiseBand;

/// Output i is the sum of `taps` inputs from `firsts[i]` on, each times its weight.
struct FilterBand {
  const int32_t* firsts;
  const float* weights;
  int64_t taps;
};

struct Routines {
  int64_t lanes;
  /// The most vectors that one panel of a product may be wide.
  int64_t panel_vectors;
  /// Whether BatchNormalization's loops take images in bfloat16.
  bool stores_narrow;

  void (*multiply)(const Product&);
  /// Faster for few columns. Null where vectors are so short that few products have just one.
  void (*multiply_lines)(const Product&, const Lines&) = nullptr;
  void (*copy_panel)(const PanelCopy&);
  TileTransforms winograd[kTileShapeCount];
  SmallTileRoutines small_tiles;
  /// Returns how many it has written.
  int64_t (*find_suspects)(const StripSurvey&);
  /// To judge by up to 64 rows, evenly spaced. A column of zeros has no sign.
  bool (*has_column_of_one_sign)(const float* matrix, int64_t rows, int64_t columns,
                                 int64_t stride);

  using Map = void (*)(float* result, const float* a, const float* b, const float* c,
                       int64_t count);
  Map map[kPureFunctionCount];
  /// With a null `x`, uniform numbers instead of dropout.
  void (*draw)(float* result, const float* x, int64_t count, int64_t first_index, uint64_t key,
               float rate);
  /// Elements first .. first + count of an operand with this Repetition.
  void (*repeat)(float* result, const float* source, int64_t first, int64_t count, int64_t repeat,
                 int64_t inner);

  /// Argmax writes int32, and is exact up to a length of 2^24.
  void (*reduce)(const Reduction&, const float* x, float* result);
  /// Adds the sums of each column, and then of its squares, to `sums`. With a `copy`, x is first
  /// rounded to bfloat16, and stored there.
  void (*add_moments)(const float* x, int64_t rows, int64_t columns, double* sums, uint16_t* copy);
  /// Adds `part` to `total`, as float32 or as float64, and clears it. That write moves each cache
  /// line of `part` here instead of sharing it, so its owner can take it back five times faster.
  void (*take_sum[2])(float* total, float* part, int64_t floats);
  float (*sum_of_squares)(const float* x, int64_t count);
  void (*update[kUpdateCount])(const UpdateSettings&, const UpdateFactors&, const WeightUpdate&);

  void (*attend)(const AttentionHead&, Range queries);
  void (*attend_gradient)(const AttentionHead&);
  /// Either `result` or `inverses` (of each line's deviation) may be null.
  void (*standardize)(const float* x, float* result, float* inverses, int64_t lines, int64_t length,
                      float epsilon);
  void (*standardize_gradient)(const float* y, const float* inverses, const float* upstream,
                               float* result, int64_t lines, int64_t length);

  void (*scale_channels)(const ChannelScaling&);
  /// Of size 3, 5 or 7 and stride 1 or 2, with less padding than that size.
  void (*depthwise_line)(const WindowLine&);
  void (*max_pool_line)(const WindowLine&);
  void (*average_pool_line)(const WindowLine&);

  void (*normalize)(const Normalizing&);
  void (*deactivate)(const Deactivating&);
  void (*denormalize)(const Denormalizing&);
  void (*depthwise_band)(const DepthwiseBand&);

  /// `index` may be null.
  void (*max_pool)(const Windows&, float* index);
  /// See opcode::signed_max_pool.
  void (*signed_max_pool)(const Windows&, const float* signs, float* index);
  /// The gradients go from `result` to `image`. Unless `adds`, windows may not overlap. The index
  /// numbers their taps from `first_tap` on.
  void (*max_pool_gradient)(const Windows&, const float* index, int64_t first_tap, bool adds);
  /// `scales` has one factor for each position.
  void (*average_pool)(const Windows&, const float* scales);
  void (*average_pool_gradient)(const Windows&, const float* scales, bool adds);
  /// `kernel` is (taps, channels).
  void (*depthwise)(const Windows&, const float* kernel, const float* bias, Activation);

  /// Output rows `rows` of one image. The gradient adds `result` to `image`.
  void (*resample)(const Resampling&, const float* map, const void* image, float* result,
                   Range rows);
  void (*resample_gradient)(const Resampling&, const float* map, float* image, const float* result);
  /// Filters one image down and then across. `line` has room for one of its rows, and a vector.
  void (*filter_image)(const Resampling&, FilterBand down, FilterBand across, const void* image,
                       float* line, float* result);
};

/// Those of the instruction set in use.
const Routines& routines();

}  // namespace cnnkit::cpu

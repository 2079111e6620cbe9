// Packing the right-hand matrix of a product, and sharing a product among threads.
#pragma once

#include "backend/cpu/kernels/kernel.h"
#include "ops/window.h"

namespace cnnkit::cpu {

/// The right-hand matrix of a product, as it is stored. One of the strides is 1.
struct Matrix {
  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;

  bool operator==(const Matrix&) const = default;
};

Matrix matrix_of(const Shape& shape, bool transposed);

/// Whole vectors, as evenly as the columns allow.
int64_t panel_width(int64_t columns, const Routines& routines);

/// The layout of a packed matrix: panel after panel, each row by row.
struct Panels {
  int64_t depth;
  int64_t columns;
  int64_t width;

  /// A `chosen_width` of 0 stands for the usual one.
  Panels(int64_t rows, int64_t column_count, const Routines& routines, int64_t chosen_width = 0)
      : depth(rows),
        columns(column_count),
        width(chosen_width > 0 ? chosen_width : panel_width(column_count, routines)) {}
  int64_t count() const { return ceil_div(columns, width); }
  int64_t size() const { return count() * depth * width; }

  Product product(int64_t rows, const float* a, Places a_rows, Places a_depths, const float* packed,
                  float* c, Places c_rows) const {
    return {rows,   columns, depth,         a,     a_rows, a_depths,
            packed, width,   depth * width, width, c,      c_rows};
  }
};

/// Equal matrices within one kernel, packed one after another: for each segment, for each group.
/// The parameters of a "pack".
struct Packing {
  Matrix matrix;
  int64_t groups = 1;
  int64_t group_stride = 0;
  int64_t segments = 1;
  int64_t segment_stride = 0;
  /// Of a panel, if not the usual one.
  int64_t width = 0;

  bool operator==(const Packing&) const = default;
  Panels panels(const Routines& routines) const {
    return {matrix.depth, matrix.columns, routines, width};
  }
  int64_t size(const Routines& routines) const {
    return panels(routines).size() * groups * segments;
  }
};

/// For each group, (taps and input channels) by output channels.
Packing forward_packing(const Convolution& conv);
/// Output channels by input channels, for each run of taps whose pixels are adjacent in memory. Or
/// one matrix for all the taps, if the image is narrow.
Packing backward_packing(const Convolution& conv, const Routines& routines);

/// Whether a run of taps fills so little of a vector that the input gradient is better off with one
/// product for the whole window, whose results it then adds to the image one by one.
bool has_narrow_image(const Convolution& conv, const Routines& routines);
inline constexpr double kCyclesToAddOne = 1.5;

/// A kernel's second input in packed form. Weights that do not change come packed already. Each
/// thread packs the others for itself, which is quicker than reading another core's work.
class PackedWeights {
 public:
  PackedWeights(const Value& weights, const Packing& packing, const Routines& routines);

  const Panels& panels() const { return panels_; }
  int64_t state_floats() const { return is_prepared_ ? 0 : packing_.size(routines_); }
  const float* of(const Call& call) const;
  /// Packs only those panels of each matrix.
  const float* of(const Call& call, Range panels) const;
  /// Packs the team's shares of all the matrices.
  void pack(const float* weights, Range panels, float* packed, const Team& team) const;

 private:
  const Routines& routines_;
  Packing packing_;
  Panels panels_;
  bool is_prepared_;
};

/// A thread's rectangle of a product's result.
struct Rectangle {
  Range rows;
  Range panels;
};
Rectangle rectangle_of(int64_t rows, int64_t panels, const Team& team);
/// For a last panel that may be narrower. Reading a row of A costs as much as `row_cost` columns.
Rectangle rectangle_of(const Product& product, int64_t row_cost, const Team& team);
Product depths_of(Product product, Range depths);
Product part_of(const Product& product, const Rectangle& rectangle);
Product own_part(const Product& product, const Team& team);

/// Whether Routines::multiply_lines is the faster.
bool suits_lines(const Product& product, const Lines& lines);

/// As Routines::multiply, but packs each block of B, whose columns are `column_stride` apart.
void multiply_and_pack(const Product& product, int64_t column_stride, float* scratch,
                       const Routines& routines);
int64_t multiply_and_pack_scratch(const Routines& routines);

}  // namespace cnnkit::cpu

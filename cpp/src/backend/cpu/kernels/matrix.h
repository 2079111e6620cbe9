// Packing the right-hand matrix of a product, and sharing a product among threads.
#pragma once

#include "backend/cpu/routines.h"
#include "backend/cpu/team.h"
#include "ops/window.h"

namespace cnnkit::cpu {

/// The right-hand matrix of a product, as it is stored. One of the strides is 1.
struct Matrix {
  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;
};

Matrix matrix_of(const Shape& shape, bool transposed);

/// Whole vectors, as evenly as the columns allow.
int64_t panel_width(int64_t columns, const Routines& routines);

/// The layout of a packed matrix: panel after panel, each row by row.
struct Panels {
  int64_t depth;
  int64_t columns;
  int64_t width;

  Panels(int64_t rows, int64_t column_count, const Routines& routines)
      : depth(rows), columns(column_count), width(panel_width(column_count, routines)) {}
  int64_t count() const { return ceil_div(columns, width); }
  int64_t size() const { return count() * depth * width; }

  Product product(int64_t rows, const float* a, Places a_rows, Places a_depths, const float* packed,
                  float* c, Places c_rows) const {
    return {rows,   columns, depth,         a,     a_rows, a_depths,
            packed, width,   depth * width, width, c,      c_rows};
  }
};

/// Equal matrices within one kernel, packed one after another: for each segment, for each group.
struct Packing {
  Matrix matrix;
  int64_t groups = 1;
  int64_t group_stride = 0;
  int64_t segments = 1;
  int64_t segment_stride = 0;

  static Packing from(const Attributes& attributes);
  Attributes attributes() const;
  int64_t size(const Routines& routines) const {
    return Panels(matrix.depth, matrix.columns, routines).size() * groups * segments;
  }
};

/// For each group, (taps and input channels) by output channels.
Packing forward_packing(const Convolution& conv);
/// Output channels by input channels, for each run of taps whose pixels are adjacent in memory.
Packing backward_packing(const Convolution& conv);

/// This thread's rectangle of the result.
Product share_of(const Product& product, const Team& team);

/// As Routines::multiply, but packs each block of B, whose columns are `column_stride` apart.
void multiply_and_pack(const Product& product, int64_t column_stride, float* scratch,
                       const Routines& routines);
int64_t multiply_and_pack_scratch(const Routines& routines);

}  // namespace cnnkit::cpu

// Reads rows of callers' arrays, of any type, byte order and strides, in a dtype.
#pragma once

#include "cnnkit/tensor.h"

namespace cnnkit {

/// Which rows: order[first], order[first + 1], ..., or first, first + 1, ... if `order` is null.
struct RowSelection {
  const int64_t* order = nullptr;
  int64_t first = 0;
  int64_t count = 0;

  int64_t operator[](int64_t index) const { return order ? order[first + index] : first + index; }
};

/// Throws unless gather_rows can read this array.
void check_readable(const ArrayView& array);

void gather_rows(const ArrayView& array, const RowSelection& rows, DType dtype, void* target);

/// Throws, naming the row, unless the gathered labels are whole numbers in [0, classes).
void check_gathered_labels(const void* labels, DType dtype, const RowSelection& rows,
                           int64_t row_size, int64_t classes);

}  // namespace cnnkit

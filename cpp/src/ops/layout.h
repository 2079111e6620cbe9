// Layout ops as strided copies, which is all that a back end needs to know of them.
#pragma once

#include <optional>

#include "graph/op.h"

namespace cnnkit {

namespace opcode {
extern const Op &reshape, &transpose, &slice, &slice_gradient, &split, &extent, &pad, &concatenate,
    &tile;
}

/// Copies a box of elements from the input numbered `input` to the result.
struct StridedCopy {
  size_t input = 0;
  Shape extents = {};
  Integers source_strides = {};
  Integers target_strides = {};
  int64_t source_offset = 0;
  int64_t target_offset = 0;
};

struct LayoutChange {
  /// The one element that the result holds wherever no copy lands.
  std::optional<Tensor> fill = {};
  /// Axes are merged where they can be. With rows, the first extent is a multiple of the batch.
  std::vector<StridedCopy> copies = {};
};

/// Empty unless the op only moves elements.
std::optional<LayoutChange> layout_change_of(const Value& value);

/// The elements that a "slice" takes of an input of this shape.
struct Slice {
  size_t axis;
  int64_t start = 0;
  int64_t step;
  int64_t count = kUnknown;

  Slice(const Shape& shape, const Attributes& attributes);
};

/// The permutation of a "transpose", with no negative axes.
Integers permutation_of(const Value& transpose);
Integers permuted(const Integers& values, const Integers& axes);
Integers inverse_permutation(const Integers& axes);

}  // namespace cnnkit

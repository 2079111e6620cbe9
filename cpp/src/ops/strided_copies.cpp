// Layout ops as the strided copies that back ends run.
#include "ops/layout.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

Integers strides_of(const Shape& shape) {
  Integers strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

/// The option "value", or 0. A whole number stays exact.
Tensor fill_of(const Value& value) {
  const auto found = value.attributes().find("value");
  const auto* whole =
      found == value.attributes().end() ? nullptr : std::get_if<int64_t>(&found->second);
  const double real = value.attributes().real("value", 0.0);
  return to_tensor(whole != nullptr ? ArrayView(whole, {}) : ArrayView(&real, {}), value.dtype());
}

StridedCopy with_axes_merged(const StridedCopy& copy) {
  StridedCopy merged{copy.input, {1}, {1}, {1}, copy.source_offset, copy.target_offset};
  for (size_t axis = 0; axis < copy.extents.size(); ++axis) {
    const int64_t extent = copy.extents[axis];
    if (extent == 1) continue;
    if (merged.extents.back() == 1 ||
        (merged.source_strides.back() == copy.source_strides[axis] * extent &&
         merged.target_strides.back() == copy.target_strides[axis] * extent)) {
      merged.extents.back() *= extent;
      merged.source_strides.back() = copy.source_strides[axis];
      merged.target_strides.back() = copy.target_strides[axis];
    } else {
      merged.extents.push_back(extent);
      merged.source_strides.push_back(copy.source_strides[axis]);
      merged.target_strides.push_back(copy.target_strides[axis]);
    }
  }
  return merged;
}

}  // namespace

std::optional<LayoutChange> layout_change_of(const Value& value) {
  if (value.inputs().empty()) return {};
  const Attributes& attributes = value.attributes();
  const Shape& source = value.input(0).shape();
  LayoutChange change;
  StridedCopy copy{0, value.shape(), strides_of(source), strides_of(value.shape())};
  if (value.is(opcode::reshape)) {
    copy.source_strides = copy.target_strides;
  } else if (value.is(opcode::transpose)) {
    copy.source_strides = permuted(copy.source_strides, permutation_of(value));
  } else if (value.is(opcode::slice)) {
    const Slice slice(source, attributes);
    copy.source_offset = slice.start * copy.source_strides[slice.axis];
    copy.source_strides[slice.axis] *= slice.step;
  } else if (value.is(opcode::slice_gradient)) {
    const Slice slice(value.shape(), attributes);
    change.fill = fill_of(value);
    copy.extents = source;
    copy.target_offset = slice.start * copy.target_strides[slice.axis];
    copy.target_strides[slice.axis] *= slice.step;
  } else if (value.is(opcode::pad)) {
    const Integers before = attributes.integers("before");
    change.fill = fill_of(value);
    copy.extents = source;
    for (size_t axis = 0; axis < source.size(); ++axis) {
      copy.target_offset += before[axis] * copy.target_strides[axis];
    }
  } else if (value.is(opcode::tile)) {
    for (size_t axis = 0; axis < source.size(); ++axis) {
      if (source[axis] == 1) copy.source_strides[axis] = 0;
    }
  } else if (value.is(opcode::concatenate)) {
    const size_t axis = resolve_axis(attributes.integer("axis"), value.shape().size());
    for (const Value& part : value.inputs()) {
      copy.extents = part.shape();
      copy.source_strides = strides_of(part.shape());
      change.copies.push_back(with_axes_merged(copy));
      copy.target_offset += part.shape()[axis] * copy.target_strides[axis];
      ++copy.input;
    }
    return change;
  } else {
    return {};
  }
  change.copies.push_back(with_axes_merged(copy));
  return change;
}

}  // namespace cnnkit

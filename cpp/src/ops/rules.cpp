#include "ops/rules.h"

#include <algorithm>

namespace cnnkit {

size_t resolve_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  check(axis >= -count && axis < count, "axis ", axis, " is out of range for a tensor with ", rank,
        " axes");
  return axis < 0 ? axis + count : axis;
}

int64_t merge_extents(int64_t a, int64_t b, std::string_view what) {
  check(a == b || a == kUnknown || b == kUnknown, what, " differ: ", a, " and ", b);
  return a == kUnknown ? b : a;
}

int64_t scale_extent(int64_t extent, int64_t factor, int64_t offset) {
  if (extent == kUnknown) return kUnknown;
  int64_t result = 0;
  check(!__builtin_mul_overflow(extent, factor, &result) &&
            !__builtin_add_overflow(result, offset, &result) && result > 0,
        "an axis of extent ", extent, " would become empty or too large");
  return result;
}

int64_t extent_of_axes(const Shape& shape, size_t first, size_t last) {
  return element_count(std::span(shape).subspan(first, last - first));
}

bool same_extents(const Shape& a, const Shape& b) {
  return std::ranges::equal(
      a, b, [](int64_t m, int64_t n) { return m == n || m == kUnknown || n == kUnknown; });
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto extent = result.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*extent == 1 || (*extent == kUnknown && other != 1)) {
      *extent = other;
    } else {
      check(other == *extent || other == 1 || other == kUnknown, "the shapes ", a, " and ", b,
            " cannot be broadcast together");
    }
    ++extent;
  }
  return result;
}

Shape same_shape(const Values& inputs, const Attributes& /*attributes*/) {
  return inputs[0].shape();
}

Shape given_shape(const Values& /*inputs*/, const Attributes& attributes) {
  return attributes.integers("shape");
}

Batching rows_of_first(const Node& node) {
  const bool others = std::any_of(node.inputs.begin() + 1, node.inputs.end(), has_rows);
  return others ? Batching::kWhole : Batching::kRows;
}

Batching rows_of_all(const Node& node) {
  const bool all = std::all_of(node.inputs.begin(), node.inputs.end(), has_rows);
  return all ? Batching::kRows : Batching::kWhole;
}

Batching summed_over_all(const Node& node) {
  return rows_of_all(node) == Batching::kRows ? Batching::kSummed : Batching::kWhole;
}

Values no_gradient(const Value& /*self*/, const Value& /*upstream*/) { return {}; }

Value number_in(DType dtype, int64_t number) {
  return constant(to_tensor(ArrayView(&number, {}), dtype));
}

Value filled_like(const Value& like, int64_t number) {
  return ops::broadcast_like(number_in(like.dtype(), number), like);
}

Value sum_to_shape(const Value& gradient, const Shape& shape) {
  const int added = gradient.rank() - static_cast<int>(shape.size());
  Integers axes;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (axis < added || shape[axis - added] != gradient.shape()[axis]) axes.push_back(axis);
  }
  return axes.empty() ? gradient : ops::reshape(ops::sum(gradient, axes, true), shape);
}

double count_along(const Value& x, const Integers& axes) {
  double count = 1;
  for (const int64_t axis : axes) {
    const size_t resolved = resolve_axis(axis, x.shape().size());
    int64_t extent = x.shape()[resolved];
    const BatchSize& batch = x.node()->batch;
    if (resolved == 0 && has_rows(x)) extent = extent / batch.rows * batch.rows_of_all_ranks;
    count *= static_cast<double>(extent);
  }
  return count;
}

Attributes with(Attributes attributes, const Attributes& changes) {
  for (const auto& [name, value] : changes) attributes.insert_or_assign(name, value);
  return attributes;
}

}  // namespace cnnkit

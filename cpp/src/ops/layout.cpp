// Ops that move elements without arithmetic.
#include "ops/layout.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "graph/typing.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

using namespace ops;

size_t axis_option(const Attributes& attributes, const Value& x) {
  return resolve_axis(attributes.integer("axis"), x.shape().size());
}

Integers counts_option(const Attributes& attributes, std::string_view name, const Value& x,
                       int64_t least) {
  Integers counts = attributes.integers(name);
  const auto fits = [least](int64_t count) { return count >= least && count <= INT32_MAX; };
  check(counts.size() == x.shape().size() && std::all_of(counts.begin(), counts.end(), fits), name,
        " needs a count of at least ", least, " for each axis of ", x.shape());
  return counts;
}

Batching rows_unless(bool touches_batch) {
  return touches_batch ? Batching::kWhole : Batching::kRows;
}

// Reshaping.

Shape reshape_shape(const Values& inputs, const Attributes& attributes) {
  const Shape wanted = attributes.integers("shape");
  const auto refuse = [&] {
    std::string extents;
    for (const int64_t extent : wanted) extents += join_text(extents.empty() ? "" : ", ", extent);
    fail("cannot reshape ", inputs[0].shape(), " to (", extents, ")");
  };
  if (std::count(wanted.begin(), wanted.end(), -1) > 1) refuse();
  // Kept axes drop out of both sides, so that they may be unknown.
  Shape shape = wanted;
  Shape source = inputs[0].shape();
  Shape fixed;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (wanted[axis] == 0 && axis < source.size()) {
      shape[axis] = std::exchange(source[axis], 1);
    } else if (wanted[axis] > 0) {
      fixed.push_back(wanted[axis]);
    } else if (wanted[axis] != -1) {
      refuse();
    }
  }
  const int64_t available = element_count(source);
  if (available == kUnknown) return shape;
  const int64_t taken = element_count(fixed);
  const auto rest = std::find(wanted.begin(), wanted.end(), -1);
  if (rest == wanted.end() ? available != taken : available % taken != 0) refuse();
  if (rest != wanted.end()) shape[rest - wanted.begin()] = available / taken;
  return shape;
}

Batching reshape_batching(const Node& node) {
  return rows_unless(node.shape.empty() || node.shape[0] % node.batch.rows != 0);
}

Values reshape_gradient(const Value& self, const Value& g) {
  return {reshape(g, self.input(0).shape())};
}

Shape expand_dims_shape(const Values& inputs, const Attributes& attributes) {
  Shape shape = inputs[0].shape();
  const size_t axis = resolve_axis(attributes.integer("axis"), shape.size() + 1);
  shape.insert(shape.begin() + static_cast<int64_t>(axis), 1);
  return shape;
}

Shape squeeze_shape(const Values& inputs, const Attributes& attributes) {
  Shape shape = inputs[0].shape();
  const size_t axis = axis_option(attributes, inputs[0]);
  check(shape[axis] == 1 || shape[axis] == kUnknown, "cannot squeeze axis ", axis, " of ", shape);
  shape.erase(shape.begin() + static_cast<int64_t>(axis));
  return shape;
}

Value lower_to_reshape(const Value& self) { return reshape(self.input(0), self.shape()); }

// Transposing.

Integers permutation_option(const Attributes& attributes, const Value& x) {
  Integers axes = attributes.integers("axes");
  for (int64_t& axis : axes) axis = static_cast<int64_t>(resolve_axis(axis, x.shape().size()));
  const Integers all = all_axes(x);
  check(std::is_permutation(axes.begin(), axes.end(), all.begin(), all.end()), "the axes ", axes,
        " are no permutation of those of ", x.shape());
  return axes;
}

Shape transpose_shape(const Values& inputs, const Attributes& attributes) {
  return permuted(inputs[0].shape(), permutation_option(attributes, inputs[0]));
}

Batching transpose_batching(const Node& node) {
  return rows_unless(permutation_option(node.attributes, node.inputs[0])[0] != 0);
}

Values transpose_gradient(const Value& self, const Value& g) {
  return {transpose(g, inverse_permutation(permutation_of(self)))};
}

// Slicing.

Shape slice_shape(const Values& inputs, const Attributes& attributes) {
  Shape shape = inputs[0].shape();
  const Slice slice(shape, attributes);
  shape[slice.axis] = slice.count;
  return shape;
}

Batching along_axis_batching(const Node& node) {
  return axis_option(node.attributes, node.inputs[0]) == 0 ? Batching::kWhole : rows_of_all(node);
}

Values slice_gradient(const Value& self, const Value& g) {
  return {
      make_op("slice_gradient", {g}, with(self.attributes(), {{"shape", self.input(0).shape()}}))};
}

Values slice_gradient_gradient(const Value& self, const Value& g) {
  Attributes attributes = self.attributes();
  attributes.erase("shape");
  return {make_op(opcode::slice, {g}, std::move(attributes))};
}

std::vector<ResultType> split_types(const Values& inputs, const Attributes& attributes) {
  const size_t axis = axis_option(attributes, inputs[0]);
  std::vector<ResultType> types;
  int64_t total = 0;
  for (const int64_t size : attributes.integers("sizes")) {
    check(size > 0 && size <= INT32_MAX, "a part of a split cannot have the extent ", size);
    types.push_back({inputs[0].shape(), inputs[0].dtype()});
    types.back().shape[axis] = size;
    total += size;
  }
  check(total > 0, "split needs the size of at least one part");
  merge_extents(inputs[0].shape()[axis], total, "the axis to split and the sum of the sizes");
  return types;
}

Value lower_split(const Value& self) {
  Values parts;
  int64_t start = 0;
  for (const int64_t size : self.attributes().integers("sizes")) {
    parts.push_back(slice(self.input(0), self.attributes().integer("axis"), start, start + size));
    start += size;
  }
  return make_tuple(std::move(parts));
}

Values split_gradient(const Value& self, const Value& g) {
  return {concatenate(g.results(), self.attributes().integer("axis"))};
}

Shape extent_shape(const Values& inputs, const Attributes& attributes) {
  axis_option(attributes, inputs[0]);
  return {};
}

Value lower_extent(const Value& self) {
  const Value& x = self.input(0);
  const double extent = count_along(x, {self.attributes().integer("axis")});
  // The sum is never computed. It shows the planner that the number may depend on the batch.
  return broadcast_like(number_in(self.dtype(), static_cast<int64_t>(extent)), sum(x, all_axes(x)));
}

// Padding, joining and repeating.

Shape pad_shape(const Values& inputs, const Attributes& attributes) {
  const Integers before = counts_option(attributes, "before", inputs[0], 0);
  const Integers after = counts_option(attributes, "after", inputs[0], 0);
  attributes.real("value", 0.0);
  Shape shape = inputs[0].shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = scale_extent(shape[axis], 1, before[axis] + after[axis]);
  }
  return shape;
}

Batching same_first_axis_batching(const Node& node) {
  return rows_unless(node.shape[0] != node.inputs[0].shape()[0]);
}

Values pad_gradient(const Value& self, const Value& upstream) {
  const Integers before = self.attributes().integers("before");
  const Shape& inner = self.input(0).shape();
  Value g = upstream;
  for (int axis = 0; axis < g.rank(); ++axis) {
    if (g.shape()[axis] != inner[axis])
      g = slice(g, axis, before[axis], before[axis] + inner[axis]);
  }
  return {g};
}

Shape concatenate_shape(const Values& inputs, const Attributes& attributes) {
  const size_t joined = axis_option(attributes, inputs[0]);
  Shape shape = inputs[0].shape();
  for (size_t i = 1; i < inputs.size(); ++i) {
    const Shape& part = inputs[i].shape();
    bool fits = part.size() == shape.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const bool known = shape[axis] != kUnknown && part[axis] != kUnknown;
      if (axis == joined) {
        shape[axis] = known ? scale_extent(shape[axis], 1, part[axis]) : kUnknown;
      } else {
        fits = !known || shape[axis] == part[axis];
        shape[axis] = larger(shape[axis], part[axis]);
      }
    }
    check(fits, "cannot concatenate ", inputs[0].shape(), " and ", part, " along axis ", joined);
  }
  return shape;
}

Values concatenate_gradient(const Value& self, const Value& g) {
  const size_t axis = axis_option(self.attributes(), self);
  Values gradients;
  int64_t start = 0;
  for (const Value& part : self.inputs()) {
    gradients.push_back(slice(g, static_cast<int64_t>(axis), start, start + part.shape()[axis]));
    start += part.shape()[axis];
  }
  return gradients;
}

Shape repeat_shape(const Values& inputs, const Attributes& attributes) {
  const Integers repeats = counts_option(attributes, "repeats", inputs[0], 1);
  Shape shape = inputs[0].shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = scale_extent(shape[axis], repeats[axis]);
  }
  return shape;
}

Value lower_repeat(const Value& self) {
  const Integers repeats = self.attributes().integers("repeats");
  Shape spaced;
  Shape filled;
  for (size_t axis = 0; axis < repeats.size(); ++axis) {
    spaced.push_back(self.input(0).shape()[axis]);
    filled.push_back(spaced.back());
    if (repeats[axis] == 1) continue;
    spaced.push_back(1);
    filled.push_back(repeats[axis]);
  }
  const Value copies = make_op("broadcast", {reshape(self.input(0), spaced)}, {{"shape", filled}});
  return reshape(copies, self.shape());
}

constexpr Op kOps[] = {
    {.name = "reshape",
     .options = "shape",
     .traits = Trait::kRearranges,
     .typing = common_type,
     .shape = reshape_shape,
     .batching = reshape_batching,
     .gradient = reshape_gradient},
    {.name = "expand_dims",
     .options = "axis",
     .traits = Trait::kRearranges,
     .typing = common_type,
     .shape = expand_dims_shape,
     .batching = reshape_batching,
     .lower = lower_to_reshape},
    {.name = "squeeze",
     .options = "axis",
     .traits = Trait::kRearranges,
     .typing = common_type,
     .shape = squeeze_shape,
     .batching = reshape_batching,
     .lower = lower_to_reshape},
    {.name = "transpose",
     .options = "axes",
     .traits = Trait::kRearranges,
     .typing = common_type,
     .shape = transpose_shape,
     .batching = transpose_batching,
     .gradient = transpose_gradient},
    {.name = "slice",
     .options = "axis start stop step parts",
     .typing = common_type,
     .shape = slice_shape,
     .batching = along_axis_batching,
     .gradient = slice_gradient},
    {.name = "split",
     .options = "sizes axis",
     .typing = common_type,
     .results = split_types,
     .batching = along_axis_batching,
     .gradient = split_gradient,
     .lower = lower_split},
    {.name = "extent",
     .options = "axis",
     .typing = fixed_type<DType::kInt32>,
     .shape = extent_shape,
     .lower = lower_extent},
    {.name = "pad",
     .options = "before after value",
     .typing = common_type,
     .shape = pad_shape,
     .batching = same_first_axis_batching,
     .gradient = pad_gradient},
    {.name = "concatenate",
     .max_inputs = kManyInputs,
     .options = "axis",
     .typing = common_type,
     .shape = concatenate_shape,
     .batching = along_axis_batching,
     .gradient = concatenate_gradient},
    {.name = "repeat",
     .options = "repeats",
     .typing = common_type,
     .shape = repeat_shape,
     .batching = same_first_axis_batching,
     .lower = lower_repeat},
    {.name = "slice_gradient",
     .typing = common_type,
     .shape = given_shape,
     .batching = along_axis_batching,
     .gradient = slice_gradient_gradient,
     .internal = true},
    // A broadcast that is written out in full.
    {.name = "tile",
     .typing = first_type,
     .shape = given_shape,
     .batching = same_first_axis_batching,
     .internal = true},
};

}  // namespace

constinit const Op& opcode::reshape = op_in(kOps, "reshape");
constinit const Op& opcode::transpose = op_in(kOps, "transpose");
constinit const Op& opcode::slice = op_in(kOps, "slice");
constinit const Op& opcode::slice_gradient = op_in(kOps, "slice_gradient");
constinit const Op& opcode::split = op_in(kOps, "split");
constinit const Op& opcode::extent = op_in(kOps, "extent");
constinit const Op& opcode::pad = op_in(kOps, "pad");
constinit const Op& opcode::concatenate = op_in(kOps, "concatenate");
constinit const Op& opcode::tile = op_in(kOps, "tile");

std::span<const Op> layout_ops() { return kOps; }

Integers permutation_of(const Value& transpose) {
  return permutation_option(transpose.attributes(), transpose);
}

Integers permuted(const Integers& values, const Integers& axes) {
  Integers result;
  for (const int64_t axis : axes) result.push_back(values[axis]);
  return result;
}

Slice::Slice(const Shape& shape, const Attributes& attributes)
    : axis(resolve_axis(attributes.integer("axis"), shape.size())),
      step(attributes.integer("step", 1)) {
  check(step != 0 && step > -INT32_MAX && step < INT32_MAX, "a slice cannot step by ", step);
  const int64_t extent = shape[axis];
  if (extent == kUnknown) return;
  const int64_t parts = attributes.integer("parts", extent);
  check(parts > 0 && extent % parts == 0, "axis ", axis, " of ", shape, " has no ", parts,
        " equal parts");
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + extent;
  const auto bound = [&](std::string_view name, int64_t absent) {
    if (!attributes.contains(name)) return absent;
    const int64_t index =
        std::clamp(attributes.integer(name), -parts - 1, parts) * (extent / parts);
    return std::clamp(index < 0 ? index + extent : index, low, high);
  };
  start = bound("start", step > 0 ? low : high);
  const int64_t stop = bound("stop", step > 0 ? high : low);
  count = ceil_div(larger(0, step > 0 ? stop - start : start - stop), std::abs(step));
  check(count > 0, "the slice leaves nothing of axis ", axis, " of ", shape);
}

Integers inverse_permutation(const Integers& axes) {
  Integers inverse(axes.size());
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) inverse[axes[axis]] = axis;
  return inverse;
}

}  // namespace cnnkit

// Max and average pooling in 1 to 3 dimensions.
#include "ops/rules.h"
#include "ops/window.h"

namespace cnnkit {
namespace {

Window pool_window(const Shape& image, const Attributes& attributes) {
  const Integers size = attributes.integers("window");
  const bool has_strides = !attributes.integers("strides", Integers{}).empty();
  const Window window(image, size,
                      has_strides ? attributes : with(attributes, {{"strides", size}}));
  for (const WindowAxis& axis : window.axes) {
    check(axis.pad_before < axis.size && axis.pad_after < axis.size,
          "a pool's padding must be smaller than its window ", size);
  }
  return window;
}

Shape pool_shape(const Values& inputs, const Attributes& attributes) {
  const Shape& image = inputs[0].shape();
  const Window window = pool_window(image, attributes);
  return window.output_shape(image.front(), image.back());
}

Attributes gradient_attributes(const Value& pool) {
  return with(pool.attributes(), {{"shape", pool.input(0).shape()}});
}

Values max_pool_gradient(const Value& self, const Value& g) {
  const Value index = make_op("max_pool_index", self.inputs(), self.attributes());
  return {make_op("max_pool_gradient", {g, index}, gradient_attributes(self))};
}

Values average_pool_gradient(const Value& self, const Value& g) {
  return {make_op("average_pool_gradient", {g}, gradient_attributes(self))};
}

/// The number of each element of a box of these extents, if its axes had these strides.
Value places_in(const Shape& extents, const Integers& strides, const Shape& shape) {
  Integers places = {0};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    Integers finer;
    for (const int64_t place : places) {
      for (int64_t i = 0; i < extents[axis]; ++i) finer.push_back(place + i * strides[axis]);
    }
    places = std::move(finer);
  }
  return constant(to_tensor(ArrayView(places.data(), shape), DType::kInt64));
}

/// Picks from each window of `g` the tap that won in the forward pass.
Values winners_of(const Value& self, const Value& g) {
  const Pooling pooling = pooling_of(self);
  const auto& [depth, height, width] = pooling.window.axes;
  const Value padded = make_op(
      "pad", {ops::reshape(g, {0, depth.image, height.image, width.image, pooling.channels})},
      {{"before", Integers{0, depth.pad_before, height.pad_before, width.pad_before, 0}},
       {"after", Integers{0, depth.pad_after, height.pad_after, width.pad_after, 0}}});
  const int64_t pixel = pooling.channels;
  const int64_t line = width.padded() * pixel;
  const int64_t plane = height.padded() * line;
  const Value taps = places_in({depth.size, height.size, width.size}, {plane, line, pixel},
                               {pooling.window.taps()});
  const Value corners =
      places_in({depth.positions, height.positions, width.positions, pixel},
                {plane * depth.stride, line * height.stride, pixel * width.stride, 1},
                {pooling.window.positions() * pixel});
  const Value places = corners + ops::gather(taps, ops::reshape(self.input(1), {0, -1}));
  const Value picked = ops::gather(ops::reshape(padded, {0, -1}), places, 1, 1);
  return {ops::reshape(picked, self.input(0).shape())};
}

Values averages_of(const Value& self, const Value& g) {
  Attributes attributes = self.attributes();
  attributes.erase("shape");
  return {make_op("average_pool", {g}, std::move(attributes))};
}

constexpr std::string_view kOptions = "window strides padding pads";

constexpr Op kOps[] = {
    {.name = "max_pool",
     .options = kOptions,
     .shape = pool_shape,
     .batching = rows_of_all,
     .gradient = max_pool_gradient},
    {.name = "average_pool",
     .options = kOptions,
     .shape = pool_shape,
     .batching = rows_of_all,
     .gradient = average_pool_gradient},
    // The first tap of each window that holds its maximum. With it, the input need not be kept.
    {.name = "max_pool_index",
     .shape = pool_shape,
     .batching = rows_of_all,
     .gradient = no_gradient,
     .internal = true},
    // (upstream, index)
    {.name = "max_pool_gradient",
     .shape = given_shape,
     .batching = rows_of_all,
     .gradient = winners_of,
     .internal = true},
    {.name = "average_pool_gradient",
     .shape = given_shape,
     .batching = rows_of_all,
     .gradient = averages_of,
     .internal = true},
};

}  // namespace

constinit const Op& opcode::max_pool = op_in(kOps, "max_pool");
constinit const Op& opcode::max_pool_index = op_in(kOps, "max_pool_index");
constinit const Op& opcode::max_pool_gradient = op_in(kOps, "max_pool_gradient");
constinit const Op& opcode::average_pool = op_in(kOps, "average_pool");
constinit const Op& opcode::average_pool_gradient = op_in(kOps, "average_pool_gradient");

std::span<const Op> pool_ops() { return kOps; }

Pooling pooling_of(const Value& value) {
  const Shape image = value.attributes().integers("shape", value.input(0).shape());
  return {pool_window(image, value.attributes()), image.front(), image.back()};
}

}  // namespace cnnkit

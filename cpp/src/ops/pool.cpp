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
    {.name = "max_pool_index", .shape = pool_shape, .batching = rows_of_all, .internal = true},
    // (upstream, index)
    {.name = "max_pool_gradient", .shape = given_shape, .batching = rows_of_all, .internal = true},
    {.name = "average_pool_gradient",
     .shape = given_shape,
     .batching = rows_of_all,
     .internal = true},
};

}  // namespace

std::span<const Op> pool_ops() { return kOps; }

Pooling pooling_of(const Value& value) {
  const Shape image = value.attributes().integers("shape", value.input(0).shape());
  return {pool_window(image, value.attributes()), image.front(), image.back()};
}

}  // namespace cnnkit

// Matrix products.
#include <algorithm>

#include "ops/rules.h"

namespace cnnkit {
namespace {

Shape dense_shape(const Values& inputs, const Attributes& /*attributes*/) {
  Shape shape = inputs[0].shape();
  const Shape& kernel = inputs[1].shape();
  check(!shape.empty() && kernel.size() == 2, "a dense product takes (..., in) and (in, out), ",
        "but got ", shape, " and ", kernel);
  merge_extents(shape.back(), kernel[0], "the input's last axis and the kernel's rows");
  shape.back() = kernel[1];
  return shape;
}

Batching dense_batching(const Node& node) {
  return node.shape.size() > 1 ? rows_of_first(node) : Batching::kWhole;
}

Batching kernel_gradient_batching(const Node& node) {
  return node.inputs[0].rank() > 1 ? summed_over_all(node) : Batching::kWhole;
}

Values dense_gradient(const Value& self, const Value& g) {
  const Value& x = self.input(0);
  const Value& kernel = self.input(1);
  const Attributes& options = self.attributes();
  return {make_op("dense_input_gradient", {g, kernel}, with(options, {{"shape", x.shape()}})),
          make_op("dense_kernel_gradient", {x, g}, with(options, {{"shape", kernel.shape()}}))};
}

Shape batch_matmul_shape(const Values& inputs, const Attributes& /*attributes*/) {
  Shape shape = inputs[0].shape();
  const Shape& other = inputs[1].shape();
  check(shape.size() >= 2 && shape.size() == other.size(),
        "batch_matmul takes (..., m, k) and (..., k, n), but got ", shape, " and ", other);
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    shape[axis] = merge_extents(shape[axis], other[axis], "the leading axes of a product");
  }
  merge_extents(shape.back(), other[other.size() - 2], "the inner axes of a product");
  shape.back() = other.back();
  return shape;
}

Batching batch_matmul_batching(const Node& node) {
  return node.shape.size() > 2 ? rows_of_all(node) : Batching::kWhole;
}

Values batch_matmul_gradient(const Value& self, const Value& g) {
  Integers swapped = ops::all_axes(self);
  std::iter_swap(swapped.end() - 1, swapped.end() - 2);
  return {make_op("batch_matmul", {g, ops::transpose(self.input(1), swapped)}),
          make_op("batch_matmul", {ops::transpose(self.input(0), swapped), g})};
}

constexpr Op kOps[] = {
    {.name = "dense",
     .min_inputs = 2,
     .options = "bfloat16",
     .shape = dense_shape,
     .batching = dense_batching,
     .gradient = dense_gradient},
    {.name = "batch_matmul",
     .min_inputs = 2,
     .shape = batch_matmul_shape,
     .batching = batch_matmul_batching,
     .gradient = batch_matmul_gradient},
    // (upstream, kernel)
    {.name = "dense_input_gradient",
     .shape = given_shape,
     .batching = dense_batching,
     .internal = true},
    // (x, upstream)
    {.name = "dense_kernel_gradient",
     .shape = given_shape,
     .batching = kernel_gradient_batching,
     .internal = true},
};

}  // namespace

std::span<const Op> matmul_ops() { return kOps; }

}  // namespace cnnkit

// Matrix products.
#include "ops/matmul.h"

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

/// Another of the three dense ops, which rounds as `self` does.
Value related(const Op& op, const Value& self, Values inputs, const Value& like) {
  Attributes options = self.attributes();
  options.erase("shape");
  if (&op != &opcode::dense) options.emplace("shape", like.shape());
  return make_op(op, std::move(inputs), std::move(options));
}

Values dense_gradient(const Value& self, const Value& g) {
  const Value &x = self.input(0), &kernel = self.input(1);
  return {related(opcode::dense_input_gradient, self, {g, kernel}, x),
          related(opcode::dense_kernel_gradient, self, {x, g}, kernel)};
}

Values input_gradient_gradient(const Value& self, const Value& g) {
  const Value &upstream = self.input(0), &kernel = self.input(1);
  return {related(opcode::dense, self, {g, kernel}, upstream),
          related(opcode::dense_kernel_gradient, self, {g, upstream}, kernel)};
}

Values kernel_gradient_gradient(const Value& self, const Value& g) {
  const Value &x = self.input(0), &upstream = self.input(1);
  return {related(opcode::dense_input_gradient, self, {upstream, g}, x),
          related(opcode::dense, self, {x, g}, upstream)};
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
     .traits = Trait::kDense,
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
     .traits = Trait::kDense,
     .shape = given_shape,
     .batching = dense_batching,
     .gradient = input_gradient_gradient,
     .internal = true},
    // (x, upstream)
    {.name = "dense_kernel_gradient",
     .traits = Trait::kDense | Trait::kAccumulates,
     .shape = given_shape,
     .batching = kernel_gradient_batching,
     .gradient = kernel_gradient_gradient,
     .internal = true},
};

}  // namespace

constinit const Op& opcode::dense = op_in(kOps, "dense");
constinit const Op& opcode::dense_input_gradient = op_in(kOps, "dense_input_gradient");
constinit const Op& opcode::dense_kernel_gradient = op_in(kOps, "dense_kernel_gradient");
constinit const Op& opcode::batch_matmul = op_in(kOps, "batch_matmul");

std::span<const Op> matmul_ops() { return kOps; }

}  // namespace cnnkit

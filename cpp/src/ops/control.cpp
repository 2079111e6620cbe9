// Ops that direct the planner. Only `output` and `all_reduce` reach a back end.
#include "ops/rules.h"

namespace cnnkit {
namespace {

Shape gradient_shape(const Values& inputs, const Attributes& /*attributes*/) {
  return inputs[1].shape();
}

Shape either_shape(const Values& inputs, const Attributes& /*attributes*/) {
  Shape shape = inputs[0].shape();
  const Shape& other = inputs[1].shape();
  check(shape.size() == other.size(), "if_training's sides have the shapes ", shape, " and ",
        other);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != other[axis]) shape[axis] = kUnknown;
  }
  return shape;
}

Shape update_shape(const Values& inputs, const Attributes& /*attributes*/) {
  check(inputs[1].variable() != nullptr, "only a variable can be updated");
  check(inputs[1].shape() == inputs[2].shape(), "a variable of shape ", inputs[1].shape(),
        " cannot take a value of shape ", inputs[2].shape());
  return inputs[0].shape();
}

constexpr Op kOps[] = {
    {.name = "stop_gradient",
     .shape = same_shape,
     .batching = rows_of_first,
     .gradient = no_gradient,
     .lower = [](const Value& self) { return self.input(0); }},
    {.name = "gradient", .min_inputs = 2, .shape = gradient_shape},
    {.name = "if_training", .min_inputs = 2, .shape = either_shape},
    {.name = "with_update", .min_inputs = 3, .shape = update_shape},
    // Writes its input to the result numbered `index`.
    {.name = "output", .shape = same_shape, .batching = rows_of_first, .internal = true},
    {.name = "all_reduce", .shape = same_shape, .internal = true},
};

}  // namespace

std::span<const Op> control_ops() { return kOps; }

}  // namespace cnnkit

// Ops that direct the planner. Only `output` and `all_reduce` reach a back end.
#include "ops/control.h"

#include "graph/typing.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

std::vector<ResultType> gradient_types(const Values& inputs, const Attributes& /*attributes*/) {
  std::vector<ResultType> types;
  for (const Value& source : std::span(inputs).subspan(1)) {
    // A mean of the gradient must know its rows before the backward pass is made.
    const Batching batching = has_rows(source) ? Batching::kRows : Batching::kWhole;
    types.push_back({source.shape(), source.dtype(), batching, source.node()->batch});
  }
  return types;
}

DType update_type(Values& inputs, const Attributes& /*attributes*/) {
  inputs[2] = ops::cast(inputs[2], inputs[1].dtype());
  return inputs[0].dtype();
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

constexpr Op passing_on(std::string_view name, decltype(Op::gradient) gradient) {
  return {.name = name,
          .typing = first_type,
          .shape = same_shape,
          .batching = rows_of_first,
          .gradient = gradient,
          .lower = [](const Value& self) { return self.input(0); }};
}

constexpr Op kOps[] = {
    passing_on("stop_gradient", no_gradient),
    // No pass looks through it, so a gradient can be taken with respect to it.
    passing_on("identity", [](const Value&, const Value& g) { return Values{g}; }),
    {.name = "gradients",
     .min_inputs = 2,
     .max_inputs = kManyInputs,
     .typing = fixed_type<DType::kFloat32>,
     .results = gradient_types},
    {.name = "gradient",
     .min_inputs = 2,
     .typing = fixed_type<DType::kFloat32>,
     .define = [](const Values& in,
                  const Attributes&) { return result_of(make_op(opcode::gradients, in), 0); }},
    // The gradient of its input, to which there is no path. An optimizer leaves such a weight be.
    {.name = "unconnected",
     .typing = first_type,
     .shape = same_shape,
     .batching = rows_of_first,
     .gradient = no_gradient,
     .lower = [](const Value& self) { return filled_like(self.input(0), 0); },
     .internal = true},
    {.name = "if_training", .min_inputs = 2, .typing = common_type, .shape = either_shape},
    {.name = "with_update", .min_inputs = 3, .typing = update_type, .shape = update_shape},
    // Writes its input to the result numbered `index`.
    {.name = "output",
     .traits = Trait::kEachStep,
     .typing = first_type,
     .shape = same_shape,
     .batching = rows_of_first,
     .internal = true},
    {.name = "all_reduce", .shape = same_shape, .internal = true},
};

}  // namespace

constinit const Op& opcode::gradients = op_in(kOps, "gradients");
constinit const Op& opcode::identity = op_in(kOps, "identity");
constinit const Op& opcode::unconnected = op_in(kOps, "unconnected");
constinit const Op& opcode::if_training = op_in(kOps, "if_training");
constinit const Op& opcode::with_update = op_in(kOps, "with_update");
constinit const Op& opcode::output = op_in(kOps, "output");
constinit const Op& opcode::all_reduce = op_in(kOps, "all_reduce");

std::span<const Op> control_ops() { return kOps; }

}  // namespace cnnkit

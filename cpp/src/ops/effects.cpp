#include "ops/effects.h"

#include <unordered_set>

#include "graph/typing.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

std::vector<ResultType> like_first(const Values& inputs, int64_t count) {
  std::vector<ResultType> types;
  for (const Value& value : std::span(inputs).first(count)) types.push_back({value.shape()});
  return types;
}

std::vector<ResultType> applied_types(const Values& inputs, const Attributes& /*attributes*/) {
  const int64_t count = std::ssize(inputs) / 2;
  for (int64_t i = 0; i < count; ++i) {
    const Shape& weight = inputs[i].shape();
    const Shape& gradient = inputs[count + i].shape();
    check(same_extents(weight, gradient), "a variable of shape ", weight,
          " cannot take a gradient of shape ", gradient);
  }
  return like_first(inputs, count);
}

std::vector<ResultType> updated_types(const Values& inputs, const Attributes& attributes) {
  return like_first(inputs, UpdateOperands(attributes).gradient(0));
}

constexpr Op effect(std::string_view name) {
  return {.name = name,
          .traits = Trait::kEachStep | Trait::kEffect,
          .typing = fixed_type<DType::kFloat32>,
          .shape = [](const Values&, const Attributes&) { return Shape{}; },
          .internal = true};
}

constexpr Op kOps[] = {
    {.name = "apply_gradients",
     .results = applied_types,
     .gradient = no_gradient,
     .internal = true},
    {.name = "measure",
     .traits = Trait::kEachStep,
     .typing = fixed_type<DType::kFloat64>,
     .shape = given_shape,
     .internal = true},
    {.name = "update",
     .traits = Trait::kEachStep,
     .typing = fixed_type<DType::kFloat32>,
     .results = updated_types,
     .internal = true},
    effect("update_in_place"),
    effect("assign"),
    effect("add_to_totals"),
};

}  // namespace

constinit const Op& opcode::apply_gradients = op_in(kOps, "apply_gradients");
constinit const Op& opcode::measure = op_in(kOps, "measure");
constinit const Op& opcode::update = op_in(kOps, "update");
constinit const Op& opcode::update_in_place = op_in(kOps, "update_in_place");
constinit const Op& opcode::assign = op_in(kOps, "assign");
constinit const Op& opcode::add_to_totals = op_in(kOps, "add_to_totals");

Value apply_gradients(std::shared_ptr<Optimizer> optimizer, std::vector<Variable> variables,
                      const Values& values, const Values& gradients) {
  check(optimizer != nullptr && !variables.empty(), "an update needs an optimizer and a variable");
  check(values.size() == variables.size() && gradients.size() == variables.size(), "an update of ",
        variables.size(), " variables got ", values.size(), " values and ", gradients.size(),
        " gradients");
  std::unordered_set<const void*> seen;
  for (size_t i = 0; i < variables.size(); ++i) {
    const Variable& variable = variables[i];
    check(variable.dtype() == DType::kFloat32, "an optimizer changes float32 variables, but '",
          variable.name(), "' holds ", name_of(variable.dtype()));
    check(seen.insert(variable.id()).second, "the variable '", variable.name(),
          "' is listed twice in one update. Add its gradients up");
    check(values[i].shape() == variable.shape(), "the variable '", variable.name(),
          "' has the shape ", variable.shape(), ", not ", values[i].shape());
  }
  Values inputs = values;
  inputs.insert(inputs.end(), gradients.begin(), gradients.end());
  check_single_results(inputs, "an update");
  return make_op(opcode::apply_gradients, std::move(inputs), {},
                 Parameters::of(UpdateTarget{std::move(optimizer), std::move(variables)}));
}

}  // namespace cnnkit

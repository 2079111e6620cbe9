#include "train/shorthand.h"

#include "base/check.h"
#include "graph/rewrite.h"
#include "ops/control.h"

namespace cnnkit {

Computation spelt_out(Computation step) {
  if (!step.optimizer) return step;
  check(static_cast<bool>(step.loss), "an optimizer needs a loss");
  step.finite.insert(step.finite.begin(), step.loss);

  std::unordered_map<const void*, size_t> places;
  std::vector<Variable> variables;
  Values weights;
  for (const Variable& variable : step.variables) {
    if (variable.dtype() != DType::kFloat32) continue;
    if (!places.try_emplace(variable.id(), variables.size()).second) continue;
    variables.push_back(variable);
    weights.push_back(read(variable));
  }
  Values updated;
  if (!variables.empty()) {
    Values operands = weights;
    operands.insert(operands.begin(), step.loss);
    const Values found = make_op(opcode::gradients, std::move(operands)).results();
    step.updates.push_back(apply_gradients(step.optimizer, std::move(variables), weights, found));
    updated = step.updates.back().results();
  }

  const auto after_update = [&](const Value& old, Values inputs) {
    const auto place = places.find(identity_of(old));
    return place != places.end() ? updated[place->second] : with_inputs(old, std::move(inputs));
  };
  for (const auto& [variable, value] : step.constraints) {
    check(value.shape() == variable.shape(), "the constraint on '", variable.name(),
          "' gives the shape ", value.shape(), ", not ", variable.shape());
    step.finite.push_back(map_graph({value}, after_update)[0]);
    step.assignments.push_back({variable, step.finite.back()});
  }
  return step;
}

}  // namespace cnnkit

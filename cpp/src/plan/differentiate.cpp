// Reverse-mode differentiation: builds the backward graph from the ops' gradient rules.
#include <unordered_map>
#include <unordered_set>

#include "base/check.h"
#include "cnnkit/ops.h"
#include "plan/passes.h"

namespace cnnkit {

Values differentiate(const Value& y, const Values& targets) {
  const Values order = topological_order({y});
  // Nothing flows into the input or into frozen layers, since no target lies beneath them.
  std::unordered_set<Value> leads_to_target(targets.begin(), targets.end());
  std::unordered_set<Value> passes_gradient_on;
  for (const Value& value : order) {
    for (const Value& operand : value.inputs()) {
      if (!leads_to_target.contains(operand)) continue;
      leads_to_target.insert(value);
      passes_gradient_on.insert(value);
    }
  }

  std::unordered_map<Value, Value> gradients = {{y, ops::broadcast_like(1.0, y)}};
  for (size_t position = order.size(); position-- > 0;) {
    const Value& value = order[position];
    const auto upstream = gradients.find(value);
    if (upstream == gradients.end() || !passes_gradient_on.contains(value)) continue;
    const auto rule = value.node()->op->gradient;
    check(rule != nullptr, "gradients of gradients are not supported");
    const Values parts = rule(value, upstream->second);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i] || !leads_to_target.contains(value.input(i))) continue;
      Value& sum = gradients[value.input(i)];
      sum = sum ? sum + parts[i] : parts[i];
    }
  }

  Values result;
  for (const Value& target : targets) result.push_back(gradients[target]);
  return result;
}

}  // namespace cnnkit

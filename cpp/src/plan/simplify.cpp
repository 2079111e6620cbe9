#include <algorithm>
#include <cmath>

#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/layout.h"
#include "ops/rules.h"
#include "plan/passes.h"

namespace cnnkit {
namespace {

bool is_broadcast(const Value& value) { return value.is(opcode::broadcast); }

bool can_stand_for(const Value& candidate, const Value& value) {
  return candidate.shape() == value.shape() && candidate.dtype() == value.dtype() &&
         has_rows(candidate) == has_rows(value);
}

Value spread_like(const Value& x, const Value& like) {
  return can_stand_for(x, like) ? x : ops::broadcast_like(x, outline_of(like));
}

Value simplify_reshape(const Value& value) {
  const Value& x = value.input(0);
  if (can_stand_for(x, value)) return x;
  if (x.is(opcode::reshape) && has_rows(x) == has_rows(x.input(0))) {
    return ops::reshape(x.input(0), value.shape());
  }
  if (const std::optional<float> number = scalar_of(x))
    return constant(Tensor(value.shape(), *number));
  if (is_broadcast(x) && size_of(x.input(0)) == 1 && !has_rows(x.input(0))) {
    return spread_like(ops::reshape(x.input(0), {}), value);
  }
  return value;
}

Value fold_constants(const Value& value, Function function) {
  const Value& a = value.input(0);
  const std::optional<float> first = scalar_of(a);
  if (value.is(opcode::cast)) return ops::cast(a, value.dtype());
  if (function == Function::kNegative) {
    if (first) return constant(Tensor(value.shape(), -*first));
    return a.is(opcode::negative) ? a.input(0) : value;
  }
  using enum Function;
  if (function == kWhere && first) {
    const Value& chosen = value.input(*first != 0 ? 1 : 2);
    return can_stand_for(chosen, value) ? chosen : value;
  }
  if (function == kWeigh) {
    const bool is_plain =
        first.value_or(0) != 0 || std::isfinite(scalar_of(value.input(1)).value_or(NAN));
    return is_plain ? fold_constants(a * value.input(1), kMultiply) : value;
  }
  const bool adds = function == kAdd || function == kSubtract;
  if (!adds && function != kMultiply && function != kDivide && function != kPower) return value;
  const Value& b = value.input(1);
  const std::optional<float> second = scalar_of(b);
  if (first && second && function != kPower) {
    const float sum = function == kAdd ? *first + *second : *first - *second;
    const float product = function == kMultiply ? *first * *second : *first / *second;
    return constant(Tensor(value.shape(), adds ? sum : product));
  }
  const float neutral = adds ? 0.0F : 1.0F;
  const bool commutes = function == kAdd || function == kMultiply;
  if (commutes && first == neutral && can_stand_for(b, value)) return b;
  if (second == neutral && can_stand_for(a, value)) return a;
  // Through a logarithm, 5 to the power 2 would not be 25.
  if (function == kPower && second == 2.0F && can_stand_for(a, value)) return ops::square(a);
  return value;
}

/// Behind ReLU, the output is already zero wherever dropout was, so no bits are drawn again.
Value reuse_dropout_mask(const Value& dropout) {
  const Value& gated = dropout.input(0);
  if (!gated.is(opcode::relu_gradient) || !gated.input(1).is(opcode::relu)) return dropout;
  const Value& forward = gated.input(1).input(0);
  if (!forward.is(opcode::dropout) || forward.attributes() != dropout.attributes()) return dropout;
  return gated * (1.0F / (1.0F - static_cast<float>(dropout.attributes().real("rate"))));
}

Value simplify_value(const Value& value, const Uses& /*uses*/) {
  if (value.is(opcode::reshape)) return simplify_reshape(value);
  const std::optional<Function> function = function_of(value);
  if (!function || function == Function::kRandomUniform) return value;
  if (function == Function::kDropout) return reuse_dropout_mask(value);

  // Elementwise ops broadcast by themselves, so an explicit broadcast moves to the result.
  Values operands = value.inputs();
  for (Value& operand : operands) {
    if (is_broadcast(operand) && has_rows(operand) == has_rows(value)) {
      operand = Value(operand.input(0));
    }
  }
  if (is_broadcast(value)) return spread_like(operands[0], value);
  return spread_like(fold_constants(with_inputs(value, std::move(operands)), *function), value);
}

}  // namespace

Values simplify(const Values& roots) { return rewrite(roots, simplify_value); }

}  // namespace cnnkit

// Activations and random draws that are written in other ops.
#include <numbers>

#include "base/random.h"
#include "graph/typing.h"
#include "ops/logits.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

using namespace ops;

Value elu(const Value& x, double alpha) {
  const Value unit = make_op("unit_elu", {x});
  return alpha == 1 ? unit : make_op("leaky_relu", {unit, alpha});
}

Value define_elu(const Values& in, const Attributes& options) {
  return elu(in[0], options.real("alpha", 1.0));
}

Value define_selu(const Values& in, const Attributes& /*options*/) {
  return 1.0507009873554805 * elu(in[0], 1.6732632423543772);
}

Value define_softsign(const Values& in, const Attributes& /*options*/) {
  return in[0] / (abs(in[0]) + 1.0);
}

Value define_hard_sigmoid(const Values& in, const Attributes& /*options*/) {
  return make_op("relu6", {in[0] + 3.0}) / 6.0;
}

Value define_gelu_tanh(const Values& in, const Attributes& /*options*/) {
  const Value& x = in[0];
  constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1.0 + tanh(kRootTwoOverPi * (x + 0.044715 * x * square(x))));
}

/// The Box-Muller transform.
Value define_random_normal(const Values& in, const Attributes& options) {
  const auto second_seed = static_cast<int64_t>(random_key(options.integer("seed"), 1) >> 32U);
  const Value radius = sqrt(-2.0 * log(1.0 - make_op("random_uniform", in, options)));
  const Value turn = make_op("random_uniform", in, {{"seed", second_seed}});
  return radius * make_op("cos", {2 * std::numbers::pi * turn});
}

Shape softmax_shape(const Values& inputs, const Attributes& /*attributes*/) {
  check(inputs[0].rank() > 0, "softmax needs an axis, but got a scalar");
  return inputs[0].shape();
}

Batching softmax_batching(const Node& node) {
  return node.shape.size() > 1 ? Batching::kRows : Batching::kWhole;
}

Value shifted_logits(const Value& self) { return self.input(0) - max(self.input(0), {-1}, true); }

Value lower_softmax(const Value& self) {
  const Value weights = exp(shifted_logits(self));
  return weights / sum(weights, {-1}, true);
}

Value lower_log_softmax(const Value& self) {
  const Value shifted = shifted_logits(self);
  return shifted - log(sum(exp(shifted), {-1}, true));
}

Values softmax_gradient(const Value& y, const Value& g) {
  return {weigh(g - sum(weigh(g, y), {-1}, true), y)};
}

Values log_softmax_gradient(const Value& y, const Value& g) {
  return {g - weigh(sum(g, {-1}, true), softmax(y.input(0)))};
}

constexpr Op kOps[] = {
    {.name = "elu", .options = "alpha", .define = define_elu},
    {.name = "selu", .define = define_selu},
    {.name = "softsign", .define = define_softsign},
    {.name = "hard_sigmoid", .define = define_hard_sigmoid},
    {.name = "gelu_tanh", .define = define_gelu_tanh},
    {.name = "random_normal",
     .options = "seed",
     .typing = fixed_type<DType::kFloat32>,
     .define = define_random_normal},
    {.name = "softmax",
     .shape = softmax_shape,
     .batching = softmax_batching,
     .gradient = softmax_gradient,
     .lower = lower_softmax},
    {.name = "log_softmax",
     .shape = softmax_shape,
     .batching = softmax_batching,
     .gradient = log_softmax_gradient,
     .lower = lower_log_softmax},
};

}  // namespace

constinit const Op& opcode::softmax = op_in(kOps, "softmax");
constinit const Op& opcode::log_softmax = op_in(kOps, "log_softmax");

std::span<const Op> activation_ops() { return kOps; }

}  // namespace cnnkit

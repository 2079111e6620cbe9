// Ops that work on each element alone, with NumPy's broadcasting.
#include "ops/elementwise.h"

#include <array>
#include <cmath>
#include <numbers>

#include "graph/typing.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

using namespace ops;

Shape broadcast_all(const Values& inputs, const Attributes& /*attributes*/) {
  Shape shape = inputs[0].shape();
  for (size_t i = 1; i < inputs.size(); ++i) shape = broadcast_shapes(shape, inputs[i].shape());
  return shape;
}

Shape dropout_shape(const Values& inputs, const Attributes& attributes) {
  const auto rate = static_cast<float>(attributes.real("rate"));
  check(rate >= 0 && rate < 1, "rate must be at least 0 and under 1, but got ", rate);
  attributes.integer("seed");
  return inputs[0].shape();
}

Shape broadcast_shape(const Values& inputs, const Attributes& attributes) {
  const Shape& like = inputs.back().shape();
  Shape shape = attributes.integers("shape", like);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != kUnknown) continue;
    check(axis < like.size(), "the shape ", shape, " takes an axis that ", like, " lacks");
    shape[axis] = like[axis];
  }
  const Shape merged = broadcast_shapes(shape, inputs[0].shape());
  check(merged.size() == shape.size(), "cannot broadcast ", inputs[0].shape(), " to ", shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (merged[axis] != kUnknown) merge_extents(shape[axis], merged[axis], "broadcast extents");
  }
  return shape;
}

bool keeps_rows(const Value& operand, const Shape& result) {
  const bool reaches_first_axis = !result.empty() && operand.shape().size() == result.size();
  if (has_rows(operand)) return reaches_first_axis && operand.shape()[0] == result[0];
  return !reaches_first_axis || operand.shape()[0] == 1;
}

Batching elementwise_batching(const Node& node) {
  for (const Value& operand : node.inputs) {
    if (!keeps_rows(operand, node.shape)) return Batching::kWhole;
  }
  return Batching::kRows;
}

Batching broadcast_batching(const Node& node) {
  const Value& like = node.inputs.back();
  const bool spans_batch =
      has_rows(node.inputs[0]) || (!node.shape.empty() && node.shape[0] == like.shape()[0]);
  return spans_batch && keeps_rows(node.inputs[0], node.shape) ? Batching::kRows : Batching::kWhole;
}

Value finite_part(const Value& x) { return where(less(abs(x), HUGE_VAL), x, 0.0); }

/// The gradient for each operand, in the result's shape. It is 0 wherever `g` is, whatever the
/// slope there, so that an infinity or NaN which the loss leaves out spoils no gradient.
Values derivatives(Function function, const Value& y, const Value& g) {
  const Value& a = y.input(0);
  const Value& b = y.inputs().size() > 1 ? y.input(1) : a;
  const auto routed = [&g](const Value& to_first) {
    return Values{where(to_first, g, 0.0), where(to_first, 0.0, g)};
  };
  const auto over = [](const Value& dividend, const Value& divisor) {
    const bool is_plain = std::isnormal(scalar_of(divisor).value_or(0));
    return make_op(is_plain ? "divide" : "quotient", {dividend, divisor});
  };
  // For a function that is `a` times a slope at `b`.
  const auto with_curvature = [&](const Value& curvature) {
    return Values{make_op(op_of(y), {g, b}), weigh(g, weigh(a, curvature))};
  };
  using enum Function;
  // clang-format off
  switch (function) {
    case kCopy: return {cast(g, DType::kFloat32)};
    case kNegative: return {-g};
    case kAbs: return {weigh(g, make_op("sign", {a}))};
    case kExp: return {weigh(g, y)};
    case kExpm1: return {weigh(g, y + 1.0)};
    case kLog: return {over(g, a)};
    case kLog1p: return {over(g, a + 1.0)};
    case kSqrt: return {over(g * 0.5, y)};
    case kRsqrt: return {weigh(weigh(g * -0.5, y), square(y))};
    case kSquare: return {weigh(g * 2.0, a)};
    case kSin: return {weigh(g, make_op("cos", {a}))};
    case kCos: return {weigh(-g, make_op("sin", {a}))};
    case kErf: return {weigh(g * (2 * std::numbers::inv_sqrtpi), exp(-square(a)))};
    case kRelu: return {make_op("relu_gradient", {g, y})};
    case kRelu6: return {make_op("relu6_gradient", {g, y})};
    case kTanh: return {make_op("tanh_gradient", {g, y})};
    case kSigmoid: return {make_op("sigmoid_gradient", {g, y})};
    case kSoftplus: return {weigh(g, sigmoid(a))};
    case kUnitElu: return {make_op("unit_elu_gradient", {g, y})};
    case kSilu: return {make_op("silu_gradient", {g, a})};
    case kGelu: return {make_op("gelu_gradient", {g, a})};
    case kAdd: return {g, g};
    case kSubtract: return {g, -g};
    case kMultiply: return {weigh(g, b), weigh(g, a)};
    case kWeigh: return {weigh(g, finite_part(b)), weigh(g, a)};
    case kLogisticLoss: return {weigh(-g, finite_part(b)), weigh(g, sigmoid(b) - a)};
    case kMod: return {g, weigh(-g, make_op("floor_divide", {a, b}))};
    case kDivide: case kQuotient: return {over(g, b), over(weigh(-g, y), b)};
    case kPower:
      return {weigh(weigh(g, b), power(a, b - 1.0)),
              weigh(weigh(g, y), log(where(less(0.0, a), a, 1.0)))};
    case kMaximum: return routed(less_equal(b, a));
    case kMinimum: return routed(less_equal(a, b));
    case kLeakyRelu: {
      // Unless the slope is negative, the output has the sign, and the next layer keeps it anyway.
      const Value& sign = scalar_of(b).value_or(-1) >= 0 ? y : a;
      return {make_op("leaky_relu_gradient", {g, sign, b}), weigh(g, minimum(a, 0.0))};
    }
    case kLeakyReluGradient:
      return {make_op(op_of(y), {g, b, y.input(2)}), Value(), where(less(0.0, b), 0.0, weigh(g, a))};
    case kWhere: return {Value(), where(a, g, 0.0), where(a, 0.0, g)};
    case kClip: return {where(equal(a, y), g, 0.0)};
    case kDropout: return {make_op("dropout", {g}, y.attributes())};
    case kReluGradient: case kRelu6Gradient: return {make_op(op_of(y), {g, b})};
    case kTanhGradient: return with_curvature(-2.0 * b);
    case kSigmoidGradient: return with_curvature(1.0 - 2.0 * b);
    case kUnitEluGradient: return with_curvature(where(less(0.0, b), 0.0, 1.0));
    case kSiluGradient: {
      const Value gate = sigmoid(b);
      return with_curvature(gate * (1.0 - gate) * (2.0 + b * (1.0 - 2.0 * gate)));
    }
    case kGeluGradient: {
      constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
      return with_curvature(kNormalPeak * exp(-0.5 * square(b)) * (2.0 - square(b)));
    }
    case kMultiplyAdd: return {weigh(g, b), weigh(g, a), g};
    case kScaleDifference:
      return {weigh(g, y.input(2)), weigh(-g, y.input(2)), make_op(op_of(y), {a, b, g})};
    case kSign: case kFloor: case kCeil: case kRound: case kFloorDivide: case kRandomUniform:
    case kEqual: case kNotEqual: case kLess: case kLessEqual: break;
  }
  return {};
  // clang-format on
}

Values to_operand_shapes(const Value& self, Values gradients) {
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    gradients[i] = sum_to_shape(gradients[i], self.input(i).shape());
    // With a batch of one, a weight of shape (1, ...) seems not to have been broadcast.
    if (has_rows(self) && has_rows(gradients[i]) && !has_rows(self.input(i))) {
      gradients[i] = sum(gradients[i], {0}, true);
    }
  }
  return gradients;
}

Values elementwise_gradient(const Value& self, const Value& upstream) {
  const Function function = function_of(self).value_or(Function::kCopy);
  return to_operand_shapes(self, derivatives(function, self, upstream));
}

/// Halves the angle, which brings its tangent under 0.42, where a short series is exact.
Value lower_atan2(const Value& self) {
  const Value& y = self.input(0);
  const Value& x = self.input(1);
  const Value low = minimum(abs(y), abs(x));
  const Value high = maximum(abs(y), abs(x));
  const Value tangent = where(equal(low, high), less(0.0, low), low / high);
  const Value half = tangent / (1.0 + sqrt(1.0 + square(tangent)));
  Value series = 0.0;
  for (int power = 15; power > 0; power -= 2) series = 2.0 / power - square(half) * series;
  // The reciprocal shows the sign of a zero.
  const auto is_negative = [](const Value& number) { return less(number + 1.0 / number, 0.0); };
  Value angle = half * series;
  angle = where(less(abs(x), abs(y)), std::numbers::pi / 2 - angle, angle);
  angle = where(is_negative(x), std::numbers::pi - angle, angle);
  return where(is_negative(y), -angle, angle);
}

Values atan2_gradient(const Value& self, const Value& g) {
  const Value share = make_op("quotient", {g, square(self.input(0)) + square(self.input(1))});
  return to_operand_shapes(self, {weigh(share, self.input(1)), weigh(-share, self.input(0))});
}

DType comparison_type(Values& inputs, const Attributes& attributes) {
  // Two bools need no cast: they are 0 or 1 in any form.
  if (promoted_type(inputs) != DType::kBool) arithmetic_type(inputs, attributes);
  return DType::kBool;
}

/// The condition is bool or float32.
DType selection_type(Values& inputs, const Attributes& /*attributes*/) {
  if (inputs[0].dtype() != DType::kFloat32) inputs[0] = cast(inputs[0], DType::kBool);
  const DType dtype = promoted_type(std::span(inputs).subspan(1));
  cast_all(std::span(inputs).subspan(1), is_floating(dtype) ? DType::kFloat32 : dtype);
  return dtype;
}

struct Entry {
  std::string_view name;
  Function function;
  bool internal = false;
};

using enum Function;
// clang-format off
constexpr Entry kEntries[] = {
    {"negative", kNegative}, {"abs", kAbs}, {"sign", kSign}, {"exp", kExp}, {"expm1", kExpm1},
    {"log", kLog}, {"log1p", kLog1p}, {"sqrt", kSqrt}, {"rsqrt", kRsqrt}, {"square", kSquare},
    {"sin", kSin}, {"cos", kCos}, {"erf", kErf}, {"floor", kFloor}, {"ceil", kCeil},
    {"round", kRound}, {"relu", kRelu}, {"relu6", kRelu6}, {"tanh", kTanh}, {"sigmoid", kSigmoid},
    {"softplus", kSoftplus}, {"unit_elu", kUnitElu}, {"silu", kSilu}, {"gelu", kGelu},
    {"add", kAdd}, {"subtract", kSubtract}, {"multiply", kMultiply}, {"divide", kDivide},
    {"power", kPower}, {"maximum", kMaximum}, {"minimum", kMinimum},
    {"equal", kEqual}, {"not_equal", kNotEqual},
    {"less", kLess}, {"less_equal", kLessEqual}, {"leaky_relu", kLeakyRelu}, {"where", kWhere},
    {"weigh", kWeigh}, {"logistic_loss", kLogisticLoss},
    {"clip", kClip}, {"dropout", kDropout}, {"random_uniform", kRandomUniform},
    {"floor_divide", kFloorDivide}, {"mod", kMod}, {"quotient", kQuotient, true},
    {"cast", kCopy}, {"broadcast", kCopy}, {"copy", kCopy, true},
    {"relu_gradient", kReluGradient, true}, {"relu6_gradient", kRelu6Gradient, true},
    {"tanh_gradient", kTanhGradient, true}, {"sigmoid_gradient", kSigmoidGradient, true},
    {"silu_gradient", kSiluGradient, true}, {"gelu_gradient", kGeluGradient, true},
    {"unit_elu_gradient", kUnitEluGradient, true},
    {"leaky_relu_gradient", kLeakyReluGradient, true},
    {"multiply_add", kMultiplyAdd, true}, {"scale_difference", kScaleDifference, true},
};
// clang-format on

constexpr Op op_for(const Entry& entry) {
  const Function function = entry.function;
  Op op{.name = entry.name,
        .min_inputs = std::max(1, operand_count(function)),
        .typing = has_whole_form(function) ? arithmetic_type : nullptr,
        .shape = broadcast_all,
        .batching = elementwise_batching,
        .gradient = elementwise_gradient,
        .internal = entry.internal};
  if (function == kRelu || function == kRelu6 || function == kTanh || function == kSigmoid ||
      function == kUnitElu)
    op.traits = Trait::kIncreasing;
  if (function == kFloor || function == kCeil || function == kRound || function == kFloorDivide) {
    op.gradient = no_gradient;
  }
  if (is_comparison(function)) op.typing = comparison_type;
  if (function == kWhere) op.typing = selection_type;
  if (function == kCopy) op.typing = first_type;
  if (function == kDropout) {
    op.options = "rate seed";
    op.traits = Trait::kRandom | Trait::kEachStep;
    op.shape = dropout_shape;
  } else if (function == kRandomUniform) {
    op.options = "seed";
    op.traits = Trait::kRandom | Trait::kEachStep | Trait::kLikeLast;
    op.typing = fixed_type<DType::kFloat32>;
  } else if (entry.name == "cast") {
    op.options = "dtype";
    op.traits = Trait::kConverts;
    op.typing = [](Values&, const Attributes& options) {
      return dtype_named(options.text("dtype"));
    };
  } else if (entry.name == "broadcast") {
    op.max_inputs = 2;
    op.options = "shape";
    op.traits = Trait::kLikeLast;
    op.shape = broadcast_shape;
    op.batching = broadcast_batching;
  }
  return op;
}

// Clang 14 cannot evaluate this as a lambda.
constexpr auto all_ops() {
  std::array<Op, std::size(kEntries) + 1> ops;
  for (size_t i = 0; i < std::size(kEntries); ++i) ops[i] = op_for(kEntries[i]);
  ops.back() = {.name = "atan2",
                .min_inputs = 2,
                .shape = broadcast_all,
                .batching = elementwise_batching,
                .gradient = atan2_gradient,
                .lower = lower_atan2};
  return ops;
}
constexpr auto kOps = all_ops();

}  // namespace

constinit const Op& opcode::add = op_in(kOps, "add");
constinit const Op& opcode::subtract = op_in(kOps, "subtract");
constinit const Op& opcode::multiply = op_in(kOps, "multiply");
constinit const Op& opcode::negative = op_in(kOps, "negative");
constinit const Op& opcode::relu = op_in(kOps, "relu");
constinit const Op& opcode::sigmoid = op_in(kOps, "sigmoid");
constinit const Op& opcode::relu_gradient = op_in(kOps, "relu_gradient");
constinit const Op& opcode::dropout = op_in(kOps, "dropout");
constinit const Op& opcode::where = op_in(kOps, "where");
constinit const Op& opcode::broadcast = op_in(kOps, "broadcast");
constinit const Op& opcode::cast = op_in(kOps, "cast");
constinit const Op& opcode::copy = op_in(kOps, "copy");
constinit const Op& opcode::floor_divide = op_in(kOps, "floor_divide");
constinit const Op& opcode::mod = op_in(kOps, "mod");

std::span<const Op> elementwise_ops() { return kOps; }

std::optional<Function> function_of(const Value& value) {
  const Op* op = &op_of(value);
  if (std::less()(op, &kOps.front()) || std::greater()(op, &kOps[std::size(kEntries) - 1]))
    return {};
  return kEntries[op - kOps.data()].function;
}

}  // namespace cnnkit

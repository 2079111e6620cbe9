// The functions of cnnkit/ops.h.
#include <numeric>

#include "cnnkit/ops.h"
#include "graph/node.h"

namespace cnnkit {

Value operator-(const Value& x) { return apply_op("negative", {x}); }
Value operator+(const Value& a, const Value& b) { return apply_op("add", {a, b}); }
Value operator-(const Value& a, const Value& b) { return apply_op("subtract", {a, b}); }
Value operator*(const Value& a, const Value& b) { return apply_op("multiply", {a, b}); }
Value operator/(const Value& a, const Value& b) { return apply_op("divide", {a, b}); }

namespace ops {
namespace {

Value reduce(std::string_view op, const Value& x, Integers axes, bool keepdims) {
  return apply_op(op, {x}, {{"axes", std::move(axes)}, {"keepdims", keepdims ? 1 : 0}});
}

Value pool(std::string_view op, const Value& x, const PoolOptions& options) {
  const Integers& strides = options.strides.empty() ? options.window : options.strides;
  return apply_op(op, {x},
                  {{"window", options.window}, {"strides", strides}, {"padding", options.padding}});
}

/// Absent rather than 0, so that equal products have equal attributes.
Attributes with_rounding(Attributes attributes, bool bfloat16) {
  if (bfloat16) attributes.emplace("bfloat16", 1);
  return attributes;
}

}  // namespace

Value abs(const Value& x) { return apply_op("abs", {x}); }
Value exp(const Value& x) { return apply_op("exp", {x}); }
Value log(const Value& x) { return apply_op("log", {x}); }
Value sqrt(const Value& x) { return apply_op("sqrt", {x}); }
Value square(const Value& x) { return apply_op("square", {x}); }
Value tanh(const Value& x) { return apply_op("tanh", {x}); }
Value sigmoid(const Value& x) { return apply_op("sigmoid", {x}); }
Value softplus(const Value& x) { return apply_op("softplus", {x}); }
Value relu(const Value& x) { return apply_op("relu", {x}); }
Value power(const Value& base, const Value& exponent) {
  return apply_op("power", {base, exponent});
}
Value maximum(const Value& a, const Value& b) { return apply_op("maximum", {a, b}); }
Value minimum(const Value& a, const Value& b) { return apply_op("minimum", {a, b}); }
Value weigh(const Value& weight, const Value& x) { return apply_op("weigh", {weight, x}); }
Value equal(const Value& a, const Value& b) { return apply_op("equal", {a, b}); }
Value less(const Value& a, const Value& b) { return apply_op("less", {a, b}); }
Value less_equal(const Value& a, const Value& b) { return apply_op("less_equal", {a, b}); }
Value stop_gradient(const Value& x) { return apply_op("stop_gradient", {x}); }
Value softmax(const Value& x) { return apply_op("softmax", {x}); }
Value log_softmax(const Value& x) { return apply_op("log_softmax", {x}); }
Value argmax(const Value& x) { return apply_op("argmax", {x}); }

Value cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  // A constant stays one, for the checks that read it. Between floats, a gradient may have to pass.
  if (x.constant() != nullptr && !(is_floating(dtype) && is_floating(x.dtype()))) {
    return constant(x.constant()->as(dtype));
  }
  return apply_op("cast", {x}, {{"dtype", std::string(name_of(dtype))}});
}

Value where(const Value& condition, const Value& a, const Value& b) {
  return apply_op("where", {condition, a, b});
}

Value clip(const Value& x, const Value& low, const Value& high) {
  return apply_op("clip", {x, low, high});
}

Value one_hot(const Value& labels, int64_t classes) {
  return apply_op("one_hot", {labels}, {{"classes", classes}});
}

Value sum(const Value& x, Integers axes, bool keepdims) {
  return reduce("sum", x, std::move(axes), keepdims);
}

Value mean(const Value& x, Integers axes, bool keepdims) {
  return reduce("mean", x, std::move(axes), keepdims);
}

Value max(const Value& x, Integers axes, bool keepdims) {
  return reduce("max", x, std::move(axes), keepdims);
}

Integers all_axes(const Value& x) {
  Integers axes(x.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Value reshape(const Value& x, Shape shape) {
  if (shape == x.shape() && size_of(x) != kUnknown) return x;
  return apply_op("reshape", {x}, {{"shape", std::move(shape)}});
}

Value expand_dims(const Value& x, int64_t axis) {
  return apply_op("expand_dims", {x}, {{"axis", axis}});
}

Value squeeze(const Value& x, int64_t axis) { return apply_op("squeeze", {x}, {{"axis", axis}}); }

Value transpose(const Value& x, Integers axes) {
  return apply_op("transpose", {x}, {{"axes", std::move(axes)}});
}

Value slice(const Value& x, int64_t axis, int64_t start, int64_t stop) {
  return apply_op("slice", {x}, {{"axis", axis}, {"start", start}, {"stop", stop}});
}

Value concatenate(Values parts, int64_t axis) {
  return apply_op("concatenate", std::move(parts), {{"axis", axis}});
}

Value broadcast_like(const Value& x, const Value& like) { return apply_op("broadcast", {x, like}); }

Values split(const Value& x, Integers sizes, int64_t axis) {
  return apply_op("split", {x}, {{"sizes", std::move(sizes)}, {"axis", axis}}).results();
}

Value gather(const Value& x, const Value& indices, int64_t axis, int64_t batch_axes) {
  return apply_op("gather", {x, indices}, {{"axis", axis}, {"batch_axes", batch_axes}});
}

Value scatter(const Value& updates, const Value& indices, int64_t size, int64_t axis,
              int64_t batch_axes) {
  return apply_op("scatter", {updates, indices},
                  {{"size", size}, {"axis", axis}, {"batch_axes", batch_axes}});
}

Value dense(const Value& x, const Value& kernel, const DenseOptions& options) {
  return apply_op("dense", {x, kernel}, with_rounding({}, options.bfloat16));
}

Value conv(const Value& x, const Value& kernel, const ConvOptions& options) {
  return apply_op("conv", {x, kernel},
                  with_rounding({{"strides", options.strides},
                                 {"padding", options.padding},
                                 {"dilations", options.dilations},
                                 {"groups", options.groups}},
                                options.bfloat16));
}

Value max_pool(const Value& x, const PoolOptions& options) { return pool("max_pool", x, options); }

Value average_pool(const Value& x, const PoolOptions& options) {
  return pool("average_pool", x, options);
}

Value dropout(const Value& x, double rate, uint32_t seed) {
  return apply_op("dropout", {x}, {{"rate", rate}, {"seed", int64_t{seed}}});
}

Value if_training(const Value& training, const Value& inference) {
  return apply_op("if_training", {training, inference});
}

}  // namespace ops
}  // namespace cnnkit

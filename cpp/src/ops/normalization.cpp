// Batch and layer normalization.
#include "ops/normalization.h"

#include "ops/rules.h"

namespace cnnkit {
namespace {

using namespace ops;

constexpr double kEpsilon = 1e-3;

Integers leading_axes(const Value& x) {
  Integers axes = all_axes(x);
  axes.pop_back();
  return axes;
}

Value row_of(const Value& moments, int64_t row) {
  return reshape(slice(moments, 0, row, row + 1), {-1});
}

Value inverse_deviation(const Value& variance, double epsilon) {
  return make_op("rsqrt", {variance + epsilon});
}

Shape moments_shape(const Values& inputs, const Attributes& /*attributes*/) {
  check(inputs[0].rank() >= 2, "moments need a batch and channels, but got ", inputs[0].shape());
  return {2, inputs[0].shape().back()};
}

Shape normalize_shape(const Values& inputs, const Attributes& attributes) {
  attributes.real("epsilon");
  const Shape moments = moments_shape(inputs, attributes);
  check(inputs[3].is(opcode::moments) && inputs[3].shape() == moments,
        "normalize_batch needs the moments of its input");
  for (const Value& weight : {inputs[1], inputs[2]}) {
    check(weight.shape() == Shape{moments[1]}, "gamma and beta need the shape (", moments[1],
          ",), but got ", weight.shape());
  }
  return inputs[0].shape();
}

/// The pieces of a "normalize_batch" (x, gamma, beta, moments).
struct Normalization {
  Value x, mean, inverse, scale;

  explicit Normalization(const Value& self)
      : x(self.input(0)),
        mean(row_of(self.input(3), 0)),
        inverse(inverse_deviation(row_of(self.input(3), 1), self.attributes().real("epsilon"))),
        scale(self.input(1) * inverse) {}

  Value centered_times(const Value& factor) const { return scale_difference(x, mean, factor); }
};

Value lower_normalize(const Value& self) {
  const Normalization parts(self);
  return parts.centered_times(parts.scale) + self.input(2);
}

/// Includes the paths through the mean and the variance.
Values normalize_gradient(const Value& self, const Value& g) {
  const Normalization parts(self);
  const Integers axes = leading_axes(parts.x);
  const Value beta_gradient = sum(g, axes);
  const Value gamma_gradient = sum(parts.centered_times(g), axes) * parts.inverse;
  const Value share = parts.scale * (-1 / count_along(parts.x, axes));
  const Value x_gradient = make_op("multiply_add", {g, parts.scale, share * beta_gradient}) +
                           parts.centered_times(share * gamma_gradient * parts.inverse);
  return {x_gradient, gamma_gradient, beta_gradient};
}

/// Only a second derivative comes this way, since normalize_gradient covers these paths itself.
Values moments_gradient(const Value& self, const Value& g) {
  const Value& x = self.input(0);
  const double share = 1 / count_along(x, leading_axes(x));
  return {scale_difference(x, row_of(self, 0), row_of(g, 1) * (2 * share)) + row_of(g, 0) * share};
}

/// The normalized batch, and then the new mean, variance and `filled`.
Value define_normalize_and_track(const Values& in, const Attributes& options) {
  const Value &x = in[0], &gamma = in[1], &beta = in[2];
  const Value &moving_mean = in[3], &moving_variance = in[4], &filled = in[5];
  const Value moments = make_op(opcode::moments, {x});
  const Value ones = constant(Tensor({moments.shape()[1]}, 1.0F));
  const auto per_channel = [&ones](const Value& weight) {
    return weight.rank() == 0 ? weight * ones : weight;
  };
  const Value y = make_op("normalize_batch", {x, per_channel(gamma), per_channel(beta), moments},
                          {{"epsilon", options.real("epsilon", kEpsilon)}});
  const double fresh = 1 - options.real("momentum", 0.99);
  if (fresh == 0) return make_tuple({y, moving_mean, moving_variance, filled});
  const Value now_filled = filled + (1.0 - filled) * fresh;
  const Value rate = fresh / now_filled;
  return make_tuple({y, moving_mean * (1.0 - rate) + row_of(moments, 0) * rate,
                     moving_variance * (1.0 - rate) + row_of(moments, 1) * rate, now_filled});
}

Value define_batch_normalization(const Values& in, const Attributes& options) {
  constexpr size_t kFirstStatistic = 3;
  if (!options.flag("training")) {
    const Value inverse = inverse_deviation(in[4], options.real("epsilon", kEpsilon));
    return (in[0] - in[3]) * (in[1] * inverse) + in[2];
  }
  const Values results = define_normalize_and_track(in, options).results();
  Value y = results[0];
  for (size_t i = kFirstStatistic; i < in.size(); ++i) {
    const Value& tracked = results[i - kFirstStatistic + 1];
    if (tracked != in[i]) y = make_op("with_update", {y, in[i], tracked});
  }
  return y;
}

Value centered(const Value& x, const Integers& axes) { return x - mean(x, axes, true); }

Value inverse_deviation_over(const Value& x, const Integers& axes, double epsilon) {
  return inverse_deviation(mean(square(centered(x, axes)), axes, true), epsilon);
}

Value define_layer_normalization(const Values& in, const Attributes& options) {
  const Value& x = in[0];
  const Integers axes = options.integers("axes");
  const double epsilon = options.real("epsilon", kEpsilon);
  if (x.rank() > 1 && axes.size() == 1 && resolve_axis(axes[0], x.rank()) + 1 == x.shape().size())
    return make_op(opcode::standardize, {x}, {{"epsilon", epsilon}});
  return centered(x, axes) * inverse_deviation_over(x, axes, epsilon);
}

Shape standardize_shape(const Values& inputs, const Attributes& attributes) {
  attributes.real("epsilon");
  check(inputs[0].rank() > 1, "standardize needs two axes or more, but got ", inputs[0].shape());
  return inputs[0].shape();
}

Shape deviation_shape(const Values& inputs, const Attributes& /*attributes*/) {
  Shape shape = inputs[0].shape();
  shape.back() = 1;
  return shape;
}

Value line_mean(const Value& x) {
  return sum(x, {-1}, true) / static_cast<double>(x.shape().back());
}

/// What is left of `g` once its parts along 1 and along the standardized `y` are taken out.
Value residual(const Value& g, const Value& y) {
  return g - line_mean(g) - weigh(line_mean(weigh(g, y)), y);
}

Values standardize_derivative(const Value& y, const Value& g) {
  const Value inverse = make_op(opcode::inverse_deviation, y.inputs(), y.attributes());
  return {make_op(opcode::standardize_gradient, {y, inverse, g})};
}

Values deviation_derivative(const Value& self, const Value& g) {
  const Value y = make_op(opcode::standardize, self.inputs(), self.attributes());
  return {y * (g * square(self) / -static_cast<double>(y.shape().back()))};
}

Values standardize_second_derivative(const Value& self, const Value& u) {
  const Value &y = self.input(0), &inverse = self.input(1), &g = self.input(2);
  return {-inverse * (u * line_mean(g * y) + g * line_mean(u * y)),
          sum(u * residual(g, y), {-1}, true), make_op(op_of(self), {y, inverse, u})};
}

constexpr Op kOps[] = {
    {.name = "batch_normalization",
     .min_inputs = 6,
     .options = "momentum epsilon training",
     .define = define_batch_normalization},
    {.name = "normalize_and_track",
     .min_inputs = 6,
     .options = "momentum epsilon",
     .define = define_normalize_and_track},
    {.name = "layer_normalization",
     .options = "axes epsilon",
     .define = define_layer_normalization},
    {.name = "standardize",
     .options = "epsilon",
     .shape = standardize_shape,
     .batching = rows_of_first,
     .gradient = standardize_derivative},
    {.name = "inverse_deviation",
     .shape = deviation_shape,
     .batching = rows_of_first,
     .gradient = deviation_derivative,
     .internal = true},
    {.name = "standardize_gradient",
     .shape = same_shape,
     .batching = rows_of_all,
     .gradient = standardize_second_derivative,
     .internal = true},
    {.name = "moments",
     .shape = moments_shape,
     .batching = summed_over_all,
     .gradient = moments_gradient},
    {.name = "normalize_batch",
     .min_inputs = 4,
     .options = "epsilon",
     .shape = normalize_shape,
     .batching = rows_of_first,
     .gradient = normalize_gradient,
     .lower = lower_normalize},
};

}  // namespace

constinit const Op& opcode::moments = op_in(kOps, "moments");
constinit const Op& opcode::normalize_batch = op_in(kOps, "normalize_batch");
constinit const Op& opcode::standardize = op_in(kOps, "standardize");
constinit const Op& opcode::inverse_deviation = op_in(kOps, "inverse_deviation");
constinit const Op& opcode::standardize_gradient = op_in(kOps, "standardize_gradient");

std::span<const Op> normalization_ops() { return kOps; }

Value scale_difference(const Value& x, const Value& mean, const Value& factor) {
  return make_op("scale_difference", {x, mean, factor});
}

Value expand_standardize(const Value& value) {
  if (value.is(opcode::standardize_gradient))
    return weigh(residual(value.input(2), value.input(0)), value.input(1));
  if (!value.is(opcode::standardize) && !value.is(opcode::inverse_deviation)) return value;
  const Value& x = value.input(0);
  const Value inverse = inverse_deviation_over(x, {-1}, value.attributes().real("epsilon"));
  return value.is(opcode::standardize) ? centered(x, {-1}) * inverse : inverse;
}

Value moments_in_two_passes(const Value& x) {
  const Integers axes = leading_axes(x);
  const Value center = mean(x, axes);
  const Value variance = mean(square(x - center), axes);
  return concatenate({expand_dims(center, 0), expand_dims(variance, 0)}, 0);
}

}  // namespace cnnkit

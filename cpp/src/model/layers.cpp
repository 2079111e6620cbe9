#include "cnnkit/layers.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/check.h"
#include "base/random.h"
#include "cnnkit/initializers.h"

namespace cnnkit {
namespace {

std::atomic<uint64_t> global_seed = 0;
std::atomic<uint64_t> seeds_drawn = 0;

int64_t channels_of(const Value& x, std::string_view layer) {
  check(x.rank() >= 2 && x.shape().back() != kUnknown, layer,
        " needs an input with a batch axis and a known last axis, but got the shape ", x.shape());
  return x.shape().back();
}

Value filled_weight(Shape shape, float fill, std::string name) {
  return read(Variable(Tensor(std::move(shape), fill), std::move(name)));
}

Value glorot_kernel(Shape shape) {
  return read(Variable(
      initializers::variance_scaling(std::move(shape), 1, "fan_avg", "uniform", draw_seed()),
      "kernel"));
}

template <class Options>
Value with_bias_and_activation(Value x, const Options& options) {
  if (options.use_bias) x = x + filled_weight({x.shape().back()}, 0, "bias");
  return layers::activation(x, options.activation);
}

}  // namespace

void set_random_seed(uint64_t seed) {
  global_seed = seed;
  seeds_drawn = 0;
}

uint32_t draw_seed() { return static_cast<uint32_t>(random_key(global_seed, seeds_drawn++)); }

namespace layers {

Value dense(const Value& x, const DenseOptions& options) {
  check(options.units > 0, "dense needs positive units, but got ", options.units);
  const Value kernel = glorot_kernel({channels_of(x, "dense"), options.units});
  return with_bias_and_activation(ops::dense(x, kernel, {options.bfloat16}), options);
}

Value conv(const Value& x, const ConvOptions& options) {
  const int64_t channels = channels_of(x, "conv");
  check(options.filters > 0, "conv needs positive filters, but got ", options.filters);
  check(options.groups > 0 && channels % options.groups == 0, "conv's groups (", options.groups,
        ") must divide the input's channels (", channels, ")");
  Shape shape = options.kernel_size;
  const auto is_positive = [](int64_t extent) { return extent > 0; };
  check(std::ssize(shape) == x.rank() - 2 && std::all_of(shape.begin(), shape.end(), is_positive),
        "conv's kernel_size needs a positive extent for each spatial axis of ", x.shape(),
        ", but got ", shape);
  shape.push_back(channels / options.groups);
  shape.push_back(options.filters);
  const Value y = ops::conv(
      x, glorot_kernel(std::move(shape)),
      {options.strides, options.padding, options.dilations, options.groups, options.bfloat16});
  return with_bias_and_activation(y, options);
}

Value batch_normalization(const Value& x, const BatchNormalizationOptions& options) {
  check(options.momentum >= 0 && options.momentum <= 1 && options.epsilon >= 0,
        "batch_normalization needs a momentum from 0 to 1 and an epsilon of 0 or more, but got ",
        options.momentum, " and ", options.epsilon);
  const Shape shape = {channels_of(x, "batch_normalization")};
  const Values inputs = {x,
                         filled_weight(shape, 1, "gamma"),
                         filled_weight(shape, 0, "beta"),
                         filled_weight(shape, 0, "moving_mean"),
                         filled_weight(shape, 1, "moving_variance"),
                         filled_weight({}, 0, "filled")};
  const auto in_mode = [&](int64_t training) {
    return apply_op(
        "batch_normalization", inputs,
        {{"momentum", options.momentum}, {"epsilon", options.epsilon}, {"training", training}});
  };
  return ops::if_training(in_mode(1), in_mode(0));
}

Value global_average_pool(const Value& x) {
  check(x.rank() >= 3, "global_average_pool needs (batch, spatial axes, channels), but got ",
        x.shape());
  Integers axes(x.rank() - 2);
  std::iota(axes.begin(), axes.end(), 1);
  return ops::mean(x, std::move(axes));
}

Value flatten(const Value& x) { return ops::reshape(x, {0, -1}); }

Value activation(const Value& x, std::string_view name) {
  return name == "linear" ? x : apply_op(name, {x});
}

Value dropout(const Value& x, double rate) {
  return ops::if_training(ops::dropout(x, rate, draw_seed()), x);
}

}  // namespace layers
}  // namespace cnnkit

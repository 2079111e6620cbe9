// Layers are functions: each call makes new weights, with Keras's initial values, and applies ops.
//
// Images are channels last. An `activation` is the name of an op, such as "relu" or "softmax".
#pragma once

#include "cnnkit/ops.h"

namespace cnnkit {

/// Restarts the sequence that seeds new weights, dropout and shuffling. A process starts at 0.
void set_random_seed(uint64_t seed);
/// The next number of that sequence, for layers of your own.
uint32_t draw_seed();

namespace layers {

struct DenseOptions {
  int64_t units = 0;
  std::string activation = "linear";
  bool use_bias = true;
  bool bfloat16 = false;  ///< the product may round its operands and result
};
/// Acts on the last axis.
Value dense(const Value& x, const DenseOptions& options);

struct ConvOptions {
  int64_t filters = 0;
  Integers kernel_size = {};  ///< one extent for each of 1 to 3 spatial axes
  Integers strides = {};      ///< all 1 when empty
  std::string padding = "valid";
  Integers dilations = {};
  int64_t groups = 1;  ///< the input's channels, for a depthwise convolution
  std::string activation = "linear";
  bool use_bias = true;
  bool bfloat16 = false;  ///< the product may round its operands and result
};
Value conv(const Value& x, const ConvOptions& options);

struct BatchNormalizationOptions {
  double momentum = 0.99;
  double epsilon = 1e-3;
};
Value batch_normalization(const Value& x, const BatchNormalizationOptions& options = {});

using ops::average_pool;
using ops::max_pool;
Value global_average_pool(const Value& x);
Value flatten(const Value& x);
Value activation(const Value& x, std::string_view name);
/// Drops only in training.
Value dropout(const Value& x, double rate);

}  // namespace layers
}  // namespace cnnkit

// Typed spellings of the common ops. docs/ops.md defines them; apply_op reaches the rest.
#pragma once

#include "cnnkit/graph.h"

namespace cnnkit {

Value operator-(const Value& x);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);

namespace ops {

Value abs(const Value& x);
Value exp(const Value& x);
Value log(const Value& x);
Value sqrt(const Value& x);
Value square(const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
Value softplus(const Value& x);
Value relu(const Value& x);
Value power(const Value& base, const Value& exponent);
Value maximum(const Value& a, const Value& b);
Value minimum(const Value& a, const Value& b);
Value equal(const Value& a, const Value& b);
Value less(const Value& a, const Value& b);
Value less_equal(const Value& a, const Value& b);
Value where(const Value& condition, const Value& a, const Value& b);
/// `weight` times `x`, and 0 where `weight` is, even if `x` is infinite or NaN.
Value weigh(const Value& weight, const Value& x);
Value clip(const Value& x, const Value& low, const Value& high);
Value cast(const Value& x, DType dtype);
Value stop_gradient(const Value& x);

/// Over the last axis.
Value softmax(const Value& x);
Value log_softmax(const Value& x);
Value argmax(const Value& x);
/// Adds a last axis. Labels that come straight from an input are checked as they are gathered.
Value one_hot(const Value& labels, int64_t classes);

Value sum(const Value& x, Integers axes, bool keepdims = false);
Value mean(const Value& x, Integers axes, bool keepdims = false);
Value max(const Value& x, Integers axes, bool keepdims = false);
/// 0, 1, ..., rank - 1
Integers all_axes(const Value& x);

/// In `shape`, 0 keeps that axis's extent and -1 takes what is left.
Value reshape(const Value& x, Shape shape);
Value expand_dims(const Value& x, int64_t axis);
Value squeeze(const Value& x, int64_t axis);
Value transpose(const Value& x, Integers axes);
Value slice(const Value& x, int64_t axis, int64_t start, int64_t stop);
Value concatenate(Values parts, int64_t axis);
Value broadcast_like(const Value& x, const Value& like);
/// Parts of these extents along `axis`.
Values split(const Value& x, Integers sizes, int64_t axis);
/// Picks along `axis`. The first `batch_axes` axes of `x` and `indices` go together.
Value gather(const Value& x, const Value& indices, int64_t axis = 0, int64_t batch_axes = 0);
/// The adjoint of gather: adds `updates` into zeros whose `axis` has the extent `size`.
Value scatter(const Value& updates, const Value& indices, int64_t size, int64_t axis = 0,
              int64_t batch_axes = 0);

struct DenseOptions {
  /// The product and its gradients may round their operands and results to bfloat16. Sums stay
  /// float32.
  bool bfloat16 = false;
};
/// `x` is (..., in) and `kernel` is (in, out).
Value dense(const Value& x, const Value& kernel, const DenseOptions& options = {});

struct ConvOptions {
  Integers strides = {};  ///< one for each spatial axis; all 1 when empty
  std::string padding = "valid";
  Integers dilations = {};
  int64_t groups = 1;
  bool bfloat16 = false;  ///< as in DenseOptions
};
/// `x` is (batch, spatial..., in) and `kernel` is (spatial..., in / groups, out).
Value conv(const Value& x, const Value& kernel, const ConvOptions& options = {});

struct PoolOptions {
  Integers window;
  Integers strides = {};  ///< the window when empty
  std::string padding = "valid";
};
Value max_pool(const Value& x, const PoolOptions& options);
Value average_pool(const Value& x, const PoolOptions& options);

/// Always drops; choose with if_training.
Value dropout(const Value& x, double rate, uint32_t seed);
Value if_training(const Value& training, const Value& inference);

}  // namespace ops
}  // namespace cnnkit

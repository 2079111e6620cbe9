// BatchNormalization in training, folded into its neighbours.
//
// Its passes run at the speed of memory, so what counts is how often each image travels. Only the
// layer's input is kept for the backward pass, and its output is computed again where it is needed.
#pragma once

#include "graph/node.h"
#include "ops/functions.h"

namespace cnnkit::opcode {

// In these lists, `normalizer` stands for x, mean, scale and shift, and `spread` for the operands
// of a "denormalize". See channel_passes.h for the formulas.

/// (normalizer[, residual]). If it is "recomputed", the last operand is only what it waits for.
extern const Op normalize;
/// (normalizer, upstream[, output]). Its results are the gradient and its two sums.
extern const Op deactivate;
/// (upstream, x, mean, scale, offset, slope). If x is "rectified", it goes on back through the
/// ReLU.
extern const Op denormalize;
/// (normalizer, kernel)
extern const Op normalized_depthwise;
/// (x or normalizer, kernel, upstream or spread). Its results are the gradient of x or those of a
/// "deactivate", and then the kernel's gradient.
extern const Op depthwise_gradients;

}  // namespace cnnkit::opcode

namespace cnnkit::cpu {

inline constexpr size_t kNormalizerOperands = 4;

/// What a column sum adds up: the gradient, times x - mean unless those are empty.
struct GradientTerms {
  Value gradient;
  Value x = {};
  Value mean = {};
};
GradientTerms gradient_terms_of(const Value& column_sum);
/// The operands of a lowered "normalize_batch". Empty unless it is one.
Values normalizer_of(const Value& value);

/// That of the normalizer of one of the ops above, or kCopy if it has none.
Function activation_after_normalizing(const Value& value);

/// Where the last operands of a "depthwise_gradients" start, and whether they are a spread.
struct DepthwiseUpstream {
  size_t first;
  bool is_spread;
};
DepthwiseUpstream upstream_of(const Value& gradients);

/// For vectors of this many `lanes`. Fewer channels are left to elementwise steps.
Values fuse_normalization(const Values& roots, int64_t lanes);

}  // namespace cnnkit::cpu

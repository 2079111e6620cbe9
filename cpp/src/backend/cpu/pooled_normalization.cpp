#include "backend/cpu/pooled_normalization.h"

#include "backend/cpu/fused_normalization.h"
#include "graph/rewrite.h"
#include "graph/typing.h"
#include "ops/elementwise.h"
#include "ops/loop.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/window.h"
#include "plan/passes.h"

namespace cnnkit {
namespace {

std::vector<ResultType> winners_and_index(const Values& inputs, const Attributes& attributes) {
  const Shape shape = opcode::max_pool.shape(inputs, attributes);
  return {{shape}, {shape}};
}

}  // namespace

constinit const Op opcode::signed_max_pool = {
    .name = "signed_max_pool", .results = winners_and_index, .batching = always_rows};
constinit const Op opcode::unpooling_denormalize = {.name = "unpooling_denormalize",
                                                    .typing = fixed_type<DType::kFloat32>,
                                                    .shape = given_shape,
                                                    .batching = always_rows};

namespace cpu {
namespace {

/// Gamma's are those of the scale, and need not wait for the batch's variance.
Value signs_of(const Value& scale, const Value& x) {
  const bool has_gamma = scale.is(opcode::multiply) && is_per_channel(scale.input(0), x) &&
                         function_of(scale.input(1)) == Function::kRsqrt;
  return make_op("sign", {has_gamma ? scale.input(0) : scale});
}

Value normalized_winners(const Value& pool) {
  const Values normalizer = normalizer_of(pool.input(0));
  if (normalizer.empty()) return pool;
  const Value &mean = normalizer[1], &scale = normalizer[2];
  const Value both = make_op(opcode::signed_max_pool,
                             {normalizer[0], signs_of(scale, normalizer[0])}, pool.attributes());
  if (pool.is(opcode::max_pool_index)) return result_of(both, 1);
  return scale_difference(result_of(both, 0), mean, scale) + normalizer[3];
}

/// The "signed_max_pool" of which this is the gradient, or empty.
Value pool_behind(const Value& gradient) {
  if (!gradient.is(opcode::max_pool_gradient) || !gradient.input(1).is(opcode::result)) return {};
  const Value& pool = gradient.input(1).input(0);
  return pool.is(opcode::signed_max_pool) ? pool : Value();
}

/// A pool's gradient is zero but at the winners.
Value sum_over_winners(const Value& sum) {
  const auto [gradient, x, mean] = gradient_terms_of(sum);
  const Value pool = pool_behind(gradient);
  if (!pool || size_of(sum) != gradient.shape().back() || (x && x != pool.input(0))) return sum;
  const Value& pooled = gradient.input(0);
  return make_op(opcode::reduce, {x ? scale_difference(result_of(pool, 0), mean, pooled) : pooled},
                 sum.attributes());
}

}  // namespace

Values pool_before_normalizing(const Values& roots) {
  const Values pooled = rewrite(roots, [](const Value& value, const Uses& /*uses*/) {
    if (is_in_loop(value)) return value;
    if (is_column_sum(value)) return sum_over_winners(value);
    const bool pools = value.is(opcode::max_pool) || value.is(opcode::max_pool_index);
    return pools ? normalized_winners(value) : value;
  });
  // A pool and its index have each made the same op.
  return pooled == roots ? roots : merge_duplicates(pooled);
}

Value fuse_unpooling(const Value& denormalize) {
  const Value& upstream = denormalize.input(0);
  if (!pool_behind(upstream)) return denormalize;
  Values operands = denormalize.inputs();
  operands[0] = upstream.input(0);
  operands.push_back(upstream.input(1));
  return make_op(opcode::unpooling_denormalize, operands,
                 with(upstream.attributes(), denormalize.attributes()));
}

}  // namespace cpu
}  // namespace cnnkit

#include "backend/cpu/narrow_storage.h"

#include <algorithm>
#include <unordered_set>

#include "backend/cpu/fused_normalization.h"
#include "backend/cpu/own_ops.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/loop.h"
#include "ops/normalization.h"
#include "ops/rules.h"
#include "plan/passes.h"

namespace cnnkit {
namespace {

std::vector<ResultType> copy_and_sums(const Values& inputs, const Attributes& /*attributes*/) {
  const Shape& image = inputs[0].shape();
  return {{image, DType::kBfloat16},
          {.shape = {2, image.back()}, .dtype = DType::kFloat64, .batching = Batching::kSummed}};
}

}  // namespace

constinit const Op opcode::narrowing_moment_sums = {
    .name = "narrowing_moment_sums", .results = copy_and_sums, .batching = always_rows};

namespace cpu {
namespace {

/// Perhaps with a bias and an activation.
bool is_rounded_product(const Value& value) {
  const bool follows = adds_bias(value) || (function_of(value) && value.inputs().size() == 1);
  if (follows) return is_rounded_product(value.input(0));
  return value.attributes().flag("bfloat16");
}

bool is_marked(const Value& value) {
  return value.is(opcode::moment_sums) && value.attributes().flag("may_narrow");
}

/// Whether its first result is a gradient ahead of an activation.
bool deactivates(const Value& value) {
  return value.is(opcode::deactivate) || (value.is(opcode::depthwise_gradients) &&
                                          activation_after_normalizing(value) != Function::kCopy);
}

/// Whether its kernel takes that operand in bfloat16 too.
bool reads_narrow(const Value& reader, size_t operand) {
  if (reader.is(opcode::denormalize)) return operand < 2;
  const bool normalizes = reader.is(opcode::normalize) || reader.is(opcode::normalized_depthwise);
  if (operand == 0) return normalizes || deactivates(reader) || is_marked(reader);
  if (!reader.is(opcode::depthwise_gradients)) return false;
  const auto [first, is_spread] = upstream_of(reader);
  return is_spread && (operand == first || operand == first + 1);
}

/// An op with several results stands for its first.
std::unordered_set<Value> needed_in_float32(const Values& roots, const Values& order) {
  std::unordered_set<Value> wide;
  const auto keep_wide = [&wide](const Value& value) {
    wide.insert(value);
    if (value.is(opcode::result) && has_rows(value)) wide.insert(value.input(0));
  };
  std::ranges::for_each(roots, keep_wide);
  for (const Value& value : order) {
    if (value.is(opcode::result)) continue;
    for (size_t i = 0; i < value.inputs().size(); ++i) {
      if (!reads_narrow(value, i)) keep_wide(value.input(i));
    }
  }
  for (const Value& value : order) {
    // Its loops read and write one type.
    if (value.is(opcode::depthwise_gradients) && wide.contains(value)) wide.insert(value.input(0));
  }
  return wide;
}

}  // namespace

Values mark_rounded_moments(const Values& roots) {
  return rewrite(roots, [](const Value& value, const Uses& /*uses*/) {
    const bool narrows = value.is(opcode::moments) && has_rows(value.input(0)) &&
                         !is_in_loop(value) && is_rounded_product(value.input(0));
    if (!narrows) return value;
    return make_op(op_of(value), value.inputs(), with(value.attributes(), {{"may_narrow", 1}}));
  });
}

Values narrow_normalized_images(const Values& roots) {
  const Values order = topological_order(roots);
  std::unordered_set<Value> marked;
  for (const Value& value : order) {
    if (is_marked(value)) marked.insert(value.input(0));
  }
  if (marked.empty()) return roots;
  const std::unordered_set<Value> wide = needed_in_float32(roots, order);
  std::erase_if(marked, [&wide](const Value& x) { return wide.contains(x); });

  return merge_duplicates(map_graph(roots, [&](const Value& old, Values inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!marked.contains(old.input(i))) continue;
      const Value both = make_op(opcode::narrowing_moment_sums, {inputs[i]});
      if (is_marked(old)) return result_of(both, 1);
      inputs[i] = result_of(both, 0);
    }
    if (!deactivates(old) || !marked.contains(old.input(0)) || wide.contains(old))
      return with_inputs(old, std::move(inputs));
    return make_op(op_of(old), std::move(inputs), with(old.attributes(), {{"narrows", 1}}));
  }));
}

}  // namespace cpu
}  // namespace cnnkit

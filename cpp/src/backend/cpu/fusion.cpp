#include "backend/cpu/fusion.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "backend/cpu/fused_ops.h"
#include "backend/cpu/kernels/window_lines.h"
#include "backend/cpu/machine.h"
#include "backend/cpu/own_ops.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/layout.h"
#include "ops/loop.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "plan/passes.h"

namespace cnnkit::cpu {
namespace {

struct Activated {
  Value x;
  Activation activation = Activation::kNone;
  /// How often the activation's ops read x.
  int reads = 1;
};

/// Whether `gate` is relu6(x + 3) / 6, and nothing else reads any of that.
bool is_hard_sigmoid_of(const Value& gate, const Value& x, const Uses& uses) {
  if (function_of(gate) != Function::kDivide || scalar_of(gate.input(1)) != 6.0F) return false;
  const Value& bounded = gate.input(0);
  if (function_of(bounded) != Function::kRelu6) return false;
  const Value& shifted = bounded.input(0);
  return shifted.is(opcode::add) && shifted.input(0) == x && scalar_of(shifted.input(1)) == 3.0F &&
         gate.shape() == x.shape() && uses.is_read_once(gate) && uses.is_read_once(bounded) &&
         uses.is_read_once(shifted);
}

/// `value` itself, with no activation, unless it is one that kernels have.
Activated as_activated(const Value& value, const Uses& uses) {
  switch (function_of(value).value_or(Function::kCopy)) {
    case Function::kRelu:
      return {value.input(0), Activation::kRelu};
    case Function::kRelu6:
      return {value.input(0), Activation::kRelu6};
    case Function::kSilu:
      return {value.input(0), Activation::kSilu};
    case Function::kGelu:
      return {value.input(0), Activation::kGelu};
    case Function::kMultiply:
      for (const int side : {0, 1}) {
        if (is_hard_sigmoid_of(value.input(1 - side), value.input(side), uses))
          return {value.input(side), Activation::kHardSilu, 2};
      }
      [[fallthrough]];
    default:
      return {value};
  }
}

bool takes_epilogue(const Value& value) {
  return (value.is(opcode::dense) || value.is(opcode::packed_dense) || value.is(opcode::conv) ||
          value.is(opcode::direct_conv) || value.is(opcode::winograd_conv) ||
          value.is(opcode::small_tile_conv)) &&
         activation_of(value) == Activation::kNone;
}

bool can_apply(const Value& product, Activation activation) {
  if (activation == Activation::kRelu) return true;
  return product.is(opcode::small_tile_conv) ? activation == Activation::kRelu6
                                             : !product.is(opcode::winograd_conv);
}

/// A convolution in bfloat16 or in small tiles takes a residual as its fourth input.
Value fuse_residual_input(const Value& sum, const Uses& uses) {
  for (const int side : {1, 0}) {
    const Value& product = sum.input(side);
    const Value& addend = sum.input(1 - side);
    const bool rounds = product.is(opcode::direct_conv) && product.attributes().flag("bfloat16");
    if ((!rounds && !product.is(opcode::small_tile_conv)) || !takes_epilogue(product) ||
        product.inputs().size() != 3 || !uses.is_read_once(product) ||
        addend.shape() != product.shape() || !has_rows(product) || !has_rows(addend) ||
        is_in_loop(sum))
      continue;
    Values inputs = product.inputs();
    inputs.push_back(addend);
    return make_op(op_of(product), std::move(inputs), product.attributes());
  }
  return sum;
}

Value fuse_epilogue(const Value& value, const Uses& uses) {
  if (adds_bias(value)) {
    const Value& product = value.input(0);
    Values inputs = product.inputs();
    if (!takes_epilogue(product) || !uses.is_read_once(product) ||
        inputs.size() > (product.is(opcode::winograd_conv) ? 3 : 2))
      return value;
    inputs.push_back(value.input(1));
    return make_op(op_of(product), std::move(inputs), product.attributes(), parameters_of(product));
  }
  if (value.is(opcode::add)) return fuse_residual_input(value, uses);
  const auto [product, activation, reads] = as_activated(value, uses);
  if (activation == Activation::kNone || !takes_epilogue(product) || uses.reads(product) != reads ||
      !can_apply(product, activation))
    return value;
  return make_op(op_of(product), product.inputs(),
                 with(product.attributes(), {{"activation", static_cast<int64_t>(activation)}}),
                 parameters_of(product));
}

/// The planner pools first, for the sake of the backward pass. Where there is none, so that only
/// the pool reads the product, that takes a bias and ReLU for nothing.
Value fuse_epilogue_past_pool(const Value& value, const Uses& uses) {
  const bool commutes = value.is(opcode::relu) || adds_bias(value);
  if (!commutes || !value.input(0).is(opcode::max_pool) || !uses.is_read_once(value.input(0)))
    return fuse_epilogue(value, uses);
  const Value& pool = value.input(0);
  Values operands = value.inputs();
  operands[0] = pool.input(0);
  const Value fused = fuse_epilogue(make_op(op_of(value), std::move(operands)), uses);
  return fused.is(op_of(value)) ? value : with_inputs(pool, {fused});
}

/// The windows of the usual max pool are a convolution's small tiles.
Value fuse_pool(const Value& pool, const Uses& uses) {
  if (!pool.is(opcode::max_pool)) return pool;
  const Value& conv = pool.input(0);
  if (!conv.is(opcode::small_tile_conv) || conv.inputs().size() > 3 ||
      conv.attributes().flag("pools") || !uses.is_read_once(conv))
    return pool;
  const auto is_tile = [](const WindowAxis& axis) {
    return axis.size == 2 && axis.stride == 2 && axis.dilation == 1 && axis.padded() == axis.image;
  };
  const Window window = pooling_of(pool).window;
  if (!is_tile(window.axes[1]) || !is_tile(window.axes[2])) return pool;
  return make_op(op_of(conv), conv.inputs(),
                 with(conv.attributes(), {{"pools", 1}, {"shape", pool.shape()}}));
}

/// A loop's products run apart from its elementwise ops, many turns at once.
bool is_fusable(const Value& value) { return has_rows(value) && !is_in_loop(value); }

Value bias_of(const Value& product) {
  return product.inputs().size() > 2 ? product.input(2) : Value();
}

/// A fused op in the making.
template <class Layout>
struct Draft {
  Values inputs;
  Layout layout = {};

  static Draft of(const Value& fused) {
    return {fused.inputs(), parameters_of(fused).get<Layout>()};
  }
  Operand add(const Value& value) { return Operand::add(inputs, value); }
  /// Takes all that a "packed_dense" or a "fused_dense" does to its x.
  Pointwise add_product(const Value& dense) {
    if (dense.is(opcode::packed_dense))
      return {add(dense.input(1)),
              add(bias_of(dense)),
              {},
              activation_of(dense),
              dense.attributes().flag("bfloat16")};
    const Pointwise& product = parameters_of(dense).get<FusedDense>().product;
    return {add(product.weights.of(dense)), add(product.bias.of(dense)),
            add(product.addend.of(dense)), product.activation, product.rounds};
  }
  Value make(const Op& op, const Attributes& attributes, const Shape& shape) const {
    return make_op(op, inputs, with(attributes, {{"shape", shape}}), Parameters::of(layout));
  }
};

bool is_fusable_dense(const Value& value) {
  return value.is(opcode::fused_dense) || (value.is(opcode::packed_dense) && is_fusable(value));
}

Draft<FusedDense> dense_draft(const Value& dense, const Values& parts) {
  Draft<FusedDense> draft{{outline_of(dense.input(0))}};
  draft.layout.product = draft.add_product(dense);
  for (const Value& part : parts) draft.layout.parts.push_back(draft.add(part));
  return draft;
}

/// What `x` is joined from along its channels.
Values channel_parts(const Value& x) {
  Values parts;
  for (Values waiting = {x}; !waiting.empty();) {
    const Value next = waiting.back();
    waiting.pop_back();
    const bool is_joined = next.is(opcode::concatenate) &&
                           next.input(0).shape().back() < next.shape().back() &&
                           std::ranges::all_of(next.inputs(), has_rows);
    if (is_joined) {
      waiting.insert(waiting.end(), next.inputs().rbegin(), next.inputs().rend());
    } else {
      parts.push_back(next);
    }
  }
  return parts;
}

/// One factor for each channel of each image.
bool is_gate(const Value& factor, const Value& x) {
  return has_rows(factor) && x.rank() > 2 && factor.rank() == x.rank() &&
         factor.shape()[0] == x.shape()[0] && factor.shape().back() == x.shape().back() &&
         size_of(factor) == x.shape()[0] * x.shape().back();
}

Value fuse_scaling(const Value& dense, const Uses& uses) {
  if (dense.input(0).rank() < 3 || !uses.is_read_once(dense.input(0))) return dense;
  const Activated activated = as_activated(dense.input(0), uses);
  Value x = activated.x;
  if (uses.reads(x) != activated.reads) return dense;
  const auto take_per_channel = [&x](const Op& op) {
    if (!x.is(op) || !is_per_channel(x.input(1), x.input(0))) return Value();
    return std::exchange(x, Value(x.input(0))).input(1);
  };
  const Value shift = take_per_channel(opcode::add);
  if (!x.is(opcode::multiply) || (shift && !uses.is_read_once(x))) return dense;
  const int side = size_of(x.input(0)) < size_of(x.input(1)) ? 0 : 1;
  const Value scale = x.input(side);
  x = Value(x.input(1 - side));
  if (!has_rows(x) || (!is_per_channel(scale, x) && !is_gate(scale, x))) return dense;
  const Value center = uses.is_read_once(x) ? take_per_channel(opcode::subtract) : Value();

  Draft<FusedDense> draft = dense_draft(dense, channel_parts(x));
  draft.layout.center = draft.add(center);
  draft.layout.scale = draft.add(scale);
  draft.layout.shift = draft.add(shift);
  draft.layout.before = activated.activation;
  return draft.make(opcode::fused_dense, {}, dense.shape());
}

Value fuse_residual(const Value& sum, const Uses& uses) {
  for (const int side : {1, 0}) {
    const Value& dense = sum.input(side);
    const Value& addend = sum.input(1 - side);
    if (!is_fusable_dense(dense) || !uses.is_read_once(dense) || addend.shape() != dense.shape() ||
        !has_rows(addend))
      continue;
    auto draft = dense.is(opcode::fused_dense) ? Draft<FusedDense>::of(dense)
                                               : dense_draft(dense, {dense.input(0)});
    Pointwise& product = draft.layout.product;
    if (product.addend || product.activation != Activation::kNone) continue;
    product.addend = draft.add(addend);
    return draft.make(opcode::fused_dense, {}, sum.shape());
  }
  return sum;
}

Value fuse_around_dense(const Value& value, const Uses& uses) {
  if (!is_fusable(value)) return value;
  if (value.is(opcode::packed_dense)) return fuse_scaling(value, uses);
  if (value.is(opcode::add)) return fuse_residual(value, uses);
  const auto [dense, activation, reads] = as_activated(value, uses);
  if (activation == Activation::kNone || !dense.is(opcode::fused_dense) ||
      uses.reads(dense) != reads)
    return value;
  auto draft = Draft<FusedDense>::of(dense);
  if (std::exchange(draft.layout.product.activation, activation) != Activation::kNone) return value;
  return draft.make(opcode::fused_dense, {}, value.shape());
}

/// Each part is then copied once, however deep it lay.
Value flatten_concatenation(const Value& value, const Uses& uses) {
  if (!value.is(opcode::concatenate)) return value;
  Values parts;
  for (const Value& part : value.inputs()) {
    if (part.is(opcode::concatenate) && part.attributes() == value.attributes() &&
        uses.is_read_once(part)) {
      parts.insert(parts.end(), part.inputs().begin(), part.inputs().end());
    } else {
      parts.push_back(part);
    }
  }
  return with_inputs(value, std::move(parts));
}

/// A block that has no projection yet, or a depthwise convolution that could become one.
bool is_open_block(const Value& value) {
  if (value.is(opcode::depthwise_block))
    return !parameters_of(value).get<DepthwiseBlock>().project.weights;
  return value.is(opcode::conv) && value.rank() == 4 && has_rows(value) && !is_in_loop(value) &&
         can_convolve_by_lines(convolution_of(value));
}

Draft<DepthwiseBlock> block_draft(const Value& conv, const Value& image) {
  Draft<DepthwiseBlock> draft{{outline_of(conv.input(0))}};
  draft.layout = {draft.add(conv.input(1)), draft.add(image), draft.add(bias_of(conv)),
                  activation_of(conv)};
  return draft;
}

Draft<DepthwiseBlock> block_draft(const Value& open) {
  return open.is(opcode::conv) ? block_draft(open, open.input(0)) : Draft<DepthwiseBlock>::of(open);
}

Value fuse_expansion(const Value& conv, const Uses& uses) {
  const Value& dense = conv.input(0);
  if (!dense.is(opcode::packed_dense) || !is_fusable(dense) || !uses.is_read_once(dense))
    return conv;
  // The kernel passes over either the image or the weights many times.
  const Value& image = dense.input(0);
  const int64_t reread = smaller(size_of(image) / image.shape()[0], size_of(dense.input(1)));
  if (2 * image.shape().back() > dense.shape().back() || reread > cache_floats() / 4) return conv;
  Draft<DepthwiseBlock> draft = block_draft(conv, image);
  draft.layout.expand = draft.add_product(dense);
  return draft.make(opcode::depthwise_block, conv.attributes(), conv.shape());
}

Value fuse_projection(const Value& dense, const Uses& uses, int threads) {
  const auto* fused = parameters_of(dense).find<FusedDense>();
  if (fused != nullptr && fused->scale) return dense;
  const Value block = fused != nullptr ? fused->parts[0].of(dense) : dense.input(0);
  if (!is_open_block(block) || !uses.is_read_once(block)) return dense;
  // Threads can then divide only the lines, and each expands some of its neighbours' too.
  const Convolution conv = convolution_of(block);
  const WindowAxis& height = conv.window.axes[1];
  const bool has_enough_lines =
      threads == 1 || conv.samples * height.positions >= int64_t{4} * threads * (height.span() - 1);
  if (!has_enough_lines || size_of(block) / conv.samples < cache_floats() / 4 ||
      size_of(dense.input(1)) > cache_floats() / 4)
    return dense;
  Draft<DepthwiseBlock> draft = block_draft(block);
  draft.layout.project = draft.add_product(dense);
  return draft.make(opcode::depthwise_block, block.attributes(), dense.shape());
}

bool sums_pixels_of_block(const Value& value) {
  if (!value.is(opcode::reduce) || !has_rows(value) || !is_open_block(value.input(0))) return false;
  const Reduction reduction = reduction_of(value);
  const Shape& image = value.input(0).shape();
  return reduction.reducer == Reducer::kSum && reduction.outer == image[0] &&
         reduction.inner == image.back();
}

/// The global pool of squeeze-and-excite is left with one term for each line.
Values fuse_pixel_sums(const Values& roots) {
  std::unordered_set<Value> summed;
  for (const Value& value : topological_order(roots)) {
    if (sums_pixels_of_block(value)) summed.insert(value.input(0));
  }
  if (summed.empty()) return roots;
  const Values fused = map_graph(roots, [&summed](const Value& old, Values inputs) {
    if (sums_pixels_of_block(old)) {
      const Value line_sums = result_of(inputs[0].input(0), 1);
      const Attributes over_lines = with(old.attributes(), {{"first", 1}, {"last", 2}});
      return ops::reshape(make_op(opcode::reduce, {line_sums}, over_lines), old.shape());
    }
    Value value = with_inputs(old, std::move(inputs));
    if (!summed.contains(old)) return value;
    return result_of(
        block_draft(value).make(opcode::summing_depthwise_block, old.attributes(), old.shape()), 0);
  });
  // Two sums of one block must read one result.
  return merge_duplicates(fused);
}

}  // namespace

Values fuse_into_products(const Values& roots) {
  Values fused = roots;
  for (const auto rule :
       {fuse_epilogue_past_pool, fuse_pool, fuse_around_dense, flatten_concatenation})
    fused = rewrite(fused, rule);
  return fused;
}

Values fuse_depthwise_blocks(const Values& roots, int threads) {
  return fuse_pixel_sums(rewrite(roots, [threads](const Value& value, const Uses& uses) {
    if (is_fusable_dense(value)) return fuse_projection(value, uses, threads);
    return value.is(opcode::conv) && is_open_block(value) ? fuse_expansion(value, uses) : value;
  }));
}

}  // namespace cnnkit::cpu

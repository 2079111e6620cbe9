#include <algorithm>
#include <cmath>

#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/rules.h"
#include "ops/window.h"
#include "plan/passes.h"

namespace cnnkit {
namespace {

/// In its first operand, and read by nothing else.
bool commutes_with_maximum(const Value& x, const Uses& uses) {
  const bool leaks_upward = function_of(x) == Function::kLeakyRelu && x.input(1).rank() == 0 &&
                            scalar_of(x.input(1)).value_or(0) > 0;
  const bool shifts =
      adds_bias(x) || (x.is(opcode::subtract) && is_per_channel(x.input(1), x.input(0)));
  return (has_trait(x, Trait::kIncreasing) || shifts || leaks_upward) && uses.is_read_once(x);
}

/// Whether it scales each channel of an increasing function of a convolution, as a frozen
/// BatchNormalization behind an activation does.
bool scales_activated_conv(const Value& x, const Uses& uses) {
  if (!x.is(opcode::multiply) || !is_per_channel(x.input(1), x.input(0)) || !uses.is_read_once(x) ||
      is_infinite_somewhere(x.input(1)))
    return false;
  const Value* source = &x.input(0);
  while (commutes_with_maximum(*source, uses)) source = &source->input(0);
  return source->is(opcode::conv) && uses.is_read_once(*source);
}

/// A maximum commutes with an increasing function, which then sees only the pooled image. Under a
/// negative scale the minimum wins, so the convolution negates the channels whose `signs` are -1.
Value pool_first(const Value& pool, const Value& x, const Uses& uses, Value signs = {}) {
  if (!signs && scales_activated_conv(x, uses)) {
    signs = ops::where(ops::less(x.input(1), 0.0), -1.0, 1.0);
  } else if (!commutes_with_maximum(x, uses)) {
    if (!signs) return with_inputs(pool, {x});
    return with_inputs(pool, {with_inputs(x, {x.input(0), x.input(1) * signs})}) * signs;
  }
  Values operands = x.inputs();
  operands[0] = pool_first(pool, operands[0], uses, signs);
  return with_inputs(x, std::move(operands));
}

/// With ReLU last, its gradient reads the output that the next layer keeps anyway.
Value drop_first(const Value& dropout, const Uses& uses) {
  const Value& x = dropout.input(0);
  if (!x.is(opcode::relu) || !uses.is_read_once(x)) return dropout;
  return ops::relu(with_inputs(dropout, {x.input(0)}));
}

/// The options by which a window would itself add the zeros of the "pad" that it reads, if it can.
std::optional<Attributes> with_own_padding(const Value& windowed) {
  const Value& pad = windowed.input(0);
  if (!pad.is(opcode::pad) || pad.attributes().real("value", 0.0) != 0 ||
      windowed.attributes().text("padding", "valid") != "valid") {
    return {};
  }
  Integers pads;
  for (const char* side : {"before", "after"}) {
    const Integers counts = pad.attributes().integers(side);
    if (counts.front() != 0 || counts.back() != 0) return {};
    pads.insert(pads.end(), counts.begin() + 1, counts.end() - 1);
  }
  return with(windowed.attributes(), {{"padding", "explicit"}, {"pads", pads}});
}

Value absorb_padding(const Value& conv) {
  const std::optional<Attributes> padded = with_own_padding(conv);
  return padded ? make_op(opcode::conv, {conv.input(0).input(0), conv.input(1)}, *padded) : conv;
}

/// A pool ignores its own padding. Zeros change no maximum of a rectified image either.
Value reorder_max_pool(const Value& pool, const Uses& uses) {
  const Value& x = pool.input(0);
  const std::optional<Attributes> padded = with_own_padding(pool);
  if (!padded || !x.input(0).is(opcode::relu)) return pool_first(pool, x, uses);
  const Integers window = padded->integers("window");
  const Integers pads = padded->integers("pads");
  for (size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] >= window[i % window.size()]) return pool;
  }
  return make_op(opcode::max_pool, {x.input(0)}, *padded);
}

Value pointwise_as_dense(const Value& conv) {
  const Convolution shape = convolution_of(conv);
  const Window& window = shape.window;
  if (shape.groups > 1 || window.taps() > 1 || window.is_padded() ||
      window.positions() != window.pixels()) {
    return conv;
  }
  return ops::dense(conv.input(0),
                    ops::reshape(conv.input(1), {shape.in_channels, shape.out_channels}),
                    {.bfloat16 = conv.attributes().flag("bfloat16")});
}

/// Folds a shift or scale of each channel, such as a frozen BatchNormalization, into the kernel
/// and bias before it.
Value fold_into_product(const Value& value, const Uses& uses) {
  const Value& x = value.input(0);
  const Value& operand = value.input(1);
  if (!is_per_channel(operand, x) || !uses.is_read_once(x)) return value;
  const Value bias = adds_bias(x) ? x.input(1) : Value();
  const Value& product = bias ? x.input(0) : x;
  if ((!product.is(opcode::conv) && !product.is(opcode::dense)) || !uses.is_read_once(product)) {
    return value;
  }
  if (value.is(opcode::multiply)) {
    // The product would add infinities of both signs.
    if (is_infinite_somewhere(operand)) return value;
    const Value scaled = with_inputs(product, {product.input(0), product.input(1) * operand});
    return bias ? scaled + bias * operand : scaled;
  }
  const Value shift = value.is(opcode::add) ? operand : -operand;
  return product + (bias ? bias + shift : shift);
}

Value reorder(const Value& value, const Uses& uses) {
  if (value.is(opcode::max_pool)) return reorder_max_pool(value, uses);
  if (value.is(opcode::dropout)) return drop_first(value, uses);
  if (value.is(opcode::conv)) return pointwise_as_dense(absorb_padding(value));
  if (value.is(opcode::add) || value.is(opcode::subtract) || value.is(opcode::multiply))
    return fold_into_product(value, uses);
  return value;
}

}  // namespace

bool adds_bias(const Value& value) {
  return value.is(opcode::add) && is_per_channel(value.input(1), value.input(0));
}

bool is_infinite_somewhere(const Value& x) {
  const auto is_infinite = [](float value) { return std::isinf(value); };
  return x.constant() != nullptr && x.dtype() == DType::kFloat32 &&
         std::ranges::any_of(x.constant()->values(), is_infinite);
}

bool is_per_channel(const Value& operand, const Value& x) {
  return operand.rank() == 1 && x.rank() > 1 && !has_rows(operand) &&
         operand.shape()[0] == x.shape().back();
}

Values reorder_layers(const Values& roots) { return rewrite(roots, reorder); }

}  // namespace cnnkit

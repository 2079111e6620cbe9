#include "plan/stacking.h"

#include <algorithm>

#include "ops/control.h"
#include "ops/layout.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

bool joins_batches(const Value& value) {
  if (!value.is(opcode::concatenate) || has_rows(value)) return false;
  return std::ranges::all_of(value.inputs(), [&value](const Value& part) {
    return has_rows(part) && part.shape() == value.input(0).shape();
  });
}

/// Asked of values that have no rows of their own.
bool ignores_order(const Value& value) {
  return value.is(opcode::sum) || value.is(opcode::mean) || value.is(opcode::max) ||
         value.is(opcode::moments) || value.is(opcode::extent);
}

}  // namespace

const Stacking::Stack* Stacking::stack_of(const Value& value) const {
  const auto found = stacks_.find(value);
  return found == stacks_.end() ? nullptr : &found->second;
}

Value Stacking::held_like(const Value& value, Value twin) {
  if (const Stack* stack = stack_of(value)) stacks_.emplace(twin, *stack);
  return twin;
}

Value Stacking::in_true_order(const Value& value) const {
  const Stack* stack = stack_of(value);
  if (stack == nullptr) return value;
  const Value blocks = ops::reshape(value, {stack->rows, stack->parts, -1});
  return ops::reshape(ops::transpose(blocks, {1, 0, 2}), value.shape());
}

Value Stacking::interleaved(const Values& parts) {
  Shape shape = parts[0].shape();
  const Stack stack{std::ssize(parts), shape[0]};
  Values lines;
  for (const Value& part : parts) lines.push_back(ops::reshape(part, {stack.rows, -1}));
  shape[0] *= stack.parts;
  // A value of its own, even where the reshape would change nothing.
  Value value = make_op(opcode::reshape, {ops::concatenate(lines, 1)}, {{"shape", shape}});
  stacks_.emplace(value, stack);
  return value;
}

Value Stacking::drawing_in_true_order(const Value& value, Stack stack) const {
  const int64_t block = size_of(value) / (stack.parts * stack.rows);
  const auto part = static_cast<int64_t>(count_along(value, ops::all_axes(value))) / stack.parts;
  return make_op(op_of(value), value.inputs(),
                 with(value.attributes(), {{"interleaving", Integers{stack.parts, block, part}}}));
}

/// A slice along the first axis keeps its rows if it takes just one of the parts.
Value Stacking::sliced(const Value& slice) const {
  const Value& whole = slice.input(0);
  const Stack stack = stacks_.at(whole);
  const StridedCopy copy = layout_change_of(slice).value_or(LayoutChange()).copies.at(0);
  const int64_t size = size_of(whole) / stack.parts;
  const BatchSize& batch = whole.node()->batch;
  // Plain bounds count the rows of all ranks, so they can match one rank's part only by chance.
  const bool is_comparable =
      batch.rows == batch.rows_of_all_ranks || slice.attributes().contains("parts");
  if (!is_comparable || copy.extents != Shape{size} || copy.source_strides[0] != 1 ||
      copy.source_offset % size != 0) {
    return with_inputs(slice, {in_true_order(whole)});
  }
  const int64_t part = copy.source_offset / size;
  const Value blocks = ops::reshape(whole, {stack.rows, stack.parts, -1});
  return ops::reshape(ops::slice(blocks, 1, part, part + 1), slice.shape());
}

Value Stacking::rebuild(const Value& old, Values operands) {
  Value value = with_inputs(old, operands);
  const auto stacked =
      std::ranges::find_if(operands, [this](const Value& x) { return stack_of(x); });
  if (value.is(opcode::result) && operands[0].is(opcode::gradients)) {
    return held_like(operands[0].input(value.attributes().integer("index") + 1), value);
  }
  if (stacked == operands.end()) return joins_batches(value) ? interleaved(operands) : value;
  if (value.is(opcode::gradients)) return value;

  const Stack stack = *stack_of(*stacked);
  const bool agree = std::ranges::all_of(operands, [&](const Value& operand) {
    return !has_rows(operand) || (stack_of(operand) != nullptr && *stack_of(operand) == stack);
  });
  if (agree && has_rows(value) && value.shape()[0] % (stack.parts * stack.rows) == 0) {
    Value kept = has_trait(value, Trait::kRandom) ? drawing_in_true_order(value, stack) : value;
    stacks_.emplace(kept, stack);
    return kept;
  }
  if (ignores_order(value)) return value;
  if (value.is(opcode::slice)) return sliced(value);
  if (value.is(opcode::split)) {
    Values parts = op_of(value).lower(value).results();
    for (Value& part : parts) part = sliced(part);
    return make_tuple(std::move(parts));
  }
  for (Value& operand : operands) operand = in_true_order(operand);
  return with_inputs(old, std::move(operands));
}

}  // namespace cnnkit

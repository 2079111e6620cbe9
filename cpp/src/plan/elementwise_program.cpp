#include "plan/elementwise_program.h"

#include <algorithm>

#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/layout.h"
#include "ops/reduction.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

Shape shape_at_rank(const Value& operand, int rank) {
  Shape shape = operand.shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

/// Empty unless the repeated axes are adjacent.
std::optional<Repetition> repetition_of(const Value& operand, const Value& result) {
  const Shape stored = shape_at_rank(operand, result.rank());
  const Shape& full = result.shape();
  Repetition repetition;
  int axis = result.rank() - 1;
  for (; axis >= 0 && stored[axis] == full[axis]; --axis) repetition.inner *= full[axis];
  for (; axis >= 0 && stored[axis] == 1; --axis) repetition.repeat *= full[axis];
  for (; axis >= 0; --axis) {
    if (stored[axis] != full[axis]) return {};
  }
  if (repetition.repeat == 1) return Repetition{};
  repetition.periodic = !has_rows(operand) && size_of(operand) == repetition.inner;
  if (repetition.periodic) repetition.repeat = 1;
  return repetition;
}

Value tile_operands(const Value& value, const Uses& /*uses*/) {
  const std::optional<Function> function = function_of(value);
  if (!function) return value;
  Values operands = value.inputs();
  for (int i = 0; i < operand_count(*function); ++i) {
    if (repetition_of(operands[i], value)) continue;
    const Value aligned = ops::reshape(operands[i], shape_at_rank(operands[i], value.rank()));
    Shape shape = value.shape();
    if (has_rows(value)) shape[0] = aligned.shape()[0];
    operands[i] = make_op(opcode::tile, {aligned}, {{"shape", shape}});
  }
  if (value.is(opcode::broadcast) && operands[0].shape() == value.shape() &&
      has_rows(operands[0]) == has_rows(value)) {
    return operands[0];
  }
  return with_inputs(value, std::move(operands));
}

template <class List, class Item>
int index_in(const List& list, const Item& item) {
  const auto found = std::find(list.begin(), list.end(), item);
  return found == list.end() ? -1 : static_cast<int>(found - list.begin());
}

}  // namespace

Values tile_irregular_broadcasts(const Values& roots) { return rewrite(roots, tile_operands); }

ElementwiseProgram compile_elementwise(const Step& step) {
  ElementwiseProgram program;
  const auto load_of = [&step](const Value& node, int position) {
    const Value& operand = node.input(position);
    const Repetition repetition =
        is_column_sum(node) ? Repetition{} : repetition_of(operand, node).value_or(Repetition{});
    return ElementwiseProgram::Load{index_in(step.inputs, storage_of(operand)), repetition,
                                    operand.dtype()};
  };
  const auto operands_of = [](const Value& node) {
    return operand_count(function_of(node).value_or(Function::kCopy));
  };
  for (const Value& node : step.nodes) {
    for (int i = 0; i < operands_of(node); ++i) {
      const auto load = load_of(node, i);
      if (load.input >= 0 && index_in(program.loads, load) < 0) program.loads.push_back(load);
    }
  }

  Values computed;
  for (const Value& node : step.nodes) {
    std::array<int, 3> slots = {-1, -1, -1};
    for (int i = 0; i < operands_of(node); ++i) {
      const int earlier = index_in(computed, storage_of(node.input(i)));
      slots[i] = earlier >= 0 ? static_cast<int>(program.loads.size()) + earlier
                              : index_in(program.loads, load_of(node, i));
    }
    const int output = index_in(step.outputs, node);
    if (const std::optional<Function> function = function_of(node)) {
      const auto rate = static_cast<float>(node.attributes().real("rate", 0.0));
      const auto seed = static_cast<uint64_t>(node.attributes().integer("seed", 0));
      const Integers held = node.attributes().integers("interleaving", Integers{1, 1, 0});
      const DType operand_dtype = node.input(*function == Function::kWhere ? 1 : 0).dtype();
      program.instructions.push_back({*function,
                                      slots,
                                      output,
                                      node.dtype(),
                                      operand_dtype,
                                      rate,
                                      seed,
                                      {held[0], held[1], held[2]}});
      program.size = size_of(node);
      computed.push_back(node);
    } else {
      program.sums.push_back({slots[0], size_of(node), output});
      program.size = size_of(node.input(0));
    }
  }
  return program;
}

}  // namespace cnnkit

// The inside of a Value.
#pragma once

#include "cnnkit/graph.h"
#include "graph/op.h"

namespace cnnkit {

/// The batch that a plan is made for. Zero in a symbolic graph.
struct BatchSize {
  int64_t rows = 0;
  int64_t rows_of_all_ranks = 0;
};

struct Node {
  const Op* op = nullptr;
  Values inputs = {};
  Attributes attributes = {};
  Shape shape = {};
  Batching batching = Batching::kWhole;
  BatchSize batch = {};
  std::optional<Tensor> constant = {};
  std::optional<Variable> variable = {};

  /// Frees a chain of any length without recursion.
  static void destroy(const Node* node);
};

inline constexpr int kMaxRank = 12;

Value make_value(Node node);

/// apply_op for the planner: it accepts internal ops too.
Value make_op(std::string_view op, Values inputs, Attributes attributes = {});
/// For a back end's own ops, which are in no table.
Value make_op(const Op& op, Values inputs, Attributes attributes);

/// The same op on other inputs, or `value` itself if they are the same.
Value with_inputs(const Value& value, Values inputs);

/// Input number `index` of a plan.
Value batch_input(Shape shape, BatchSize batch, int64_t index);

/// Has the shape and rows of `like` but no elements, so that it keeps no buffer alive.
Value outline_of(const Value& like);

/// Its memory is one equal block for each row of the batch, so it can be computed row by row.
inline bool has_rows(const Value& value) { return value.node()->batching == Batching::kRows; }
inline bool is_summed(const Value& value) { return value.node()->batching == Batching::kSummed; }
/// The step that computes it can take the batch a few rows at a time.
inline bool works_by_rows(const Value& value) { return has_rows(value) || is_summed(value); }
inline int64_t size_of(const Value& value) { return element_count(value.shape()); }

/// The number in a constant of one element.
std::optional<float> scalar_of(const Value& value);

}  // namespace cnnkit

template <>
struct std::hash<cnnkit::Value> {
  size_t operator()(const cnnkit::Value& value) const noexcept {
    return std::hash<const void*>{}(value.node());
  }
};

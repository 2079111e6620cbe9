// What the engine knows about an op, and the table of all ops.
#pragma once

#include <span>
#include <string_view>

#include "cnnkit/graph.h"

namespace cnnkit {

/// How a value relates to the batch. Known only once shapes are concrete.
enum class Batching : uint8_t {
  kWhole,   // has no rows of its own, and needs all of each input
  kRows,    // each row depends only on the same row of its inputs
  kSummed,  // a sum of one term for each row
};

inline constexpr int kManyInputs = 1 << 16;

struct Op {
  std::string_view name;
  int min_inputs = 1;
  int max_inputs = min_inputs;
  /// The names of the attributes that it accepts, separated by spaces.
  std::string_view options = {};

  /// A macro: apply_op returns this expression, so no node ever has this op.
  Value (*define)(const Values& inputs, const Attributes& attributes) = nullptr;

  /// Checks inputs and attributes. Extents may be kUnknown.
  Shape (*shape)(const Values& inputs, const Attributes& attributes) = nullptr;
  /// Asked only when some input has rows. Null means kWhole.
  Batching (*batching)(const Node& node) = nullptr;
  /// One for each input, empty where none flows. Shapes are concrete.
  Values (*gradient)(const Value& self, const Value& upstream) = nullptr;
  /// The same value in simpler ops, given concrete shapes. It is applied before differentiation
  /// if the op has no gradient rule, and otherwise after.
  Value (*lower)(const Value& self) = nullptr;

  /// Made only by the planner, which vouches for its operands. apply_op refuses it.
  bool internal = false;
};

/// Throws if there is none.
const Op& find_op(std::string_view name);

// One table for each file in ops/.
std::span<const Op> accuracy_ops();
std::span<const Op> activation_ops();
std::span<const Op> control_ops();
std::span<const Op> conv_ops();
std::span<const Op> elementwise_ops();
std::span<const Op> image_ops();
std::span<const Op> layout_ops();
std::span<const Op> logit_ops();
std::span<const Op> loss_ops();
std::span<const Op> matmul_ops();
std::span<const Op> normalization_ops();
std::span<const Op> pool_ops();
std::span<const Op> reduction_ops();
std::span<const Op> target_ops();

}  // namespace cnnkit

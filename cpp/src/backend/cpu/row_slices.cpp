#include "backend/cpu/row_slices.h"

#include <algorithm>
#include <unordered_set>

#include "backend/cpu/fused_normalization.h"
#include "backend/cpu/machine.h"
#include "backend/cpu/narrow_storage.h"
#include "backend/cpu/own_ops.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/rules.h"

namespace cnnkit::cpu {
namespace {

int64_t pixels_of(const Value& image) { return extent_of_axes(image.shape(), 0, image.rank() - 1); }

/// `pixels` are those of the whole batch.
bool treats_pixels_alone(const Value& node, int64_t pixels) {
  const auto has_others = [pixels](const Value& value) {
    return has_rows(value) && pixels_of(value) != pixels;
  };
  if (has_others(node) || std::ranges::any_of(node.inputs(), has_others)) return false;
  if (is_column_sum(node)) return pixels_of(node) == 1;
  if (function_of(node)) {
    const auto varies_by_place = [](const Value& operand) {
      return !has_rows(operand) && operand.rank() > 0 && pixels_of(operand) > 1;
    };
    return !has_trait(node, Trait::kRandom) && std::ranges::none_of(node.inputs(), varies_by_place);
  }
  return node.is(opcode::dense) || node.is(opcode::packed_dense) ||
         node.is(opcode::dense_input_gradient) || node.is(opcode::dense_kernel_gradient) ||
         node.is(opcode::normalize) || node.is(opcode::deactivate) ||
         node.is(opcode::denormalize) || node.is(opcode::moment_sums) ||
         node.is(opcode::narrowing_moment_sums);
}

}  // namespace

int64_t slices_per_row(const Stage& stage, int64_t batch_rows) {
  // Enough to repay a product's pass over its weights.
  constexpr int64_t kEnoughPixels = 128;
  const Values& operands = stage.steps[0].nodes[0].inputs();
  const auto image = std::ranges::find_if(operands, has_rows);
  if (image == operands.end()) return 1;
  const int64_t pixels = pixels_of(*image);
  if (pixels % batch_rows != 0) return 1;

  std::unordered_set<Value> images;
  int64_t floats = 0;
  for (const Step& step : stage.steps) {
    for (const Value& node : step.nodes) {
      if (!treats_pixels_alone(node, pixels)) return 1;
    }
    for (const Values* values : {&step.inputs, &step.outputs}) {
      for (const Value& value : *values)
        floats += has_rows(value) && images.insert(value).second ? size_of(value) / batch_rows : 0;
    }
  }
  const int64_t per_row = pixels / batch_rows;
  int64_t slices = 1;
  for (int64_t count = 2; count <= per_row / kEnoughPixels; ++count) {
    if (floats / slices <= cache_floats() / 4) break;
    if (per_row % count == 0) slices = count;
  }
  return slices;
}

}  // namespace cnnkit::cpu

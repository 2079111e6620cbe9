// Ops that do the work of several layers in one kernel, so that what passes between those stays in
// the cache. The first input of each is an outline of what its main product reads.
#pragma once

#include <vector>

#include "backend/cpu/activation.h"
#include "graph/node.h"

namespace cnnkit::opcode {

/// Its parameters are a FusedDense.
extern const Op fused_dense;
/// Their parameters are a DepthwiseBlock, and their attributes those of its convolution. The second
/// has another result: the sum of each line of the first, as (samples, lines, channels).
extern const Op depthwise_block, summing_depthwise_block;

}  // namespace cnnkit::opcode

namespace cnnkit::cpu {

/// Which of its step's inputs an operand is, if the op has it. A step leaves out the outline.
struct Operand {
  int index = -1;

  /// Appends `value` to the inputs of a fused op, unless it is empty.
  static Operand add(Values& inputs, const Value& value) {
    if (!value) return {};
    inputs.push_back(value);
    return {static_cast<int>(inputs.size()) - 2};
  }
  explicit operator bool() const { return index >= 0; }
  Value of(const Value& node) const { return *this ? node.input(index + 1) : Value(); }
  bool operator==(const Operand&) const = default;
};

/// activation(x times packed weights + bias + addend)
struct Pointwise {
  Operand weights;
  Operand bias;
  Operand addend;
  Activation activation = Activation::kNone;
  /// The weights are in pairs of bfloat16.
  bool rounds = false;

  bool operator==(const Pointwise&) const = default;
};

/// Without a scale, its x is the one part. With one, x is before((parts, joined along the channels,
/// - center) * scale + shift). The scale may be one for each sample.
struct FusedDense {
  Pointwise product;
  std::vector<Operand> parts;
  Operand center;
  Operand scale;
  Operand shift;
  Activation before = Activation::kNone;

  bool operator==(const FusedDense&) const = default;
};

/// A depthwise convolution, perhaps between two 1x1 convolutions.
struct DepthwiseBlock {
  Operand kernel;
  Operand image;
  Operand bias;
  Activation activation = Activation::kNone;
  Pointwise expand;
  Pointwise project;

  bool operator==(const DepthwiseBlock&) const = default;
};

}  // namespace cnnkit::cpu

// What the kernels of fused ops share.
#pragma once

#include "backend/cpu/fused_ops.h"
#include "backend/cpu/kernels/pairs.h"

namespace cnnkit::cpu {

/// Null if the op lacks that operand.
inline const float* address_of(const Call& call, Operand operand, int64_t offset = 0) {
  return operand ? call.inputs[operand.index] + offset : nullptr;
}

/// A product with packed weights. If those are in pairs, it rounds its A on the way in.
class PointwiseProduct {
 public:
  PointwiseProduct(const Pointwise& pointwise, int64_t depth, int64_t columns,
                   const Routines& routines);

  /// Their depth counts numbers, not pairs.
  const Panels& panels() const { return panels_; }
  bool rounds() const { return pairs_ != nullptr; }
  int64_t weight_floats() const { return panels_.count() * panel_floats_; }
  /// Whether the depth may be cut at multiples of this.
  bool can_cut_at(int64_t depth) const;
  int64_t scratch_floats(int64_t most_pixels) const;

  /// For those pixels of the result, but for its A. Only `multiply` can run it, or a part of it.
  Product product(const Call& call, Range pixels) const;
  void multiply(const Product& product, float* scratch) const;

 private:
  const Routines& routines_;
  const PairRoutines* pairs_;
  Pointwise pointwise_;
  Panels panels_;
  int64_t panel_floats_;
};

}  // namespace cnnkit::cpu

// What the kernels of fused_normalization.h share.
#pragma once

#include "backend/cpu/channel_passes.h"
#include "backend/cpu/fused_normalization.h"
#include "backend/cpu/kernels/kernel.h"

namespace cnnkit::cpu {

/// For an op whose first operands are a normalizer.
inline Normalizer normalizer_in(const Call& call, Function activation) {
  return {activation, call.inputs[1], call.inputs[2], call.inputs[3]};
}

/// Finds a step's images, of which some may be in bfloat16.
class StoredImages {
 public:
  explicit StoredImages(const Step& step);

  Stored input(const Call& call, int index) const {
    return {call.inputs[index], are_narrow_[index]};
  }
  /// The first output.
  Stored result(const Call& call) const { return {call.outputs[0], is_result_narrow_}; }
  /// From element `at` of the images, given the operands of a "denormalize" from input `first` on.
  Denormalizing denormalizing(const Call& call, int first, int64_t at, int64_t pixels,
                              int64_t channels, float* result, int64_t result_stride) const;

 private:
  std::vector<bool> are_narrow_;
  bool is_result_narrow_;
};

/// Outputs 1 and 2 of a "deactivate". The loops add a part of the batch at a time in the scratch,
/// and the parts are added in float64 at the start of the state.
class GradientTotals {
 public:
  explicit GradientTotals(int64_t channels);

  int64_t scratch_floats() const { return 2 * stride_; }
  int64_t state_floats() const { return 4 * stride_; }
  GradientSums begin(const Call& call) const;
  void take_part(const Call& call) const;
  void end(const Call& call) const;

 private:
  int64_t channels_;
  int64_t stride_;
};

}  // namespace cnnkit::cpu

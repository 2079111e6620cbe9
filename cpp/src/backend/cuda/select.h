// Rewrites convolutions into the form that cuDNN takes.
#pragma once

#include "backend/cuda/descriptors.h"
#include "plan/schedule.h"

namespace cnnkit::cuda {

/// What the settings and the card allow.
struct Rounding {
  bool tf32;
  bool bfloat16;  ///< for the products that have the attribute "bfloat16"
};

/// Each convolution becomes a "cudnn_convolution" with the attributes "direction" and "precision",
/// between the transposes, padding, "crop", "to_bfloat16" and "from_bfloat16" that it needs.
void select_kernels(LoweredGraph& graph, Rounding rounding);

Precision precision_of_product(const Value& product, Rounding rounding);

SchedulePolicy schedule_policy();

}  // namespace cnnkit::cuda

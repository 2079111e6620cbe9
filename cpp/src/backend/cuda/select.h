// Rewrites ops into the forms that cuDNN and the kernels take.
#pragma once

#include "backend/cuda/descriptors.h"
#include "plan/schedule.h"

namespace cnnkit::cuda {

/// What the settings and the card allow.
struct Rounding {
  bool tf32;
  bool bfloat16;  ///< for the products that have the attribute "bfloat16"
};

struct CudnnParameters {
  Convolution conv;
  Direction direction;
  Precision precision;
};

/// Each convolution becomes a "cudnn_convolution" with CudnnParameters, between the transposes,
/// padding and casts that it needs, and a "crop" whose parameters are a LayoutChange. Whole numbers
/// are reduced and scattered as int64.
void select_kernels(LoweredGraph& graph, Rounding rounding);

Precision precision_of_product(const Value& product, Rounding rounding);

SchedulePolicy schedule_policy();

}  // namespace cnnkit::cuda

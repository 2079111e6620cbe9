// Stores in bfloat16 the two images that BatchNormalization's passes send through memory in
// training: the layer's input, and the gradient ahead of its activation.
//
// The pass that sums the moments also rounds, so a product writes its float32 only to the cache,
// and the statistics are those of the rounded numbers.
#pragma once

#include "graph/node.h"

namespace cnnkit::opcode {

/// (x). Its results are x in bfloat16, and the "moment_sums" of that.
extern const Op narrowing_moment_sums;

}  // namespace cnnkit::opcode

namespace cnnkit::cpu {

/// Gives the attribute "may_narrow" to the moments of each product that may round. Call it before a
/// kernel is chosen for that, which may not.
Values mark_rounded_moments(const Values& roots);

/// Narrows each such image that only the ops of fused_normalization.h read.
Values narrow_normalized_images(const Values& roots);

}  // namespace cnnkit::cpu

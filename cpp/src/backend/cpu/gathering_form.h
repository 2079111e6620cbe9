// With a stride of 1, an input gradient is a convolution with the flipped kernel. That form gathers
// each pixel from its window, where the gradient's own adds to it once for each tap.
#pragma once

#include "ops/window.h"

namespace cnnkit::cpu {

bool can_gather(const Convolution& conv);
Convolution gathering_form(const Convolution& conv);

/// Rewrites a "conv_input_gradient" that is depthwise or has one group, as a "conv" whose
/// KernelOrigin says that it is flipped.
Value gathering_form(const Value& gradient);

/// Rewrites a "conv" of one group, or either gradient, as an op of the convolution that runs the
/// other way. The channels of the image then lie along the vectors, in place of the filters.
Value mirrored(const Value& value);

}  // namespace cnnkit::cpu

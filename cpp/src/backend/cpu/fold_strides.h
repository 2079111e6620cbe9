// A strided convolution as one of stride 1, so that Winograd applies.
//
// Folding each block of stride x stride pixels into the channels, and the kernel likewise, turns a
// 7x7 kernel of stride 2 into a 4x4 kernel of stride 1 over four times the channels.
#pragma once

#include "ops/window.h"

namespace cnnkit::cpu {

bool can_fold_strides(const Convolution& conv);
Convolution with_strides_folded(const Convolution& conv);

/// Rewrites a "conv" or one of its gradients. A stride that does not divide the kernel leaves gaps
/// in the folded one. So a forward product keeps its true window in a KernelOrigin.
Value fold_strides(const Value& value);

}  // namespace cnnkit::cpu

// The ops that only the CPU has. Whoever makes one gives its shape, as the attribute "shape".
#pragma once

#include "graph/op.h"

namespace cnnkit::opcode {

extern const Op pack, packed_dense, direct_conv, direct_input_gradient;
extern const Op winograd_filter, winograd_conv, winograd_input_gradient, winograd_kernel_gradient;
extern const Op moment_sums, moments_from_sums;

}  // namespace cnnkit::opcode

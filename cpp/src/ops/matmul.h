// The identities of matrix products.
#pragma once

#include "graph/op.h"

namespace cnnkit::opcode {

extern const Op &dense, &dense_input_gradient, &dense_kernel_gradient, &batch_matmul;

}  // namespace cnnkit::opcode

// A GPU made of host memory and loops, on which the tests run the whole CUDA back end.
#pragma once

#include "backend/cuda/runtime.h"

namespace cnnkit::cuda {

// What cuBLAS's and cuDNN's manuals say that the calls compute, knowing nothing of the engine's
// layouts. Both throw at arguments that the library would refuse.
void simulate_gemm(const GemmCall& call, const float* a, const float* b, float* c);
void simulate_convolution(const ConvolutionCall& call, const float* first, const float* second,
                          float* result);

}  // namespace cnnkit::cuda

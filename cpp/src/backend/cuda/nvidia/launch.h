// Starts the launcher on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include "backend/cuda/kernels/launch.h"

namespace cnnkit::cuda {

cudaError_t start_launch(Launch launch, cudaStream_t stream);

}  // namespace cnnkit::cuda

#include "backend/cuda/nvidia/cudnn_engine.h"
#include "backend/cuda/nvidia/libraries.h"
#include "backend/cuda/nvidia/status.h"

namespace cnnkit::cuda {

std::shared_ptr<cudnnContext> open_cudnn(int gpu) {
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnnCreate(&handle), "cudnnCreate");
  return owned(handle, gpu, cudnnDestroy);
}

LibraryCall plan_convolution(const ConvolutionCall& call, cudnnContext* handle,
                             const Streams& streams) {
  const Choice choice = choose_engine(call, {.handle = handle});
  const auto bind = [=](std::span<float* const> buffers) -> Work {
    return [=, pack = describe_buffers(buffers)](int branch) {
      check_cudnn(cudnnSetStream(handle, streams[branch]), "cudnnSetStream");
      check_cudnn(cudnnBackendExecute(handle, choice.plan.handle(), pack.handle()),
                  "cudnnBackendExecute");
    };
  };
  return {ceil_div(choice.workspace_bytes, sizeof(float)), bind};
}

}  // namespace cnnkit::cuda

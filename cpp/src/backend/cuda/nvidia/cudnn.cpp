#include "backend/cuda/nvidia/cudnn_engine.h"
#include "backend/cuda/nvidia/libraries.h"
#include "backend/cuda/nvidia/status.h"

namespace cnnkit::cuda {

CudnnHandles open_cudnn(int gpu) {
  CudnnHandles handles;
  for (std::shared_ptr<cudnnContext>& owner : handles) {
    cudnnHandle_t handle = nullptr;
    check_cudnn(cudnnCreate(&handle), "cudnnCreate");
    owner = owned(handle, gpu, cudnnDestroy);
  }
  return handles;
}

LibraryCall plan_convolution(const ConvolutionCall& call, const CudnnHandles& handles,
                             const Streams& streams) {
  const Choice choice = choose_engine(call, {.handle = handles[0].get()});
  const auto bind = [=](std::span<std::byte* const> buffers) -> Work {
    return [=, pack = describe_buffers(buffers)](int branch) {
      cudnnHandle_t handle = handles[branch].get();
      check_cudnn(cudnnSetStream(handle, streams[branch]), "cudnnSetStream");
      check_cudnn(cudnnBackendExecute(handle, choice.plan.handle(), pack.handle()),
                  "cudnnBackendExecute");
    };
  };
  return {choice.workspace_bytes, bind};
}

}  // namespace cnnkit::cuda

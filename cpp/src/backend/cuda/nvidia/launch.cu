// The only __global__ function.
#include "backend/cuda/nvidia/launch.h"

namespace cnnkit::cuda {
namespace {

struct ThreadBlock {
  template <class Phase>
  CNNKIT_KERNEL void each(const Phase& phase) const {
    phase(static_cast<int>(threadIdx.x));
    __syncthreads();
  }

  CNNKIT_KERNEL void add(int64_t* sum, int64_t term) const {
    atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(term));
  }

  CNNKIT_KERNEL void raise(uint64_t* largest, uint64_t number) const {
    atomicMax(reinterpret_cast<unsigned long long*>(largest),
              static_cast<unsigned long long>(number));
  }

  /// Follows a barrier. The first fence publishes this block's writes, and the second makes those
  /// of the blocks that arrived earlier visible to it. atomicInc wraps round to zero.
  CNNKIT_KERNEL bool arrives_last(unsigned* arrivals, int blocks) const {
    if (blocks == 1) return true;
    bool is_last = false;
    if (threadIdx.x == 0) {
      const auto last = static_cast<unsigned>(blocks - 1);
      __threadfence();
      is_last = atomicInc(arrivals, last) == last;
      __threadfence();
    }
    return __syncthreads_or(is_last) != 0;
  }
};

__global__ void __launch_bounds__(kThreads, 2) run_tasks(const Launch launch) {
  __shared__ SharedMemory shared;
  run_block(launch, static_cast<int>(blockIdx.x), ThreadBlock{}, shared);
}

}  // namespace

cudaError_t start_launch(Launch launch, cudaStream_t stream) {
  void* arguments[] = {&launch};
  return cudaLaunchKernel(run_tasks, launch.blocks, kThreads, arguments, 0, stream);
}

}  // namespace cnnkit::cuda

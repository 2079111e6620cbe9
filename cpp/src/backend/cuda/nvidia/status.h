// Turns the return codes of NVIDIA's libraries into exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include "backend/device.h"
#include "base/check.h"

namespace cnnkit::cuda {

[[noreturn]] inline void fail_call(std::string_view call, std::string_view cause,
                                   bool is_out_of_memory) {
  if (!is_out_of_memory) fail(call, " failed: ", cause);
  throw OutOfMemoryError(join_text("the GPU ran out of memory in ", call,
                                   ". Use a smaller batch_size or a smaller model"));
}

/// The runtime also keeps each failure for cudaGetLastError, where it could be taken for a later
/// call's.
inline void forget_last_error() { static_cast<void>(cudaGetLastError()); }

inline void check_cuda(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  forget_last_error();
  fail_call(call, cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
}

/// Makes a GPU the thread's current one, and then gives the caller's back.
class DeviceGuard {
 public:
  explicit DeviceGuard(int gpu) : status_(cudaGetDevice(&previous_)) {
    switches_ = status_ == cudaSuccess && previous_ != gpu;
    if (status_ == cudaSuccess) status_ = cudaSetDevice(gpu);
  }
  ~DeviceGuard() {
    if (switches_ && cudaSetDevice(previous_) != cudaSuccess) forget_last_error();
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

  cudaError_t status() const { return status_; }

 private:
  int previous_ = 0;
  cudaError_t status_;
  bool switches_;
};

/// Owns a handle or an allocation on a GPU. A destructor has nobody to report to, and freeing fails
/// only after an error that the next call reports too, or as the process ends.
template <class T, class Destroy>
std::shared_ptr<T> owned(T* handle, int gpu, Destroy destroy) {
  return {handle, [gpu, destroy](T* held) {
            if (has_lost_gpus()) return;
            const DeviceGuard guard(gpu);
            if (static_cast<int>(destroy(held)) != 0) forget_last_error();
          }};
}

}  // namespace cnnkit::cuda

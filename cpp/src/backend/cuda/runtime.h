// All that the back end asks of a GPU. nvidia/ implements it, and so does the tests' simulator.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backend/cuda/descriptors.h"

namespace cnnkit::cuda {

struct Launch;

/// cudaMalloc gives this alignment, and cuBLAS needs it of a workspace.
inline constexpr int64_t kAlignment = 256;

/// Queues one launch or library call. Work on different branches may run at the same time.
using Work = std::function<void(int branch)>;

struct LibraryCall {
  int64_t workspace_bytes = 0;
  /// Takes the addresses of the op's two operands, its result, and the workspace.
  std::function<Work(std::span<std::byte* const>)> bind;
};

/// Work runs in the order in which it was queued, while the host goes on. One thread at a time may
/// use a runtime, inside enter(); what it hands out may be destroyed on any thread.
class Runtime {
 public:
  virtual ~Runtime() = default;

  /// Makes this the calling thread's GPU for as long as the result lives.
  virtual std::shared_ptr<void> enter() = 0;
  virtual bool has_bfloat16() const = 0;
  virtual int64_t free_bytes() const = 0;

  /// Both are null if memory has run out.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;
  virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) = 0;

  /// Between pinned memory and the device's, in either direction.
  virtual void copy(std::byte* target, const std::byte* source, int64_t bytes) = 0;
  /// An upload that may overtake earlier work. Later work waits for it.
  virtual void copy_ahead(std::byte* target, const std::byte* source, int64_t bytes) = 0;

  /// There are two marks, 0 and 1. wait_for() returns when the work before a mark is done.
  virtual void set_mark(int mark) = 0;
  virtual void wait_for(int mark) = 0;
  virtual void wait_for_all() = 0;

  virtual Work kernels(const Launch& launch) = 0;
  virtual LibraryCall gemm(const GemmCall& call) = 0;
  virtual LibraryCall convolution(const ConvolutionCall& call) = 0;
  /// The pieces must not depend on each other.
  virtual void enqueue(std::span<const Work> pieces) = 0;

  /// Records what `enqueue_all` queues, without running it. The result queues it as one graph.
  /// `enqueue_all` may call nothing but enqueue(), with work that has run before.
  virtual std::function<void()> capture(const std::function<void()>& enqueue_all) = 0;
};

/// Of a GPU that gpu_inventory() counts.
std::unique_ptr<Runtime> open_runtime(int gpu);

}  // namespace cnnkit::cuda

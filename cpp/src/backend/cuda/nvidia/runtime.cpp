// The Runtime on NVIDIA's GPUs.
#include <exception>

#include "backend/cuda/nvidia/launch.h"
#include "backend/cuda/nvidia/libraries.h"
#include "backend/cuda/nvidia/status.h"

namespace cnnkit {
namespace cuda {
namespace {

/// The oldest compute capability that CUDA 13 and this build have code for: Turing's.
constexpr int kOldestCapability = 75;

int capability_of(int gpu) {
  const auto read = [gpu](cudaDeviceAttr attribute) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, attribute, gpu), "cudaDeviceGetAttribute");
    return value;
  };
  return 10 * read(cudaDevAttrComputeCapabilityMajor) + read(cudaDevAttrComputeCapabilityMinor);
}

class NvidiaRuntime final : public Runtime {
 public:
  explicit NvidiaRuntime(int gpu) : gpu_(gpu), capability_(capability_of(gpu)) {
    check(capability_ >= kOldestCapability, "cuda:", gpu, " has compute capability ",
          capability_ / 10.0, R"(, but cnnkit needs 7.5 or later. Use set_device("cpu"))");
    const std::shared_ptr<void> entered = enter();
    for (int branch = 0; branch < kBranches; ++branch) {
      streams_[branch] = make_stream();
      branch_events_[branch] = make_event();
    }
    upload_stream_ = make_stream();
    uploaded_ = make_event();
    for (cudaEvent_t& mark : marks_) mark = make_event();
  }

  std::shared_ptr<void> enter() override {
    check(!has_lost_gpus(), "a forked process cannot use its parent's GPU");
    auto guard = std::make_shared<DeviceGuard>(gpu_);
    check_cuda(guard->status(), "cudaSetDevice");
    return guard;
  }

  bool has_bfloat16() const override { return capability_ >= 80; }

  int64_t free_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return static_cast<int64_t>(free);
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    void* memory = nullptr;
    if (!succeeds(cudaMalloc(&memory, bytes), "cudaMalloc")) return nullptr;
    return owned(static_cast<std::byte*>(memory), gpu_, cudaFree);
  }

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    void* memory = nullptr;
    if (!succeeds(cudaMallocHost(&memory, bytes), "cudaMallocHost")) return nullptr;
    return owned(static_cast<std::byte*>(memory), gpu_, cudaFreeHost);
  }

  void copy(std::byte* target, const std::byte* source, int64_t bytes) override {
    copy_on(streams_[0], target, source, bytes);
  }

  void copy_ahead(std::byte* target, const std::byte* source, int64_t bytes) override {
    copy_on(upload_stream_, target, source, bytes);
    record(uploaded_, upload_stream_);
    follow(streams_[0], uploaded_);
  }

  void set_mark(int mark) override { record(marks_[mark], streams_[0]); }
  /// An event that was never recorded counts as reached.
  void wait_for(int mark) override {
    check_cuda(cudaEventSynchronize(marks_[mark]), "cudaEventSynchronize");
  }
  /// The main stream follows all work on the others.
  void wait_for_all() override {
    check_cuda(cudaStreamSynchronize(streams_[0]), "cudaStreamSynchronize");
  }

  Work kernels(const Launch& launch) override {
    return [launch, streams = streams_](int branch) {
      check_cuda(start_launch(launch, streams[branch]), "cudaLaunchKernel");
    };
  }

  LibraryCall gemm(const GemmCall& call) override {
    if (!cublas_) cublas_ = open_cublas(gpu_);
    return plan_gemm(call, cublas_.get(), streams_);
  }

  LibraryCall convolution(const ConvolutionCall& call) override {
    if (!cudnn_[0]) cudnn_ = open_cudnn(gpu_);
    return plan_convolution(call, cudnn_, streams_);
  }

  /// Forks and joins with events, which a capture turns into the edges of its graph.
  void enqueue(std::span<const Work> pieces) override {
    const auto branches = static_cast<int>(smaller(std::ssize(pieces), kBranches));
    if (branches > 1) record(branch_events_[0], streams_[0]);
    for (int branch = 1; branch < branches; ++branch) follow(streams_[branch], branch_events_[0]);
    const auto join = [&] {
      for (int branch = 1; branch < branches; ++branch) {
        record(branch_events_[branch], streams_[branch]);
        follow(streams_[0], branch_events_[branch]);
      }
    };
    try {
      for (int piece = 0; piece < std::ssize(pieces); ++piece) pieces[piece](piece % kBranches);
    } catch (...) {
      join();
      throw;
    }
    join();
  }

  std::function<void()> capture(const std::function<void()>& enqueue_all) override {
    // Thread-local, so that other threads, PyTorch's among them, may allocate meanwhile.
    check_cuda(cudaStreamBeginCapture(streams_[0], cudaStreamCaptureModeThreadLocal),
               "cudaStreamBeginCapture");
    std::exception_ptr failure;
    try {
      enqueue_all();
    } catch (...) {
      failure = std::current_exception();
    }
    // Even a capture that has failed must be ended, or the stream stays unusable.
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(streams_[0], &captured);
    const auto graph = captured != nullptr ? owned(captured, gpu_, cudaGraphDestroy) : nullptr;
    if (failure) {
      forget_last_error();
      std::rethrow_exception(failure);
    }
    check_cuda(status, "cudaStreamEndCapture");

    cudaGraphExec_t instance = nullptr;
    check_cuda(cudaGraphInstantiateWithFlags(&instance, captured, 0), "cudaGraphInstantiate");
    return [executable = owned(instance, gpu_, cudaGraphExecDestroy), stream = streams_[0]] {
      check_cuda(cudaGraphLaunch(executable.get(), stream), "cudaGraphLaunch");
    };
  }

 private:
  /// False if memory has run out, which leaves the device usable.
  static bool succeeds(cudaError_t status, std::string_view call) {
    if (status != cudaErrorMemoryAllocation) check_cuda(status, call);
    forget_last_error();
    return status == cudaSuccess;
  }

  static void copy_on(cudaStream_t stream, std::byte* target, const std::byte* source,
                      int64_t bytes) {
    check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream),
               "cudaMemcpyAsync");
  }

  static void record(cudaEvent_t event, cudaStream_t stream) {
    check_cuda(cudaEventRecord(event, stream), "cudaEventRecord");
  }

  static void follow(cudaStream_t stream, cudaEvent_t event) {
    check_cuda(cudaStreamWaitEvent(stream, event, 0), "cudaStreamWaitEvent");
  }

  /// Non-blocking, since another thread's use of the legacy stream would invalidate a capture.
  cudaStream_t make_stream() {
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    handles_.push_back(owned(stream, gpu_, cudaStreamDestroy));
    return stream;
  }

  cudaEvent_t make_event() {
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
    handles_.push_back(owned(event, gpu_, cudaEventDestroy));
    return event;
  }

  int gpu_;
  int capability_;
  std::vector<std::shared_ptr<void>> handles_;
  Streams streams_ = {};
  std::array<cudaEvent_t, kBranches> branch_events_ = {};
  cudaStream_t upload_stream_ = nullptr;
  cudaEvent_t uploaded_ = nullptr;
  std::array<cudaEvent_t, 2> marks_ = {};
  std::shared_ptr<cublasContext> cublas_;
  CudnnHandles cudnn_;
};

}  // namespace

std::unique_ptr<Runtime> open_runtime(int gpu) { return std::make_unique<NvidiaRuntime>(gpu); }

}  // namespace cuda

GpuInventory gpu_inventory() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {count, ""};
  cuda::forget_last_error();
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return {0, "NVIDIA's driver is not installed (libcuda.so.1 was not found)"};
  }
  if (status == cudaErrorInsufficientDriver) {
    return {0, join_text("NVIDIA's driver is for CUDA ", driver / 1000, ", but this build needs ",
                         CUDART_VERSION / 1000, ". Update the driver")};
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    return {0, "NVIDIA's driver finds no card. Check nvidia-smi and CUDA_VISIBLE_DEVICES"};
  }
  return {0, join_text("NVIDIA's driver does not start: ", cudaGetErrorString(status))};
}

}  // namespace cnnkit

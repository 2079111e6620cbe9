// The simulated Runtime. It uses every freedom that a GPU has, so that the back end cannot lean on
// an order by accident: work runs only when the host waits, uploads overtake it or do not, threads,
// blocks and branches take turns in changing orders, and new memory is full of NaN.
#include "simulator.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>

#include "backend/cuda/kernels/launch.h"
#include "backend/device.h"
#include "base/check.h"

namespace cnnkit {
namespace cuda {
namespace {

constexpr int kGpus = 2;
constexpr int64_t kMemoryBytes = int64_t{2} << 30;
constexpr int64_t kWorkspaceBytes = 4000;

/// NaN as float32 and as bfloat16, and far out of range as an index.
void spoil(std::byte* memory, int64_t bytes) {
  std::fill_n(reinterpret_cast<uint16_t*>(memory), bytes / 2, uint16_t{0x7FC1});
}

struct SimulatedBlock {
  bool runs_backwards;

  template <class Phase>
  void each(const Phase& phase) const {
    for (int i = 0; i < kThreads; ++i) phase(runs_backwards ? kThreads - 1 - i : i);
  }
  void add(int64_t* sum, int64_t term) const { *sum += term; }
  void raise(uint64_t* largest, uint64_t number) const { *largest = std::max(*largest, number); }
  bool arrives_last(unsigned* arrivals, int blocks) const {
    *arrivals = (*arrivals + 1) % blocks;
    return *arrivals == 0;
  }
};

class Simulator final : public Runtime {
 public:
  std::shared_ptr<void> enter() override {
    check(!has_lost_gpus(), "a forked process cannot use its parent's GPU");
    return nullptr;
  }
  bool has_bfloat16() const override { return true; }
  int64_t free_bytes() const override { return kMemoryBytes - device_->used_bytes; }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    return bytes <= free_bytes() ? allocate_memory(bytes, bytes) : nullptr;
  }
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    return allocate_memory(bytes, 0);
  }

  void copy(std::byte* target, const std::byte* source, int64_t bytes) override {
    forbid_in_capture("a copy");
    submit([=] { std::copy_n(source, bytes, target); });
  }
  void copy_ahead(std::byte* target, const std::byte* source, int64_t bytes) override {
    forbid_in_capture("a copy");
    if (device_->toss()) return copy(target, source, bytes);
    std::copy_n(source, bytes, target);
  }

  void set_mark(int mark) override {
    forbid_in_capture("a mark");
    marks_[mark] = device_->submitted;
  }
  void wait_for(int mark) override {
    forbid_in_capture("a wait");
    device_->run_until(marks_[mark]);
  }
  void wait_for_all() override {
    forbid_in_capture("a wait");
    device_->run_until(INT64_MAX);
  }

  Work kernels(const Launch& launch) override {
    return deferred([launch, device = device_.get()] {
      std::vector<int> blocks(launch.blocks);
      std::iota(blocks.begin(), blocks.end(), 0);
      std::ranges::shuffle(blocks, device->random);
      SharedMemory shared;
      for (const int block : blocks) {
        std::ranges::fill(shared.scratch, NAN);
        run_block(launch, block, SimulatedBlock{device->toss()}, shared);
      }
    });
  }

  LibraryCall gemm(const GemmCall& call) override {
    return library_call([call](const float* first, const float* second, float* result) {
      simulate_gemm(call, second, first, result);
    });
  }
  LibraryCall convolution(const ConvolutionCall& call) override {
    return library_call([call](const float* first, const float* second, float* result) {
      simulate_convolution(call, first, second, result);
    });
  }

  void enqueue(std::span<const Work> pieces) override {
    const bool backwards = device_->toss();
    for (size_t i = 0; i < pieces.size(); ++i) pieces[backwards ? pieces.size() - 1 - i : i](0);
  }

  std::function<void()> capture(const std::function<void()>& enqueue_all) override {
    const auto graph = std::make_shared<std::vector<Action>>();
    const std::shared_ptr<void> ends_capture(nullptr, [this](void*) { captured_ = nullptr; });
    captured_ = graph.get();
    enqueue_all();
    return [this, graph] {
      submit([graph] {
        for (const Action& action : *graph) action();
      });
    };
  }

 private:
  using Action = std::function<void()>;

  /// Memory may be freed on any thread, and after the runtime.
  struct Device {  // NOLINT(bugprone-random-generator-seed): a failing test should fail again
    std::recursive_mutex mutex;
    std::deque<Action> queue;
    std::atomic<int64_t> submitted = 0;
    std::atomic<int64_t> used_bytes = 0;
    std::minstd_rand random;

    bool toss() {
      const std::scoped_lock lock(mutex);
      return random() % 2 == 0;
    }
    void run_until(int64_t count) {
      const std::scoped_lock lock(mutex);
      while (!queue.empty() && submitted - std::ssize(queue) < count) {
        const Action action = std::move(queue.front());
        queue.pop_front();
        action();
      }
    }
  };

  void forbid_in_capture(std::string_view what) const {
    check(captured_ == nullptr, what, " is not allowed during a capture");
  }

  /// Exactly as large as asked for, so that AddressSanitizer sees a kernel that strays.
  std::shared_ptr<std::byte> allocate_memory(int64_t bytes, int64_t charged) {
    forbid_in_capture("an allocation");
    constexpr std::align_val_t kAligned{kAlignment};
    auto* memory = static_cast<std::byte*>(::operator new(bytes, kAligned));
    spoil(memory, bytes);
    device_->used_bytes += charged;
    return {memory, [device = device_, charged](std::byte* held) {
              if (has_lost_gpus()) return;
              device->run_until(INT64_MAX);  // as cudaFree does
              device->used_bytes -= charged;
              ::operator delete(held, kAligned);
            }};
  }

  void submit(Action action) {
    if (captured_ != nullptr) return captured_->push_back(std::move(action));
    const std::scoped_lock lock(device_->mutex);
    device_->queue.push_back(std::move(action));
    ++device_->submitted;
  }

  Work deferred(const Action& action) {
    return [this, action](int /*branch*/) { submit(action); };
  }

  template <class Compute>
  LibraryCall library_call(const Compute& compute) {
    forbid_in_capture("planning");
    const auto bind = [this, compute](std::span<std::byte* const> buffers) {
      for (size_t i = 0; i < 4; ++i) {
        const size_t alignment = i == 3 ? kAlignment : sizeof(Quad);
        check(reinterpret_cast<uintptr_t>(buffers[i]) % alignment == 0, "a buffer is misaligned");
      }
      return deferred([compute, at = std::vector(buffers.begin(), buffers.end())] {
        spoil(at[3], kWorkspaceBytes);
        const Buffers operands{at.data()};
        compute(operands[0], operands[1], operands[2]);
      });
    };
    return {kWorkspaceBytes, bind};
  }

  std::shared_ptr<Device> device_ = std::make_shared<Device>();
  std::array<int64_t, 2> marks_ = {};
  std::vector<Action>* captured_ = nullptr;
};

}  // namespace

std::unique_ptr<Runtime> open_runtime(int /*gpu*/) { return std::make_unique<Simulator>(); }

}  // namespace cuda

GpuInventory gpu_inventory() { return {cuda::kGpus, ""}; }

}  // namespace cnnkit

// What the plans on one GPU share: its runtime, the copies of variables, and working memory.
#pragma once

#include <mutex>
#include <unordered_map>

#include "backend/cuda/runtime.h"

namespace cnnkit::cuda {

/// A variable's copy on the device. The host's is the true one, except while a program runs.
struct Mirror {
  Variable variable;
  std::shared_ptr<std::byte> memory;
  /// The variable's version when the two were last equal.
  uint64_t version = 0;
  /// Grows with each change on the device.
  uint64_t changes = 0;
  /// Steps have changed this copy since then.
  bool is_ahead = false;
};

/// Memory that holds nothing from one job to the next, so that all plans can use the same.
struct Scratch {
  struct Region {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = -1;
  };
  Region workspace;
  Region ring;
  Region pinned_ring;
};

class Context {
 public:
  explicit Context(int gpu) : gpu_(gpu), runtime_(open_runtime(gpu)) {}
  /// The one that lasts as long as the process.
  static std::shared_ptr<Context> of(int gpu);

  struct Lock {
    std::unique_lock<std::mutex> turn;
    std::shared_ptr<void> entered;
  };
  /// Every method below needs it.
  Lock lock() { return {std::unique_lock(mutex_), runtime_->enter()}; }

  int gpu() const { return gpu_; }
  Runtime& runtime() { return *runtime_; }

  /// Padded to kAlignment. Throws OutOfMemoryError.
  std::shared_ptr<std::byte> allocate(int64_t bytes);
  /// Grown to these sizes. It is freed with the last plan that holds it, unless it is small.
  std::shared_ptr<Scratch> scratch(int64_t workspace_bytes, int64_t ring_bytes);

  std::shared_ptr<Mirror> mirror_of(const Variable& variable);
  /// Uploads the variable if the host has changed it.
  void refresh(Mirror& mirror);
  /// Downloads those that are ahead.
  void publish(std::span<const std::shared_ptr<Mirror>> mirrors);

  // Copies of ordinary host memory, through a pinned buffer, so that many need only one wait.
  /// `source` is free again on return.
  void upload(std::byte* target, const void* source, int64_t bytes);
  /// `target` is written by the next finish() at the latest.
  void download(void* target, const std::byte* source, int64_t bytes);
  /// Waits for all work.
  void finish();

 private:
  struct Download {
    void* target;
    const std::byte* staged;
    int64_t bytes;
  };

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes);
  /// Some pinned bytes, at most `wanted`.
  std::span<std::byte> stage(int64_t wanted);

  int gpu_;
  std::unique_ptr<Runtime> runtime_;
  std::mutex mutex_;
  std::weak_ptr<Scratch> scratch_;
  std::shared_ptr<Scratch> small_scratch_;
  std::unordered_map<const void*, std::weak_ptr<Mirror>> mirrors_;
  size_t mirrors_after_sweep_ = 0;
  std::shared_ptr<std::byte> staging_;
  int64_t staged_bytes_ = 0;
  std::vector<Download> downloads_;
};

}  // namespace cnnkit::cuda

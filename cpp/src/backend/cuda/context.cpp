#include "backend/cuda/context.h"

#include <cstring>
#include <iomanip>
#include <map>
#include <utility>

#include "base/arithmetic.h"
#include "base/check.h"

namespace cnnkit::cuda {
namespace {

constexpr int64_t kMebibyteFloats = (1 << 20) / sizeof(float);
constexpr int64_t kStagingFloats = 16 * kMebibyteFloats;
/// Ops on arrays make a plan for each call, and should not allocate for each.
constexpr int64_t kSmallScratchFloats = 128 * kMebibyteFloats;

std::string in_mebibytes(int64_t floats) {
  return join_text(std::fixed, std::setprecision(1), static_cast<double>(floats) / kMebibyteFloats,
                   " MiB");
}

}  // namespace

std::shared_ptr<Context> Context::of(int gpu) {
  static std::mutex mutex;
  // Never destroyed, since the driver may shut down before static destructors run.
  static auto& contexts = *new std::map<int, std::shared_ptr<Context>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Context>& context = contexts[gpu];
  if (!context) context = std::make_shared<Context>(gpu);
  return context;
}

std::shared_ptr<float> Context::allocate(int64_t floats) {
  std::shared_ptr<float> memory = runtime_->allocate(round_up(larger(1, floats), kAlignedFloats));
  if (memory) return memory;
  throw OutOfMemoryError(join_text("cannot allocate ", in_mebibytes(floats), " on cuda:", gpu_,
                                   ", which has ", in_mebibytes(runtime_->free_floats()),
                                   " free. Use a smaller batch_size or a smaller model"));
}

std::shared_ptr<float> Context::allocate_pinned(int64_t floats) {
  std::shared_ptr<float> memory = runtime_->allocate_pinned(floats);
  if (memory) return memory;
  throw OutOfMemoryError(join_text("cannot allocate ", in_mebibytes(floats),
                                   " of pinned host memory. Use a smaller batch_size"));
}

std::shared_ptr<Scratch> Context::scratch(int64_t workspace_floats, int64_t ring_floats) {
  std::shared_ptr<Scratch> scratch = scratch_.lock();
  if (!scratch) scratch_ = scratch = std::make_shared<Scratch>();
  small_scratch_.reset();
  const auto grow = [this](Scratch::Region& region, int64_t floats, auto allocator) {
    if (region.floats >= floats) return;
    region = {};
    region = {(this->*allocator)(floats), floats};
  };
  try {
    grow(scratch->workspace, workspace_floats, &Context::allocate);
    grow(scratch->ring, ring_floats, &Context::allocate);
    grow(scratch->pinned_ring, ring_floats, &Context::allocate_pinned);
  } catch (const OutOfMemoryError&) {
    *scratch = {};  // a batch that did not fit must leave room for one that does
    throw;
  }
  if (scratch->workspace.floats + scratch->ring.floats <= kSmallScratchFloats) {
    small_scratch_ = scratch;
  }
  return scratch;
}

std::shared_ptr<Mirror> Context::mirror_of(const Variable& variable) {
  if (mirrors_.size() > 2 * mirrors_after_sweep_) {
    std::erase_if(mirrors_, [](const auto& entry) { return entry.second.expired(); });
    mirrors_after_sweep_ = mirrors_.size();
  }
  std::weak_ptr<Mirror>& known = mirrors_[variable.id()];
  std::shared_ptr<Mirror> mirror = known.lock();
  if (!mirror) {
    known = mirror = std::make_shared<Mirror>(Mirror{variable, allocate(variable.tensor().size())});
  }
  return mirror;
}

void Context::refresh(Mirror& mirror) {
  const uint64_t version = mirror.variable.version();
  if (version == mirror.version) return;
  const Tensor& values = mirror.variable.tensor();
  upload(mirror.memory.get(), values.data(), values.size());
  mirror.version = version;
  mirror.is_ahead = false;
  ++mirror.changes;
}

void Context::publish(std::span<const std::shared_ptr<Mirror>> mirrors) {
  std::vector<Mirror*> published;
  for (const std::shared_ptr<Mirror>& mirror : mirrors) {
    const Variable& variable = mirror->variable;
    // An assignment on the host since the last step is newer still.
    if (!std::exchange(mirror->is_ahead, false) || variable.version() != mirror->version) continue;
    download(variable.mutable_data(), mirror->memory.get(), variable.tensor().size());
    published.push_back(mirror.get());
  }
  if (published.empty()) return;
  finish();
  for (Mirror* mirror : published) {
    mirror->variable.mark_changed();
    mirror->version = mirror->variable.version();
  }
}

std::span<float> Context::stage(int64_t wanted) {
  if (!staging_) staging_ = allocate_pinned(kStagingFloats);
  if (staged_floats_ == kStagingFloats) finish();
  const int64_t floats = smaller(wanted, kStagingFloats - staged_floats_);
  const int64_t first = std::exchange(staged_floats_, staged_floats_ + floats);
  return {staging_.get() + first, static_cast<size_t>(floats)};
}

void Context::upload(float* target, const void* source, int64_t floats) {
  for (int64_t done = 0; done < floats;) {
    const std::span<float> staged = stage(floats - done);
    std::memcpy(staged.data(), static_cast<const float*>(source) + done, staged.size_bytes());
    runtime_->copy(target + done, staged.data(), std::ssize(staged));
    done += std::ssize(staged);
  }
}

void Context::download(void* target, const float* source, int64_t floats) {
  // If this throws, the targets may be gone before the next finish().
  try {
    for (int64_t done = 0; done < floats;) {
      const std::span<float> staged = stage(floats - done);
      runtime_->copy(staged.data(), source + done, std::ssize(staged));
      downloads_.push_back({static_cast<float*>(target) + done, staged.data(), std::ssize(staged)});
      done += std::ssize(staged);
    }
  } catch (...) {
    downloads_.clear();
    throw;
  }
}

void Context::finish() {
  const std::vector<Download> downloads = std::exchange(downloads_, {});
  runtime_->wait_for_all();
  for (const auto& [target, staged, floats] : downloads) {
    std::memcpy(target, staged, floats * sizeof(float));
  }
  staged_floats_ = 0;
}

}  // namespace cnnkit::cuda

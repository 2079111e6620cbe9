#include "backend/cuda/context.h"

#include <cstring>
#include <iomanip>
#include <map>
#include <utility>

#include "base/arithmetic.h"
#include "base/check.h"

namespace cnnkit::cuda {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
constexpr int64_t kStagingBytes = 16 * kMebibyte;
/// Ops on arrays make a plan for each call, and should not allocate for each.
constexpr int64_t kSmallScratchBytes = 128 * kMebibyte;

std::string in_mebibytes(int64_t bytes) {
  return join_text(std::fixed, std::setprecision(1), static_cast<double>(bytes) / kMebibyte,
                   " MiB");
}

int64_t bytes_in(const Variable& variable) { return std::ssize(variable.tensor().bytes()); }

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

std::shared_ptr<std::byte> Context::allocate(int64_t bytes) {
  std::shared_ptr<std::byte> memory = runtime_->allocate(round_up(larger(1, bytes), kAlignment));
  if (memory) return memory;
  throw OutOfMemoryError(join_text("cannot allocate ", in_mebibytes(bytes), " on cuda:", gpu_,
                                   ", which has ", in_mebibytes(runtime_->free_bytes()),
                                   " free. Use a smaller batch_size or a smaller model"));
}

std::shared_ptr<std::byte> Context::allocate_pinned(int64_t bytes) {
  std::shared_ptr<std::byte> memory = runtime_->allocate_pinned(bytes);
  if (memory) return memory;
  throw OutOfMemoryError(join_text("cannot allocate ", in_mebibytes(bytes),
                                   " of pinned host memory. Use a smaller batch_size"));
}

std::shared_ptr<Scratch> Context::scratch(int64_t workspace_bytes, int64_t ring_bytes) {
  std::shared_ptr<Scratch> scratch = scratch_.lock();
  if (!scratch) scratch_ = scratch = std::make_shared<Scratch>();
  small_scratch_.reset();
  const auto grow = [this](Scratch::Region& region, int64_t bytes, auto allocator) {
    if (region.bytes >= bytes) return;
    region = {};
    region = {(this->*allocator)(bytes), bytes};
  };
  try {
    grow(scratch->workspace, workspace_bytes, &Context::allocate);
    grow(scratch->ring, ring_bytes, &Context::allocate);
    grow(scratch->pinned_ring, ring_bytes, &Context::allocate_pinned);
  } catch (const OutOfMemoryError&) {
    *scratch = {};  // a batch that did not fit must leave room for one that does
    throw;
  }
  if (scratch->workspace.bytes + scratch->ring.bytes <= kSmallScratchBytes) {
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
    known = mirror = std::make_shared<Mirror>(Mirror{variable, allocate(bytes_in(variable))});
  }
  return mirror;
}

void Context::refresh(Mirror& mirror) {
  const uint64_t version = mirror.variable.version();
  if (version == mirror.version) return;
  upload(mirror.memory.get(), mirror.variable.tensor().bytes().data(), bytes_in(mirror.variable));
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
    download(variable.mutable_bytes(), mirror->memory.get(), bytes_in(variable));
    published.push_back(mirror.get());
  }
  if (published.empty()) return;
  finish();
  for (Mirror* mirror : published) {
    mirror->variable.mark_changed();
    mirror->version = mirror->variable.version();
  }
}

std::span<std::byte> Context::stage(int64_t wanted) {
  if (!staging_) staging_ = allocate_pinned(kStagingBytes);
  if (staged_bytes_ == kStagingBytes) finish();
  const int64_t bytes = smaller(wanted, kStagingBytes - staged_bytes_);
  const int64_t first = std::exchange(staged_bytes_, staged_bytes_ + bytes);
  return {staging_.get() + first, static_cast<size_t>(bytes)};
}

void Context::upload(std::byte* target, const void* source, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const std::span<std::byte> staged = stage(bytes - done);
    std::memcpy(staged.data(), static_cast<const std::byte*>(source) + done, staged.size_bytes());
    runtime_->copy(target + done, staged.data(), std::ssize(staged));
    done += std::ssize(staged);
  }
}

void Context::download(void* target, const std::byte* source, int64_t bytes) {
  // If this throws, the targets may be gone before the next finish().
  try {
    for (int64_t done = 0; done < bytes;) {
      const std::span<std::byte> staged = stage(bytes - done);
      runtime_->copy(staged.data(), source + done, std::ssize(staged));
      downloads_.push_back(
          {static_cast<std::byte*>(target) + done, staged.data(), std::ssize(staged)});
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
  for (const auto& [target, staged, bytes] : downloads) {
    std::memcpy(target, staged, bytes);
  }
  staged_bytes_ = 0;
}

}  // namespace cnnkit::cuda

// Packs tasks and library calls into as few launches as their buffers allow, and lays those out.
#pragma once

#include <optional>

#include "backend/cuda/context.h"
#include "backend/cuda/kernels/launch.h"

namespace cnnkit::cuda {

/// An address that is known once the sequence has been bound.
struct Place {
  int buffer;
  int64_t offset = 0;

  Place operator+(int64_t bytes) const { return {buffer, offset + bytes}; }
};

/// A task is given the addresses of `reads` and then of `writes`. It runs after the earlier tasks
/// that write to any buffer in `reads` or `follows`.
struct Access {
  std::vector<Place> reads = {};
  std::vector<Place> writes = {};
  std::vector<Place> follows = {};
  /// It runs after all earlier tasks.
  bool follows_all = false;
  /// It is one of many, which in a tail would run one after the other.
  bool avoids_tail = false;
};

/// A list of waves. The launch and the library calls of one wave run side by side.
class Sequence {
 public:
  explicit Sequence(Context& context) : context_(context) {}

  /// Shares the workspace with those that other waves use.
  Place temporary(int64_t bytes) { return add_buffer({Storage::kTemporary, bytes}); }
  /// Keeps its contents from job to job.
  Place lasting(int64_t bytes) { return add_buffer({Storage::kLasting, bytes}); }
  Place external(std::byte* address) { return add_buffer({Storage::kExternal, 0, address}); }
  bool is_external(Place place) const {
    return buffers_[place.buffer].storage == Storage::kExternal;
  }

  /// Names what is added from now on, for describe().
  void set_label(std::string label) { label_ = std::move(label); }
  template <class Kernel>
  void add(const Kernel& kernel, int parts, const Access& access) {
    add_item({.task = Task::of(kernel, parts)}, access);
  }
  void add(LibraryCall call, Access access);
  /// Later additions start a new wave, whose number this returns.
  int end_wave();

  /// Call once, after every add.
  void arrange();
  int64_t workspace_bytes() const { return workspace_bytes_; }
  /// Until this is called again, the waves use this workspace.
  void bind(std::byte* workspace);
  /// Of a place that is not temporary, it needs no bind().
  std::byte* address_of(Place place) const;

  void enqueue(int wave) const { context_.runtime().enqueue(waves_[wave].work); }
  std::string describe(int wave) const;

 private:
  enum class Storage : uint8_t { kTemporary, kLasting, kExternal };
  struct Buffer {
    Storage storage;
    int64_t bytes;
    std::byte* address = nullptr;
    int64_t offset = 0;
    int first_wave = INT32_MAX;
    int last_wave = 0;
    /// The last wave that writes it, and whether a library call does so there.
    int written_in = -1;
    bool written_by_call = false;
  };
  /// A task or a call.
  struct Item {
    std::optional<Task> task = {};
    LibraryCall call = {};
    std::vector<Place> places = {};
    std::string label = {};
  };
  struct Wave {
    std::vector<Item> head;
    std::vector<Item> tail;
    std::vector<Item> calls;
    std::vector<Work> work;
  };

  Place add_buffer(const Buffer& buffer);
  void add_item(Item item, const Access& access);
  std::vector<std::byte*> addresses_of(const Item& item) const;

  Context& context_;
  std::vector<Buffer> buffers_;
  std::vector<Wave> waves_;
  int first_open_wave_ = 0;
  std::string label_;
  int64_t workspace_bytes_ = 0;
  std::byte* workspace_ = nullptr;
  std::shared_ptr<std::byte> lasting_;
  /// The tasks, duties and arrival counts of all launches.
  std::shared_ptr<std::byte> tables_;
};

}  // namespace cnnkit::cuda

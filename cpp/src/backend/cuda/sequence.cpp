#include "backend/cuda/sequence.h"

#include <algorithm>
#include <utility>

#include "plan/arena.h"

namespace cnnkit::cuda {
namespace {

template <class T>
int64_t bytes_in(const std::vector<T>& table) {
  return static_cast<int64_t>(table.size() * sizeof(T));
}

}  // namespace

Place Sequence::add_buffer(const Buffer& buffer) {
  buffers_.push_back(buffer);
  buffers_.back().bytes = round_up(buffer.bytes, kAlignment);
  return {static_cast<int>(buffers_.size()) - 1};
}

void Sequence::add(LibraryCall call, Access access) {
  access.writes.push_back(temporary(call.workspace_bytes));
  add_item({.call = std::move(call)}, access);
}

int Sequence::end_wave() { return first_open_wave_ = static_cast<int>(waves_.size()); }

/// Into the first wave after those that it waits for. A task of one part can instead join the tail
/// of the last of them, unless it waits for a library call there.
void Sequence::add_item(Item item, const Access& access) {
  int awaited = access.follows_all ? static_cast<int>(waves_.size()) - 1 : -1;
  bool awaits_call = awaited >= 0 && !waves_.back().calls.empty();
  for (const auto* places : {&access.reads, &access.follows}) {
    for (const Place& place : *places) {
      const Buffer& buffer = buffers_[place.buffer];
      if (buffer.written_in > awaited) awaits_call = false;
      awaited = std::max(awaited, buffer.written_in);
      if (buffer.written_in == awaited) awaits_call |= buffer.written_by_call;
    }
  }
  const bool joins_tail = item.task && item.task->parts == 1 && !access.avoids_tail &&
                          !awaits_call && awaited >= first_open_wave_;
  const int number = joins_tail ? awaited : std::max(awaited + 1, first_open_wave_);

  for (const Place& place : access.writes) {
    Buffer& buffer = buffers_[place.buffer];
    if (number > buffer.written_in) buffer.written_by_call = false;
    buffer.written_in = std::max(buffer.written_in, number);
    if (number == buffer.written_in) buffer.written_by_call |= !item.task;
  }
  for (const auto* places : {&access.reads, &access.writes}) {
    for (const Place& place : *places) {
      Buffer& buffer = buffers_[place.buffer];
      buffer.first_wave = std::min(buffer.first_wave, number);
      buffer.last_wave = std::max(buffer.last_wave, number);
      item.places.push_back(place);
    }
  }
  item.label = label_;
  if (number == std::ssize(waves_)) waves_.emplace_back();
  Wave& wave = waves_[number];
  (joins_tail ? wave.tail : (item.task ? wave.head : wave.calls)).push_back(std::move(item));
}

void Sequence::arrange() {
  // Every size is a multiple of the alignment, and so every offset is.
  ArenaLayout layout;
  int64_t lasting_bytes = 0;
  for (Buffer& buffer : buffers_) {
    const bool is_shared = buffer.storage == Storage::kTemporary;
    layout.add(is_shared ? buffer.bytes : 0, buffer.first_wave, buffer.last_wave);
    if (is_shared) continue;
    buffer.offset = lasting_bytes;
    lasting_bytes += buffer.bytes;
  }
  layout.arrange();
  workspace_bytes_ = layout.size();
  lasting_ = context_.allocate(lasting_bytes);
  for (int number = 0; number < std::ssize(buffers_); ++number) {
    Buffer& buffer = buffers_[number];
    if (buffer.storage == Storage::kTemporary) buffer.offset = layout.offset(number);
    if (buffer.storage == Storage::kLasting) buffer.address = lasting_.get() + buffer.offset;
  }
}

std::byte* Sequence::address_of(Place place) const {
  const Buffer& buffer = buffers_[place.buffer];
  const bool is_shared = buffer.storage == Storage::kTemporary;
  return (is_shared ? workspace_ + buffer.offset : buffer.address) + place.offset;
}

std::vector<std::byte*> Sequence::addresses_of(const Item& item) const {
  std::vector<std::byte*> addresses;
  addresses.reserve(item.places.size());
  for (const Place& place : item.places) addresses.push_back(address_of(place));
  return addresses;
}

void Sequence::bind(std::byte* workspace) {
  workspace_ = workspace;
  std::vector<Task> tasks;
  std::vector<Duty> duties;
  std::vector<Launch> launches;
  const auto append = [&](const Item& item) {
    tasks.push_back(*item.task);  // NOLINT(bugprone-unchecked-optional-access): it is no call
    std::ranges::copy(addresses_of(item), tasks.back().buffers);
  };
  for (const Wave& wave : waves_) {
    Launch launch{.tail_length = static_cast<int>(wave.tail.size())};
    for (const Item& item : wave.head) {
      append(item);
      for (int part = 0; part < tasks.back().parts; ++part, ++launch.blocks) {
        duties.push_back({static_cast<int>(tasks.size()) - 1, part});
      }
    }
    launch.first_of_tail = static_cast<int>(tasks.size());
    std::ranges::for_each(wave.tail, append);
    launches.push_back(launch);
  }

  const std::vector<unsigned> arrivals(waves_.size());
  if (!tables_) {
    tables_ = context_.allocate(bytes_in(tasks) + bytes_in(duties) + bytes_in(arrivals));
  }
  std::byte* end = tables_.get();
  const auto upload = [&]<class T>(const std::vector<T>& table) {
    context_.upload(end, table.data(), bytes_in(table));
    return reinterpret_cast<T*>(std::exchange(end, end + bytes_in(table)));
  };
  const Task* first_task = upload(tasks);
  const Duty* next_duty = upload(duties);
  unsigned* first_arrivals = upload(arrivals);

  for (size_t number = 0; number < waves_.size(); ++number) {
    Wave& wave = waves_[number];
    Launch& launch = launches[number];
    launch.tasks = first_task;
    launch.head = std::exchange(next_duty, next_duty + launch.blocks);
    launch.arrivals = first_arrivals + number;
    wave.work.clear();
    for (const Item& item : wave.calls) wave.work.push_back(item.call.bind(addresses_of(item)));
    if (launch.blocks > 0) wave.work.push_back(context_.runtime().kernels(launch));
  }
}

std::string Sequence::describe(int wave) const {
  std::string text;
  const auto list = [&text](const std::vector<Item>& items, const char* heading) {
    const std::string* previous = nullptr;
    for (const Item& item : items) {
      if (previous != nullptr && *previous == item.label && item.task) continue;
      text += previous != nullptr ? ", " : std::string(text.empty() ? "" : "; ") + heading;
      text += item.label;
      previous = &item.label;
    }
  };
  list(waves_[wave].calls, "call ");
  list(waves_[wave].head, "launch ");
  list(waves_[wave].tail, "then ");
  return text;
}

}  // namespace cnnkit::cuda

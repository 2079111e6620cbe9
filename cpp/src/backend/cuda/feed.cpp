#include "backend/cuda/feed.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <tuple>
#include <utility>

#include "base/threads/team.h"
#include "cnnkit/config.h"
#include "cnnkit/error.h"

namespace cnnkit::cuda {
namespace {

/// 4 MiB is enough for the bus's full speed, and keeps short the wait for a job's first chunk.
constexpr int64_t kChunkBytes = 4 << 20;
constexpr int64_t kMostChunkSteps = 64;
constexpr int64_t kBytesPerThread = 128 << 10;
constexpr int64_t kRowNumberBytes = sizeof(Index);

/// What an ArrayCache holds for this back end.
struct Residence {
  /// The GPU, and each array with the dtype, bytes and classes that are read of it.
  using Array = std::tuple<const void*, Shape, Integers, DType, int64_t, int64_t>;
  std::pair<int, std::vector<Array>> source;
  int64_t rows_streamed = 0;
  bool has_tried = false;
  std::shared_ptr<std::byte> memory = {};
};

/// Calls gather(some of the rows) on as many threads as the work is worth.
template <class Gather>
void share_rows(int64_t rows, int64_t row_bytes, const Gather& gather) {
  const int64_t threads = std::clamp<int64_t>(rows * row_bytes / kBytesPerThread, 1, num_threads());
  cpu::run_team(static_cast<int>(threads),
                [&](const cpu::Team& team) { gather(team.share(rows)); });
}

}  // namespace

Feed::Feed(Context& context, const LoweredGraph& graph, const Layout& layout, const Job& job,
           bool in_lockstep)
    : context_(context),
      graph_(graph),
      layout_(layout),
      job_(job),
      in_lockstep_(in_lockstep),
      header_bytes_(round_up(std::ssize(job.settings) * int64_t{sizeof(Turn)}, sizeof(int64_t))) {
  const int64_t most_bytes = record_bytes(larger(layout.row_bytes, kRowNumberBytes));
  chunk_steps_ =
      std::clamp<int64_t>(kChunkBytes / larger(1, larger(most_bytes, layout_.result_bytes)), 1,
                          in_lockstep ? 1 : smaller(kMostChunkSteps, job.steps));
  half_records_ = chunk_steps_ * most_bytes;
  half_results_ = chunk_steps_ * layout_.result_bytes;
}

int64_t Feed::record_bytes(int64_t row_bytes) const {
  return header_bytes_ + round_up(job_.share.size() * row_bytes, sizeof(int64_t));
}

Ring Feed::bind(const Scratch& scratch) {
  records_ = scratch.pinned_ring.memory.get();
  results_ = records_ + 2 * half_records_;
  controls_ = results_ + 2 * half_results_;
  resident_ = resident_copy();
  std::byte* device = scratch.ring.memory.get();
  return ring_ = {device,
                  record_bytes(resident_ ? kRowNumberBytes : layout_.row_bytes),
                  header_bytes_,
                  device + 2 * half_records_,
                  layout_.result_bytes,
                  static_cast<Index>(2 * chunk_steps_),
                  static_cast<Index>(job_.share.size()),
                  resident_.get(),
                  resident_ ? job_.arrays[0].shape[0] : 0};
}

/// The first pass over the rows is streamed, which costs no wait. Only data that comes round again
/// is uploaded whole.
std::shared_ptr<std::byte> Feed::resident_copy() {
  if (job_.cache == nullptr || job_.share.size() * layout_.row_bytes == 0) return nullptr;
  Residence wanted{{context_.gpu(), {}}};
  for (size_t i = 0; i < job_.arrays.size(); ++i) {
    const ArrayView& array = job_.arrays[i];
    wanted.source.second.emplace_back(array.data, array.shape, array.byte_strides,
                                      layout_.inputs[i].dtype, layout_.inputs[i].bytes,
                                      graph_.label_classes[i]);
  }
  auto* residence = std::any_cast<Residence>(&job_.cache->contents);
  if (residence == nullptr || residence->source != wanted.source) {
    residence = &job_.cache->contents.emplace<Residence>(std::move(wanted));
  }
  if (residence->rows_streamed >= job_.arrays[0].shape[0] &&
      !std::exchange(residence->has_tried, true)) {
    residence->memory = upload_arrays();
  }
  residence->rows_streamed += job_.steps * job_.batch_rows;
  return residence->memory;
}

std::shared_ptr<std::byte> Feed::upload_arrays() {
  Runtime& runtime = context_.runtime();
  const int64_t rows = job_.arrays[0].shape[0];
  // Half is left for plans that are still to come, and for other programs.
  if (rows > INT32_MAX || rows * layout_.row_bytes > runtime.free_bytes() / 2) return nullptr;
  for (size_t i = 0; i < job_.arrays.size(); ++i) {
    try {
      if (graph_.label_classes[i] > 0)
        cnnkit::check_labels(job_.arrays[i], graph_.label_classes[i]);
    } catch (const Error&) {
      return nullptr;
    }
  }
  std::shared_ptr<std::byte> memory = runtime.allocate(rows * layout_.row_bytes);
  if (!memory) return nullptr;

  int half = 0;
  for (size_t i = 0; i < job_.arrays.size(); ++i) {
    const Field& field = layout_.inputs[i];
    const int64_t width = field.bytes;
    std::byte* target = memory.get() + rows * field.offset;
    for (int64_t first = 0, count = 0; width > 0 && first < rows; first += count, half = 1 - half) {
      count = smaller(half_records_ / width, rows - first);
      std::byte* staged = records_ + half * half_records_;
      runtime.wait_for(half);
      share_rows(count, width, [&](Range own) {
        gather_rows(job_.arrays[i], {nullptr, first + own.begin, own.size()}, field.dtype,
                    staged + own.begin * width);
      });
      runtime.copy(std::exchange(target, target + count * width), staged, count * width);
      runtime.set_mark(half);
    }
  }
  runtime.wait_for_all();
  return memory;
}

void Feed::fill(const Chunk& chunk, std::byte* records) const {
  const int64_t turns = std::ssize(job_.settings);
  for (int64_t step = 0; step < chunk.steps; ++step) {
    auto* header = reinterpret_cast<Turn*>(records + step * ring_.record_bytes);
    for (int64_t i = 0; i < turns; ++i) {
      header[i] = {job_.settings[i], job_.factors[(chunk.first_step + step) * turns + i]};
    }
  }
  const int64_t rows = ring_.rows;
  share_rows(chunk.steps * rows, resident_ ? kRowNumberBytes : layout_.row_bytes, [&](Range own) {
    for (int64_t at = own.begin; at < own.end;) {
      const int64_t step = at / rows;
      const int64_t row = at % rows;
      RowSelection selection = job_.rows_of(chunk.first_step + step);
      selection.first += row;
      selection.count = smaller(rows - row, own.end - at);
      at += selection.count;
      std::byte* data = records + step * ring_.record_bytes + header_bytes_;
      for (int64_t i = 0; resident_ && i < selection.count; ++i) {
        const auto number = static_cast<Index>(selection[i]);
        std::memcpy(data + (row + i) * kRowNumberBytes, &number, sizeof(number));
      }
      for (size_t i = 0; !resident_ && i < job_.arrays.size(); ++i) {
        const auto& [dtype, bytes, offset] = layout_.inputs[i];
        if (bytes > 0)
          gather_rows(job_.arrays[i], selection, dtype, data + rows * offset + row * bytes);
      }
    }
  });
}

void Feed::check_labels(const std::byte* record, int64_t step) const {
  const std::byte* data = record + header_bytes_;
  for (size_t i = 0; !resident_ && i < job_.arrays.size(); ++i) {
    const auto& [dtype, bytes, offset] = layout_.inputs[i];
    const int64_t classes = graph_.label_classes[i];
    if (classes == 0) continue;
    check_gathered_labels(data + ring_.rows * offset, dtype, job_.rows_of(step),
                          bytes / bytes_of(dtype), classes);
  }
}

bool Feed::collect(int half) {
  const Chunk chunk = std::exchange(chunks_[half], {});
  if (chunk.steps == 0) return true;
  context_.runtime().wait_for(half);
  const std::byte* source = results_ + half * half_results_;
  for (int64_t step = chunk.first_step; step < chunk.first_step + chunk.steps; ++step) {
    const int64_t batch_start = job_.position + step * job_.batch_rows;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Value& output = graph_.outputs[i];
      const bool by_rows = has_rows(output);
      const int64_t width = bytes_of(output) / (by_rows ? graph_.batch.rows : job_.batch_rows);
      std::byte* target = job_.result->outputs[i].bytes().data();
      std::copy_n(source + layout_.outputs[i].offset,
                  by_rows ? ring_.rows * width : bytes_of(output),
                  target + (batch_start + (by_rows ? job_.share.begin : 0)) * width);
    }
    source += layout_.result_bytes;
  }
  Control control;
  std::memcpy(&control, controls_ + half * kControlBytes, sizeof(control));
  return !control.halted;
}

void Feed::run(Plan& plan) {
  Runtime& runtime = context_.runtime();
  std::exception_ptr bad_label;
  int half = 0;
  for (int64_t first = 0; first < job_.steps && !bad_label;
       first += chunk_steps_, half = 1 - half) {
    if (!collect(half) || (in_lockstep_ && !collect(1 - half))) return;
    const Chunk wanted{first, smaller(chunk_steps_, job_.steps - first)};
    const int64_t offset = half * chunk_steps_ * ring_.record_bytes;
    fill(wanted, records_ + offset);
    Chunk& chunk = chunks_[half] = {first, 0};
    try {
      for (; chunk.steps < wanted.steps; ++chunk.steps) {
        check_labels(records_ + offset + chunk.steps * ring_.record_bytes, first + chunk.steps);
      }
    } catch (const Error&) {
      bad_label = std::current_exception();
    }

    runtime.copy_ahead(ring_.records + offset, records_ + offset,
                       wanted.steps * ring_.record_bytes);
    for (int64_t step = 0; step < chunk.steps; ++step) plan.enqueue_step();
    if (layout_.result_bytes > 0) {
      runtime.copy(results_ + half * half_results_, ring_.results + half * half_results_,
                   wanted.steps * layout_.result_bytes);
    }
    runtime.copy(controls_ + half * kControlBytes, plan.control(), kControlBytes);
    runtime.set_mark(half);
  }
  if (collect(half) && collect(1 - half) && bad_label) std::rethrow_exception(bad_label);
}

}  // namespace cnnkit::cuda

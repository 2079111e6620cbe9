// Runs a pipeline.
#include "backend/cpu/pipeline.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <unordered_set>

#include "base/check.h"
#include "base/memory.h"

namespace cnnkit::cpu {
namespace {

float* as_floats(std::byte* address) { return reinterpret_cast<float*>(address); }

/// Adds the time of its scope to `seconds`, unless that is null.
class Stopwatch {
 public:
  explicit Stopwatch(double* seconds) : seconds_(seconds) {
    if (seconds_ != nullptr) start_ = std::chrono::steady_clock::now();
  }
  ~Stopwatch() {
    if (seconds_ == nullptr) return;
    *seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

 private:
  double* seconds_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace

/// The steps of one job, or the preparing of values, which has no job.
class Pipeline::Run final : public PhasedWork {
 public:
  Run(Pipeline& pipeline, const std::vector<Task>& tasks, const Job* job)
      : pipeline_(pipeline),
        tasks_(tasks),
        job_(job),
        rows_(job != nullptr ? job->share.size() : 0),
        is_timed_(job != nullptr && pipeline.timed_) {}

  Phase advance(int64_t first) override {
    auto [step, index] = std::div(first, int64_t{std::ssize(tasks_)});
    for (int64_t number = first;; ++number) {
      if (index == 0 && step > 0 && !count_step(step)) break;
      const Task& task = tasks_[index];
      if (!start(task)) break;
      if (!task.is_done_in_passing) return {number, task.pieces};
      Piece alone;
      run_task(task, step, alone);
      if (++index < std::ssize(tasks_)) continue;
      index = 0;
      ++step;
    }
    pass_stopwatch_.reset();
    return {};
  }

  bool run(int64_t number, Piece& piece) override {
    const auto [step, index] = std::div(number, int64_t{std::ssize(tasks_)});
    return run_task(tasks_[index], step, piece);
  }

 private:
  /// Returns false at a gate that is not finite.
  bool start(const Task& task) {
    if (is_timed_) pass_stopwatch_.emplace(&task.pass->seconds);
    return task.kind != Task::Kind::kCommit ||
           std::ranges::all_of(pipeline_.gate_, [](const Verdict& verdict) {
             return std::isfinite(verdict.layout.total(verdict.address));
           });
  }

  /// Returns whether more follow.
  bool count_step(int64_t done) {
    if (job_ == nullptr) return false;
    ++job_->result->steps;
    if (is_timed_) ++pipeline_.timed_batches_;
    return done < job_->steps;
  }

  bool run_task(const Task& task, int64_t step, Piece& piece) const {
    if (task.kind == Task::Kind::kDepthFirst) return run_depth_first(*task.pass, step, piece);
    for (Launch& launch : task.launches) {
      if (launch.is_skipped) continue;
      if (task.kind == Task::Kind::kSums) {
        add_up_sums(launch, piece.team(task.pieces));
      } else if (piece.index < launch.split.pieces()) {
        const Range own = own_rows(launch, piece);
        if (own.size() == 0) {
          clear_sums(launch, piece);
        } else if (task.kind == Task::Kind::kWhole) {
          // The task has no other launch, so the piece's progress is the kernel's.
          const Stopwatch stopwatch(seconds_of(launch, piece));
          return launch.kernel->run_or_pause(call_of(launch, step, piece, own, own, nullptr),
                                             piece);
        } else {
          call(launch, step, piece, own, own, nullptr);
        }
      }
    }
    return true;
  }

  Range own_rows(const Launch& launch, const Piece& piece) const {
    if (!launch.by_rows) return {0, 1};
    const auto [groups, members] = launch.split;
    return groups == 1 ? Range{0, rows_} : share_of(rows_, piece.index / members, groups);
  }

  static int copy_of(const PrivateSum& sum, const Launch& launch, int piece) {
    return piece * sum.copies / launch.split.pieces();
  }

  double* seconds_of(Launch& launch, const Piece& piece) const {
    return is_timed_ ? &launch.seconds[piece.index] : nullptr;
  }

  void call(Launch& launch, int64_t step, const Piece& piece, Range rows, Range own,
            Lookahead* lookahead) const {
    const Stopwatch stopwatch(seconds_of(launch, piece));
    launch.kernel->run(call_of(launch, step, piece, rows, own, lookahead));
  }

  Call call_of(const Launch& launch, int64_t step, const Piece& piece, Range rows, Range own,
               Lookahead* lookahead) const {
    std::byte* const* pointers = launch.bases.data();
    if (piece.index > 0 || rows.begin > 0) {
      std::byte** moved = &pipeline_.pointers_[piece.index * pipeline_.pointers_per_piece_];
      std::byte** next = moved;
      for (const Address& address : launch.addresses)
        *next++ =
            address.base + piece.index * address.piece_stride + rows.begin * address.row_stride;
      for (const PrivateSum& sum : launch.sums)
        moved[sum.operand] += copy_of(sum, launch, piece.index) * sum.copy_stride;
      pointers = moved;
    }
    std::byte* const* end = pointers + launch.bases.size();
    return {{pointers},
            {pointers + launch.step.inputs.size()},
            as_floats(end[-2]),
            as_floats(end[-1]),
            rows.size(),
            rows.begin == own.begin,
            rows.end == own.end,
            piece.team(launch.split.members),
            job_,
            step,
            rows.begin,
            lookahead};
  }

  /// For a piece, or a whole rank, that has no rows.
  static void clear_sums(const Launch& launch, const Piece& piece) {
    for (size_t i = 0; piece.index == 0 && i < launch.step.outputs.size(); ++i) {
      const Value& value = launch.step.outputs[i];
      const Address& address = launch.addresses[launch.step.inputs.size() + i];
      if (!has_rows(value)) std::fill_n(address.base, bytes_of(value), std::byte{});
    }
    for (const PrivateSum& sum : launch.sums) {
      const int copy = copy_of(sum, launch, piece.index);
      if (piece.index > 0 && copy == copy_of(sum, launch, piece.index - 1)) continue;
      std::fill_n(launch.addresses[sum.operand].base + copy * sum.copy_stride, sum.bytes,
                  std::byte{});
    }
  }

  /// Always in the order of the pieces, so that runs repeat bit for bit.
  void add_up_sums(const Launch& launch, const Team& team) const {
    constexpr int64_t kBlock = 8192;
    for (const PrivateSum& sum : launch.sums) {
      const Address& address = launch.addresses[sum.operand];
      const Range share = team.share(sum.bytes, kLineBytes);
      for (int64_t at = share.begin; at < share.end; at += kBlock) {
        std::byte* total = address.base + at;
        const int64_t count = smaller(kBlock, share.end - at) / int64_t{sizeof(float)};
        for (int copy = 1; copy < sum.copies; ++copy) {
          pipeline_.routines_.take_sum[sum.is_float64](
              as_floats(total), as_floats(total + copy * sum.copy_stride), count);
        }
      }
    }
  }

  /// The piece's progress counts its calls.
  bool run_depth_first(Pass& pass, int64_t step, Piece& piece) const {
    const Range whole_rows = own_rows(pass.launches[0], piece);
    const Range own{whole_rows.begin * pass.slices, whole_rows.end * pass.slices};
    if (own.size() == 0) {
      for (const Launch& launch : pass.launches) clear_sums(launch, piece);
    }
    const auto [chunks_done, launches_done] =
        std::div(piece.progress, int64_t{std::ssize(pass.launches)});
    const int64_t first_row = own.begin + chunks_done * pass.chunk_rows;
    const double chunk_share = static_cast<double>(pass.chunk_rows) /
                               static_cast<double>(pipeline_.batch_rows_ * pass.slices);
    double cycles = 0;
    std::array<Lookahead::Span, 2 * kMaxStreams> spans;
    Lookahead lookahead{.next = spans.data()};
    for (int64_t row = first_row; row < own.end; row += pass.chunk_rows) {
      const Range rows{row, smaller(row + pass.chunk_rows, own.end)};
      // This chunk's streams, then the next chunk's, whose first part was asked for a chunk ago.
      const Range next{rows.end, smaller(rows.end + pass.chunk_rows, own.end)};
      const size_t count = pass.streams.size();
      for (size_t i = 0; i < 2 * count; ++i) {
        const Address& stream = pass.streams[i % count];
        const Range& part = i < count ? rows : next;
        spans[i] = {as_floats(stream.base + part.begin * stream.row_stride),
                    as_floats(stream.base + part.end * stream.row_stride)};
      }
      if (row > first_row) lookahead.next -= count;
      for (Launch& launch :
           std::span(pass.launches).subspan(row == first_row ? launches_done : 0)) {
        if (cycles > kCyclesBetweenPauses) {
          if (piece.should_pause()) return false;
          cycles = 0;
        }
        const Lookahead::Span* unused = spans.data() + launch.streams_begun;
        if (lookahead.next <= unused) {
          // Member by member. GCC would build a whole one on the stack, and stall on reading it.
          lookahead.current = {};
          lookahead.next = unused;
        }
        lookahead.last = unused + count;
        if (launch.updated && next.size() == 0) {
          const Tensor& weights = launch.updated->tensor();
          const Range share =
              share_of(weights.size(), piece.index, pipeline_.threads_, kLineFloats);
          Lookahead claim{.current = {weights.data() + share.begin, weights.data() + share.end},
                          .for_writing = true};
          call(launch, step, piece, rows, own, &claim);
        } else {
          call(launch, step, piece, rows, own, count > 0 ? &lookahead : nullptr);
        }
        cycles += launch.cycles * chunk_share;
        ++piece.progress;
      }
      lookahead.next = std::max<const Lookahead::Span*>(lookahead.next, spans.data() + count);
    }
    return true;
  }

  /// Enough to hide a look at the clock.
  static constexpr double kCyclesBetweenPauses = 50'000;

  Pipeline& pipeline_;
  const std::vector<Task>& tasks_;
  const Job* job_;
  int64_t rows_;
  bool is_timed_;
  std::optional<Stopwatch> pass_stopwatch_;
};

/// Picks the launches that lead to a missing value. One of them may also write a value that other
/// runs are reading. That goes to memory of its own, which is returned.
std::vector<std::shared_ptr<std::byte>> Pipeline::aim_at_missing_values() {
  std::vector<std::shared_ptr<std::byte>> discarded;
  std::unordered_set<Value> read;
  for (auto launch = passes_[0].launches.rbegin(); launch != passes_[0].launches.rend(); ++launch) {
    const Step& step = launch->step;
    launch->is_skipped = std::ranges::none_of(step.outputs, [&](const Value& value) {
      const Buffer& buffer = buffers_.at(value);
      return buffer.region == Region::kPrepared ? prepared_.is_missing(buffer.index)
                                                : read.contains(value);
    });
    if (launch->is_skipped) continue;
    read.insert(step.inputs.begin(), step.inputs.end());
    for (size_t i = step.inputs.size(); i < step.inputs.size() + step.outputs.size(); ++i) {
      const Buffer& buffer = launch->buffers[i];
      if (buffer.region != Region::kPrepared || prepared_.is_missing(buffer.index)) continue;
      discarded.push_back(allocate_bytes(prepared_.bytes(buffer.index)));
      launch->addresses[i].base = discarded.back().get();
    }
  }
  return discarded;
}

void Pipeline::prepare(std::byte* workspace) {
  const bool is_complete = prepared_.are_complete();
  if (prepared_.take_moves() || workspace != workspace_ || is_bound_to_prepare_ || !is_complete)
    bind(workspace);
  if (is_complete) return;
  const auto discarded = aim_at_missing_values();
  Run run(*this, preparing_tasks_, nullptr);
  run_phases(threads_, run);
  prepared_.publish();
}

void Pipeline::run(const Job& job) {
  if (job.steps == 0) return;
  Run run(*this, step_tasks_, &job);
  run_phases(threads_, run);
}

void Pipeline::start_timing() {
  timed_ = true;
  for (Pass& pass : passes_) {
    for (Launch& launch : pass.launches) launch.seconds.resize(launch.split.pieces());
  }
}

std::string Pipeline::describe_busiest_thread() const {
  double all = 1;
  double own = 0;
  int64_t bytes = local_layout_.size();
  for (const Task& task : step_tasks_) {
    for (const Launch& launch : task.launches) {
      if (task.kind == Task::Kind::kSums) {
        for (const PrivateSum& sum : launch.sums)
          bytes += sum.bytes * sum.copies / launch.split.pieces();
      } else {
        all += launch.cycles;
        own += launch.cycles * launch.split.largest_share(batch_rows_);
      }
    }
  }
  return join_text(std::fixed, std::setprecision(1), "; the busiest has about ", 100 * own / all,
                   "% of the work, and ", static_cast<double>(bytes) / (1 << 20),
                   " MiB of its own");
}

std::string Pipeline::describe(bool timed) const {
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << threads_ << " threads, "
       << static_cast<double>(workspace_bytes(false) + prepared_.bytes()) / (1 << 20) << " MiB"
       << (threads_ > 1 ? describe_busiest_thread() : "") << "\n";
  const auto add_line = [&](double seconds, const std::string& line) {
    const double microseconds = seconds * 1e6 / static_cast<double>(larger(1, timed_batches_));
    if (timed) text << std::setw(10) << microseconds << " us  ";
    text << line << "\n";
  };
  const auto describe_split = [this](Split split) {
    if (split.groups > 1 && split.members > 1)
      return join_text(" [", split.groups, " groups of ", split.members, " threads]");
    return split.pieces() == threads_ ? "" : join_text(" [", split.pieces(), " of the threads]");
  };
  for (const Pass& pass : passes_) {
    if (pass.launches.empty()) continue;
    if (pass.kind == StageKind::kDepthFirst) {
      const std::string chunk = pass.slices > 1 ? join_text("1/", pass.slices, " of a row")
                                                : join_text(pass.chunk_rows, " rows");
      add_line(pass.seconds, join_text("depth first, ", chunk, " at a time",
                                       describe_split(pass.launches[0].split)));
    } else if (pass.kind == StageKind::kCommit) {
      add_line(pass.seconds, gate_.empty() ? "at the end" : "if all is finite");
    } else {
      add_line(pass.seconds,
               pass.kind == StageKind::kPrepare ? "when weights change" : "whole batch");
    }
    for (const Launch& step : pass.launches) {
      const bool has_own_split = pass.kind != StageKind::kDepthFirst && step.split.pieces() > 1;
      add_line(step.seconds.empty() ? 0 : std::ranges::max(step.seconds),
               join_text("  ", cnnkit::describe(step.step), " ", step.kernel->details,
                         has_own_split ? describe_split(step.split) : ""));
    }
  }
  return text.str();
}

}  // namespace cnnkit::cpu

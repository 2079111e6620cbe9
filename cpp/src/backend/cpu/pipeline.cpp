// Runs a pipeline.
#include "backend/cpu/pipeline.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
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

struct Pipeline::Worker {
  Team team;
  std::byte** pointers;
  const Job* job = nullptr;
  int64_t step = 0;
  int64_t rows = 0;
  bool timed = false;
};

void Pipeline::launch(Launch& launch, const Worker& worker, Range rows, Range own,
                      Lookahead* lookahead, const Team& team) const {
  const Stopwatch stopwatch(worker.timed ? &launch.seconds : nullptr);
  std::byte* const* pointers = launch.bases.data();
  if (worker.team.index > 0 || rows.begin > 0) {
    std::byte** next = worker.pointers;
    for (const Address& address : launch.addresses) {
      *next++ = address.base + worker.team.index * address.thread_stride +
                rows.begin * address.row_stride;
    }
    for (const PrivateSum& sum : launch.sums)
      worker.pointers[sum.operand] += copy_of(sum, worker.team.index) * sum.copy_stride;
    pointers = worker.pointers;
  }
  std::byte* const* end = pointers + launch.bases.size();
  launch.kernel->run({{pointers},
                      {pointers + launch.step.inputs.size()},
                      as_floats(end[-2]),
                      as_floats(end[-1]),
                      rows.size(),
                      rows.begin == own.begin,
                      rows.end == own.end,
                      team,
                      worker.job,
                      worker.step,
                      rows.begin,
                      lookahead});
}

/// For a thread, or a whole rank, that has no rows.
void Pipeline::clear_sums(const Launch& launch, int thread) const {
  for (size_t i = 0; i < launch.step.outputs.size(); ++i) {
    const Value& value = launch.step.outputs[i];
    const Address& address = launch.addresses[launch.step.inputs.size() + i];
    if (!has_rows(value) && thread == 0) std::fill_n(address.base, bytes_of(value), std::byte{});
  }
  for (const PrivateSum& sum : launch.sums) {
    if (thread < sum.copies)
      std::fill_n(launch.addresses[sum.operand].base + thread * sum.copy_stride, sum.bytes,
                  std::byte{});
  }
}

/// Always in the order of the threads, so that runs repeat bit for bit.
void Pipeline::add_up_sums(const Launch& launch, const Team& team) const {
  constexpr int64_t kBlock = 8192;
  for (const PrivateSum& sum : launch.sums) {
    const Address& address = launch.addresses[sum.operand];
    const Range share = team.share(sum.bytes, kLineBytes);
    for (int64_t at = share.begin; at < share.end; at += kBlock) {
      std::byte* total = address.base + at;
      const int64_t count = smaller(kBlock, share.end - at) / int64_t{sizeof(float)};
      for (int copy = 1; copy < sum.copies; ++copy) {
        routines_.take_sum[sum.is_float64](as_floats(total),
                                           as_floats(total + copy * sum.copy_stride), count);
      }
    }
  }
}

void Pipeline::run_whole(Pass& pass, const Worker& worker) const {
  const Team& team = worker.team;
  for (auto step = pass.launches.begin(); step != pass.launches.end(); ++step) {
    const Range rows{0, step->by_rows ? worker.rows : 1};
    if (rows.size() == 0) {
      clear_sums(*step, team.index);
    } else if (!step->is_skipped && (!step->alone || team.index == 0)) {
      launch(*step, worker, rows, rows, nullptr, step->alone ? Team{} : team);
    }
    if (!step->is_skipped && !step->sums.empty()) {
      team.wait();
      add_up_sums(*step, team);
    }
    const bool stays_on_first_thread =
        step->alone && step + 1 != pass.launches.end() && step[1].alone;
    if (!stays_on_first_thread) team.wait();
  }
}

void Pipeline::run_depth_first(Pass& pass, const Worker& worker) const {
  const Team& team = worker.team;
  const Range own = team.share(worker.rows);
  std::array<Lookahead::Span, 2 * kMaxStreams> spans;
  Lookahead lookahead{.next = spans.data()};
  for (int64_t row = own.begin; row < own.end; row += pass.chunk_rows) {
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
    if (row > own.begin) lookahead.next -= count;
    for (Launch& step : pass.launches) {
      const Lookahead::Span* unused = spans.data() + step.streams_begun;
      if (lookahead.next <= unused) lookahead = {.next = unused};
      lookahead.last = unused + count;
      if (step.updated && next.size() == 0) {
        const Tensor& weights = step.updated->tensor();
        const Range share = team.share(weights.size(), kLineFloats);
        Lookahead claim{.current = {weights.data() + share.begin, weights.data() + share.end},
                        .for_writing = true};
        launch(step, worker, rows, own, &claim, {});
      } else {
        launch(step, worker, rows, own, count > 0 ? &lookahead : nullptr, {});
      }
    }
    lookahead.next = std::max<const Lookahead::Span*>(lookahead.next, spans.data() + count);
  }
  if (own.size() == 0) {
    for (const Launch& step : pass.launches) clear_sums(step, team.index);
  }
  team.wait();
  if (!pass.has_sums) return;
  for (const Launch& step : pass.launches) add_up_sums(step, team);
  team.wait();
}

bool Pipeline::commit(Pass& pass, const Worker& worker) const {
  const Stopwatch stopwatch(worker.timed ? &pass.seconds : nullptr);
  for (const Verdict& verdict : gate_) {
    if (!std::isfinite(verdict.layout.total(verdict.address))) return false;
  }
  for (Launch& step : pass.launches) {
    if (step.alone && worker.team.index > 0) continue;
    launch(step, worker, {0, 1}, {0, 1}, nullptr, step.alone ? Team{} : worker.team);
  }
  if (!gate_.empty() || !pass.launches.empty()) worker.team.wait();
  return true;
}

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
  run_team(threads_, [this](const Team& team) {
    run_whole(passes_[0], {team, pointers_.data() + team.index * pointers_per_thread_});
  });
  prepared_.publish();
}

bool Pipeline::run(const Team& team, const Job& job, int64_t step) {
  const Worker worker{team,
                      pointers_.data() + team.index * pointers_per_thread_,
                      &job,
                      step,
                      job.share.size(),
                      timed_ && team.index == 0};
  if (worker.timed) ++timed_batches_;
  for (auto pass = passes_.begin() + 1; pass->kind != StageKind::kCommit; ++pass) {
    const Stopwatch stopwatch(worker.timed ? &pass->seconds : nullptr);
    if (pass->kind == StageKind::kDepthFirst) {
      run_depth_first(*pass, worker);
    } else {
      run_whole(*pass, worker);
    }
  }
  return commit(passes_.back(), worker);
}

std::string Pipeline::describe(bool timed) const {
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << threads_ << " threads, "
       << static_cast<double>(workspace_bytes(false) + prepared_.bytes()) / (1 << 20) << " MiB\n";
  const auto add_line = [&](double seconds, const std::string& line) {
    const double microseconds = seconds * 1e6 / static_cast<double>(larger(1, timed_batches_));
    if (timed) text << std::setw(10) << microseconds << " us  ";
    text << line << "\n";
  };
  for (const Pass& pass : passes_) {
    if (pass.launches.empty()) continue;
    if (pass.kind == StageKind::kDepthFirst) {
      add_line(pass.seconds, join_text("depth first, ", pass.chunk_rows, " rows at a time"));
    } else if (pass.kind == StageKind::kCommit) {
      add_line(pass.seconds, gate_.empty() ? "at the end" : "if all is finite");
    } else {
      add_line(pass.seconds,
               pass.kind == StageKind::kPrepare ? "when weights change" : "whole batch");
    }
    for (const Launch& step : pass.launches) {
      add_line(step.seconds,
               join_text("  ", cnnkit::describe(step.step), " ", step.kernel->details));
    }
  }
  return text.str();
}

}  // namespace cnnkit::cpu

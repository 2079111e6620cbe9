#include "backend/cpu/chunks.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_map>

#include "backend/cpu/machine.h"
#include "backend/cpu/policy.h"
#include "base/arithmetic.h"
#include "ops/rules.h"

namespace cnnkit::cpu {
namespace {

/// Few rows at a time keep their values in the cache, but fetch the weights again for each chunk.
class ChunkModel {
 public:
  struct Choice {
    Range steps;
    int64_t rows;
    /// For each row.
    double cycles;
  };

  ChunkModel(std::span<const Step> steps, int64_t batch_rows, int threads)
      : steps_(steps), batch_rows_(batch_rows), own_rows_(ceil_div(batch_rows, threads)) {
    for (int64_t i = 0; i < std::ssize(steps); ++i) {
      preferred_.push_back(smaller(own_rows_, preferred_rows(steps[i].nodes[0])));
      for (const Value& value : steps[i].inputs) last_readers_[value] = i;
    }
  }

  Choice best_for(Range part) const {
    const int64_t least = least_rows(part);
    const int64_t preferred =
        std::ranges::max(std::span(preferred_).subspan(part.begin, part.size()));
    const int64_t most = evened(larger(least, preferred));
    Choice best{part, most, cycles(part, most)};
    for (int64_t rows = least; rows < most; rows *= 2) {
      const Choice choice{part, evened(rows), cycles(part, evened(rows))};
      if (choice.cycles < best.cycles) best = choice;
    }
    return best;
  }

  /// From the first to the last of the steps that prefer more.
  Range wanting_over(int64_t rows) const {
    const auto wants_more = [rows](int64_t preferred) { return preferred > rows; };
    return {std::ranges::find_if(preferred_, wants_more) - preferred_.begin(),
            preferred_.rend() - std::find_if(preferred_.rbegin(), preferred_.rend(), wants_more)};
  }

 private:
  std::span<const Step> steps_of(Range part) const {
    return steps_.subspan(part.begin, part.size());
  }
  int64_t floats_per_row(const Value& value) const {
    return has_rows(value) ? size_of(value) / batch_rows_ : 0;
  }
  int64_t evened(int64_t rows) const { return ceil_div(own_rows_, ceil_div(own_rows_, rows)); }

  /// As many as keep each step's operands well inside the cache.
  int64_t least_rows(Range part) const {
    constexpr int64_t kEnoughRows = 128;
    int64_t widest = 1;
    for (const Step& step : steps_of(part)) {
      int64_t floats = 0;
      for (const Values* operands : {&step.inputs, &step.outputs}) {
        for (const Value& value : *operands) floats += floats_per_row(value);
      }
      widest = larger(widest, floats);
    }
    const int64_t fitting = std::clamp<int64_t>(cache_floats() / 4 / widest, 1, kEnoughRows);
    return larger(fitting, rows_for_sequences(steps_of(part)));
  }

  double cycles(Range part, int64_t rows) const {
    // For each float of weights that a chunk fetches, and of values that come back from memory.
    constexpr double kFetchingCycles = 0.35;
    constexpr double kSpillingCycles = 1.2;
    double fetched = 0;
    double staying = 0;
    double leaving = 0;
    for (int64_t i = part.begin; i < part.end; ++i) {
      const double extra_chunks = std::max(0.0, 1 / real(rows) - 1 / real(preferred_[i]));
      for (const Value& node : steps_[i].nodes)
        fetched += extra_chunks * real(weights_read(node)) * (is_summed(node) ? 2 : 1);
      for (const Value& value : steps_[i].outputs) {
        const auto reader = last_readers_.find(value);
        const bool stays = reader != last_readers_.end() && reader->second < part.end;
        (stays ? staying : leaving) += real(floats_per_row(value));
      }
    }
    // The shared cache takes part of what overflows a core's own, up to 16 times that.
    const double caches = std::max(1.0, (staying + leaving) * real(rows) / real(cache_floats()));
    const double spilled = std::min(1.0, std::log2(caches) / 4);
    return fetched * kFetchingCycles + (staying * spilled + leaving) * kSpillingCycles;
  }

  std::span<const Step> steps_;
  int64_t batch_rows_;
  int64_t own_rows_;
  Integers preferred_;
  std::unordered_map<Value, int64_t> last_readers_;
};

}  // namespace

std::vector<ChunkedStage> in_chunks(Stage stage, int64_t batch_rows, int threads) {
  if (stage.kind != StageKind::kDepthFirst) return {{std::move(stage), batch_rows}};
  const ChunkModel model(stage.steps, batch_rows, threads);
  const int64_t count = std::ssize(stage.steps);
  std::vector best = {model.best_for({0, count})};
  // The estimates are rough, and threads meet after each part.
  double least = best[0].cycles * 0.8;
  for (int64_t rows = 1;; rows *= 2) {
    const Range middle = model.wanting_over(rows);
    if (middle.size() <= 0) break;
    std::vector<ChunkModel::Choice> parts;
    double cycles = 0;
    for (const Range part : {Range{0, middle.begin}, middle, Range{middle.end, count}}) {
      if (part.size() > 0) cycles += parts.emplace_back(model.best_for(part)).cycles;
    }
    if (cycles >= least) continue;
    best = std::move(parts);
    least = cycles;
  }
  std::vector<ChunkedStage> stages;
  stages.reserve(best.size());
  const auto first = std::make_move_iterator(stage.steps.begin());
  for (const auto& [part, rows, cycles] : best)
    stages.push_back({{stage.kind, {first + part.begin, first + part.end}}, rows});
  return stages;
}

}  // namespace cnnkit::cpu

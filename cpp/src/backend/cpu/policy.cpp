#include "backend/cpu/policy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_set>

#include "backend/cpu/kernels/small_tiles.h"
#include "backend/cpu/kernels/tiling.h"
#include "backend/cpu/loops.h"
#include "backend/cpu/machine.h"
#include "backend/cpu/own_ops.h"
#include "base/memory.h"
#include "base/settings.h"
#include "cnnkit/config.h"
#include "ops/attention.h"
#include "ops/control.h"
#include "ops/effects.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/ordering.h"
#include "ops/reduction.h"
#include "ops/rules.h"

namespace cnnkit::cpu {
namespace {

double meeting_cycles(int threads) { return 1000 * std::log2(threads); }

bool is_dense(const Value& value) { return has_trait(value, Trait::kDense); }
bool is_convolution(const Value& value) { return has_trait(value, Trait::kConvolution); }

int64_t dense_weights(const Value& value) {
  if (value.is(opcode::dense_kernel_gradient)) return size_of(value);
  return value.input(0).shape().back() * value.shape().back();
}

/// How many vectors (pixels, for a 1x1 convolution) one row of the batch puts through a product.
int64_t dense_vectors_per_row(const Value& value) {
  const Value& x = value.input(0);
  return size_of(x) / x.shape().back() / value.node()->batch.rows;
}

/// Depth first, each thread streams all the weights for every few rows, and owns a copy of their
/// gradient. That pays only if they are few, or meet many vectors and either fit in its cache
/// or are fixed.
bool dense_suits_depth_first(const Value& value, int threads) {
  const int64_t weights = dense_weights(value);
  if (weights <= cache_floats() / 16) return true;
  const bool is_fixed_layer = value.is(opcode::packed_dense) && value.rank() == 2;
  return (is_fixed_layer || weights <= cache_floats() / 2) && meets_many_vectors(value, threads);
}

/// The weights as this convolution's kernel reads them, and how many products share each one.
struct WeightUse {
  int64_t weights;
  int64_t uses_per_sample;
};

WeightUse weight_use(const Value& value) {
  const Convolution conv = convolution_of(value);
  const int64_t pairs = conv.in_channels * conv.out_channels / conv.groups;
  if (has_small_tiles(value)) {
    const int64_t numbers_in_float =
        value.attributes().flag("bfloat16") && !value.is(opcode::small_tile_kernel_gradient) ? 2
                                                                                             : 1;
    return {pairs * small_tile_points(conv.window) / numbers_in_float,
            ceil_div(conv.window.positions(), 4)};
  }
  if (!is_winograd(value)) return {pairs * conv.window.taps(), conv.window.positions()};
  const Tiling tiling(value);
  return {pairs * tiling.points, tiling.tiles_per_sample};
}

bool share_kernel(const Value& first, const Value& second) {
  if ((first.is(opcode::max_pool) && second.is(opcode::max_pool_index)) ||
      (first.is(opcode::standardize) && second.is(opcode::inverse_deviation))) {
    return first.inputs() == second.inputs() && first.attributes() == second.attributes();
  }
  return first.is(opcode::winograd_input_gradient) && second.is(opcode::winograd_kernel_gradient) &&
         first.input(0) == second.input(1) && has_rows(first) == is_summed(second) &&
         parameters_of(first) == parameters_of(second) &&
         with(first.attributes(), {{"shape", second.shape()}}) == second.attributes();
}

/// Those that a loop's body multiplies by in each turn.
int64_t recurrent_weights(const Loop& loop) {
  std::unordered_set<Value> recurs;
  int64_t weights = 0;
  for (const Value& value : loop.body()) {
    const auto is_recurring = [&recurs](const Value& operand) { return recurs.contains(operand); };
    if (!value.is(opcode::carry) && std::ranges::none_of(value.inputs(), is_recurring)) continue;
    recurs.insert(value);
    if (is_dense(value) && !is_summed(value)) weights += dense_weights(value);
  }
  return weights;
}

/// The work of a loop that more threads would shorten.
double divisible_cycles(const Value& loop) {
  const double alone = turn_cycles(loop, 1).apart;
  const auto [apart, shared] = turn_cycles(loop, 2);
  return std::min(apart, shared) < alone ? alone * static_cast<double>(Loop::of(loop).length()) : 0;
}

double lines_of(const Value& value) { return real(bytes_of(value)) / kLineBytes; }

/// All that are available, or else a count that divides well into groups and into batches.
int team_for(double wanted, int available) {
  if (wanted >= available) return available;
  const auto count = static_cast<unsigned>(std::max(wanted, 1.0));
  const unsigned power = std::bit_floor(count);
  return static_cast<int>(power | (count & power / 2));
}

/// Whether each thread has a part that is its own, however small.
bool needs_whole_team(const Value& value) {
  return value.is(opcode::measure) || value.is(opcode::update_in_place) ||
         value.is(opcode::closed_loop);
}

/// Members divide a weight's gradient, and all read the same rows. Groups divide the rows, and each
/// writes a whole gradient. So few weights want many groups, and many weights want few.
int cheapest_groups(const Value& gradient, int64_t rows, int threads) {
  // A product runs at full speed on no fewer results.
  constexpr double kTileLines = 24;
  const double cycles = estimated_cycles(gradient);
  const double weights = lines_of(gradient);
  const double operands = lines_of(gradient.input(0)) + lines_of(gradient.input(1));
  const auto cost = [&](int groups) {
    const double members = std::clamp(weights / kTileLines, 1.0, real(threads / groups));
    const double adding =
        meeting_cycles(threads) + weights * groups / threads * 2 * kCrossingCycles;
    const double reading = operands / std::sqrt(members) * kCrossingCycles / 2;
    return (cycles / members + reading) * Split{.groups = groups}.largest_share(rows) +
           (groups > 1 ? adding : 0);
  };
  int best = 1;
  for (int groups = 2; groups <= smaller(rows, threads); ++groups) {
    if (cost(groups) < cost(best)) best = groups;
  }
  return best;
}

}  // namespace

double Split::largest_share(int64_t rows) const {
  return real(ceil_div(rows, groups)) / real(larger(1, rows) * members);
}

Split depth_first_split(int64_t batch_rows, int threads) {
  const int64_t rows = larger(1, batch_rows);
  return {.groups = static_cast<int>(ceil_div(rows, ceil_div(rows, threads)))};
}

Split whole_split(const Step& step, int64_t batch_rows, int threads) {
  // Less work than this is not worth a meeting. It is little, because a thread that works alone
  // must first fetch what the others computed.
  constexpr double kCyclesWorthSharing = 500;
  constexpr double kCyclesPerPiece = 1000;
  const Value& value = step.nodes[0];
  if (value.is(opcode::all_reduce)) return {};
  if (is_enabled(Optimization::kFewerThreads) && !needs_whole_team(value)) {
    const double cycles = estimated_cycles(step);
    if (cycles < kCyclesWorthSharing) return {};
    // Winograd's slices were chosen to divide the whole team.
    if (!is_winograd(value)) threads = team_for(std::max(cycles / kCyclesPerPiece, 2.0), threads);
  }
  const bool is_weight_gradient =
      is_summed(value) && !has_several_results(value) &&
      (is_dense(value) ||
       (is_convolution(value) && !is_winograd(value) && !convolution_of(value).is_depthwise()));
  if (!is_weight_gradient || !is_enabled(Optimization::kDepthFirst)) return {.members = threads};
  const int groups = cheapest_groups(value, batch_rows, threads);
  return {groups, threads / groups};
}

SchedulePolicy schedule_policy(int64_t batch_rows, int threads) {
  SchedulePolicy policy{.share_kernel = share_kernel};
  // Idle threads cost less than sharing every op, until there are two for each row.
  if (2 * batch_rows <= threads || !is_enabled(Optimization::kDepthFirst)) return policy;
  threads = depth_first_split(batch_rows, threads).groups;
  policy.is_depth_first = [threads](const Value& value) {
    // It divides the rows itself, in the same way in every stage.
    if (value.is(opcode::closed_loop)) return false;
    // Each thread would own a copy of the whole table. Whole sums are too few to need the copies.
    if (is_summed(value) && (value.is(opcode::scatter) || !is_floating(value.dtype())))
      return false;
    if (is_dense(value)) return dense_suits_depth_first(value, threads);
    if (!is_convolution(value)) return true;
    if (is_winograd(value)) return Tiling(value).slices == 1;
    const WeightUse use = weight_use(value);
    const int64_t uses = use.uses_per_sample * convolution_of(value).samples;
    return use.weights <= cache_floats() / 4 ||
           (use.weights <= 2 * cache_floats() && uses >= int64_t{64} * threads);
  };
  return policy;
}

bool meets_many_vectors(const Value& dense, int threads) {
  return dense_vectors_per_row(dense) * dense.node()->batch.rows >= int64_t{32} * threads;
}

bool divides_depth(const Value& value, int threads) {
  if (!value.is(opcode::dense) || !has_rows(value) || threads == 1 ||
      dense_suits_depth_first(value, threads))
    return false;
  const int64_t depth = value.input(0).shape().back();
  const int64_t vectors = size_of(value.input(0)) / depth;
  return vectors >= 8 && depth >= value.shape().back() && depth >= larger(128, vectors) * threads;
}

int64_t preferred_rows(const Value& value) {
  // Enough products for each weight to hide fetching it, which costs more once it leaves the cache.
  const auto uses_for = [&value](int64_t weights) -> int64_t {
    // A gradient is also loaded and stored for each chunk, by tiles that wait for that.
    if (is_summed(value) && weights > cache_floats() / 64) return 256;
    if (weights > cache_floats() / 4) return 64;
    return weights > cache_floats() / 16 ? 24 : 1;
  };
  if (is_dense(value))
    return ceil_div(uses_for(dense_weights(value)), dense_vectors_per_row(value));
  if (!is_convolution(value)) return 1;
  const WeightUse use = weight_use(value);
  if (is_winograd(value)) return larger(1, Tiling(value).tiles_per_chunk() / use.uses_per_sample);
  return ceil_div(larger(uses_for(use.weights), 24), use.uses_per_sample);
}

int64_t weights_read(const Value& value) {
  if (is_dense(value)) return dense_weights(value);
  return is_convolution(value) ? weight_use(value).weights : 0;
}

int64_t rows_for_sequences(std::span<const Step> steps) {
  int64_t weights = 0;
  int64_t longest = 1;
  for (const Step& step : steps) {
    const Value& value = step.nodes[0];
    if (!is_dense(value) || value.input(0).rank() != 3) continue;
    weights += dense_weights(value);
    longest = larger(longest, dense_vectors_per_row(value));
  }
  constexpr int64_t kEnoughUses = 192;
  return weights > cache_floats() ? ceil_div(kEnoughUses, longest) : 1;
}

double estimated_cycles(const Value& value) {
  if (value.inputs().empty() && !value.is(opcode::input)) return 0;
  if (has_trait(value, Trait::kEffect) || value.is(opcode::update)) {
    int64_t elements = 0;
    for (const Value& operand : value.inputs()) elements += size_of(operand);
    return static_cast<double>(elements) / 8;
  }
  if (value.is(opcode::loop)) return divisible_cycles(value);
  double cycles = static_cast<double>(size_of(value)) / 8;
  if (!value.inputs().empty())
    cycles = std::max(cycles, static_cast<double>(size_of(value.input(0))) / 8);
  if (value.is(opcode::argsort)) cycles *= 200;
  constexpr double kProductsPerCycle = 24;
  if (is_dense(value) || value.is(opcode::batch_matmul) || value.is(opcode::strided_matmul)) {
    const Value& x = value.input(0);
    const auto products =
        static_cast<double>(size_of(x)) * static_cast<double>(larger(16, value.shape().back()));
    cycles += products / kProductsPerCycle + static_cast<double>(size_of(value.input(1))) / 8;
  } else if (value.is(opcode::attend) || value.is(opcode::attend_gradient)) {
    const auto scores = static_cast<double>(size_of(value.input(0)) * value.input(1).shape()[1]);
    cycles += scores * (value.is(opcode::attend) ? 2 : 5) / kProductsPerCycle;
  } else if (is_convolution(value)) {
    const WeightUse use = weight_use(value);
    const auto uses = static_cast<double>(use.uses_per_sample * convolution_of(value).samples);
    cycles += static_cast<double>(use.weights) * (uses + 3) / kProductsPerCycle;
  }
  return cycles;
}

double estimated_cycles(const Step& step) {
  double cycles = 0;
  for (const Value& node : step.nodes) cycles += estimated_cycles(node);
  return cycles;
}

TurnCycles turn_cycles(const Value& value, int threads) {
  constexpr double kCyclesToMeet = 10'000;
  constexpr double kCyclesToHandOver = 0.2;
  const Loop loop = Loop::of(value);
  double divided = 0;
  double undivided = 0;
  double written = 0;
  for (const Value& member : loop.body()) {
    if (!loop.holds_directly(member)) continue;
    const bool is_alone =
        member.is(opcode::loop) || (is_held_in_parts(member) && !is_dense(member));
    (is_alone ? undivided : divided) += estimated_cycles(member);
    if (is_dense(member) || is_convolution(member))
      written += static_cast<double>(size_of(is_summed(member) ? member.input(0) : member));
  }
  // Weights that overflow a core's cache come from the shared one, again in each turn.
  const int64_t weights = recurrent_weights(loop);
  const auto streaming = [weights](int parts) {
    return static_cast<double>(larger(0, weights / parts - cache_floats() / 2)) / 5;
  };
  const int64_t rows = has_rows(value) ? value.node()->batch.rows : 1;
  const double part = static_cast<double>(ceil_div(rows, threads)) / static_cast<double>(rows);
  return {std::max((divided + undivided) * part, streaming(1)),
          std::max(divided / threads, streaming(threads)) + written * kCyclesToHandOver / threads +
              undivided + kCyclesToMeet};
}

int64_t preferred_group(const Value& value) {
  // Enough to repay each kernel's call and the reading of its weights, if the cache has room.
  constexpr int64_t kEnoughRows = 32;
  const Loop loop = Loop::of(value);
  int64_t floats = 1;
  int64_t preferred = recurrent_weights(loop) > cache_floats() / 4 ? 2 * kEnoughRows : 1;
  for (const Value& member : loop.body()) {
    if (!has_rows(member)) continue;
    floats += size_of(member) / member.node()->batch.rows;
    preferred = larger(preferred, preferred_rows(member));
  }
  return larger(preferred, smaller(kEnoughRows, cache_floats() / 2 / floats));
}

bool is_held_in_parts(const Value& value) {
  return is_summed(value) || has_trait(value, Trait::kAccumulates) || is_column_sum(value);
}

int useful_threads(const LoweredGraph& graph) {
  if (!is_enabled(Optimization::kFewerThreads)) return num_threads();
  // Below this much for each thread, barriers and moving data between caches cost more than they
  // save.
  constexpr double kCyclesPerThread = 40'000;
  double cycles = 0;
  for (const Value& value : topological_order(graph.roots())) {
    // More threads also make more copies of the gradients to add, which undoes their gain here.
    const bool ends_step = has_trait(value, Trait::kEffect) || value.is(opcode::measure);
    if (!ends_step && !value.is(opcode::result) && !is_in_loop(value))
      cycles += estimated_cycles(value);
  }
  return team_for(cycles / kCyclesPerThread, num_threads());
}

}  // namespace cnnkit::cpu

#include "backend/cpu/conv_cost.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/gathering_form.h"
#include "backend/cpu/kernels/clipped_conv.h"
#include "backend/cpu/kernels/pairs.h"
#include "backend/cpu/kernels/small_tiles.h"
#include "backend/cpu/machine.h"
#include "base/memory.h"
#include "base/settings.h"

namespace cnnkit::cpu {
namespace {

/// Larger tiles round too coarsely.
constexpr int64_t kMaxPoints = 216;
/// Each thread that divides the tiles has a transformed filter of its own. This bounds them all.
constexpr int64_t kMaxFilterFloats = 32 << 20;
constexpr double kBarrierCycles = 2000;
/// Storing a sum costs as much as this many steps along the depth, and adding it to an image twice.
constexpr int64_t kStoringDepth = 4;
/// For one product of AMX's tiles with its loads, as a Xeon took them in loops like ours. In a
/// filter's gradient, the rows of A straddle cache lines.
constexpr double kTileCycles = 22;
constexpr double kStraddlingTileCycles = 42;

/// Cycles on a core that starts two vector multiply-adds in each.
class CostModel {
 public:
  CostModel(const Convolution& conv, const ConvolutionWork& work, const Routines& routines)
      : conv_(conv),
        work_(work),
        routines_(routines),
        lanes_(routines.lanes),
        threads_(work.threads) {}

  double direct() const {
    return work_.pairs != nullptr ? std::min(unrounded(), rounded()) : unrounded();
  }

  double rounded() const {
    const Window& window = conv_.window;
    const double positions = real(window.positions() * conv_.samples);
    const double parts =
        positions / threads_ < 32 ? std::min(threads_, vectors(conv_.out_channels)) : 1;
    const double samples = real(conv_.samples) * parts / threads_;
    double cycles = parts > 1 ? slicing() : sharing_weights();
    if (work_.forward) cycles += rounded_gathering(true, samples, parts);
    if (work_.input_gradient) cycles += rounded_gathering(false, samples, parts);
    if (work_.kernel_gradient) cycles += rounded_filter_gradient(samples, parts);
    return cycles;
  }

  double unrounded() const {
    const Window& window = conv_.window;
    const int64_t depth = window.taps() * conv_.in_channels;
    const double positions = real(window.positions() * conv_.samples);
    const double share = positions / threads_;
    const int64_t filters = conv_.out_channels;
    // With few positions, threads divide the weights instead.
    const double parts = share < 32 ? std::min(threads_, vectors(filters)) : 1;
    double cycles = window.is_padded() ? 2 * image_lines() / threads_ : 0;
    if (work_.forward)
      cycles +=
          products(positions * parts / threads_, depth + kStoringDepth, filters, 192, parts, 2);
    if (work_.kernel_gradient)
      cycles += products(positions * parts / threads_, depth, filters, 192, parts, 0);
    if (work_.input_gradient) {
      const Packing packing = backward_packing(conv_, routines_);
      const double own = real(window.positions() * ceil_div(conv_.samples, work_.threads));
      cycles += products(own, (filters + 2 * kStoringDepth) * packing.segments,
                         packing.matrix.columns, 192, 1, 4);
      if (has_narrow_image(conv_, routines_)) cycles += own * real(depth) * kCyclesToAddOne;
    }
    return cycles + (parts > 1 ? slicing() : sharing_weights());
  }

  double clipped() const {
    // The taps that ever fall on the image, and how often they do in all.
    int64_t taps = 1;
    int64_t meetings = conv_.samples;
    for (const WindowAxis& axis : conv_.window.axes) {
      int64_t axis_taps = 0;
      int64_t axis_meetings = 0;
      for (int64_t tap = 0; tap < axis.size; ++tap) {
        const int64_t positions = positions_inside(axis, tap).size();
        axis_taps += positions > 0 ? 1 : 0;
        axis_meetings += positions;
      }
      taps *= axis_taps;
      meetings *= axis_meetings;
    }
    const double share = real(larger(1, meetings)) / real(larger(1, taps)) / threads_;
    const double parts = share < 32 ? std::min(threads_, vectors(conv_.out_channels)) : 1;
    // Each tap loads and stores its sums, or copies its rows, which costs as much as some depth.
    constexpr int64_t kExtraDepth = 12;
    const auto pass = [&](int64_t depth, int64_t columns, double making_cycles) {
      return products(share * parts, taps * (depth + kExtraDepth), columns, 192, parts,
                      making_cycles);
    };
    double cycles = parts > 1 ? slicing() : sharing_weights();
    if (work_.forward) cycles += pass(conv_.in_channels, conv_.out_channels, 2);
    if (work_.kernel_gradient) cycles += pass(conv_.in_channels, conv_.out_channels, 0);
    if (work_.input_gradient) cycles += pass(conv_.out_channels, conv_.in_channels, 4);
    return cycles;
  }

  double winograd(const Tiling& tiling) const {
    const auto slices = real(tiling.slices);
    const int64_t strips = tiling.tiles_per_sample / tiling.axes[2].tiles * conv_.samples;
    const double own_strips = real(ceil_div(strips, work_.threads / tiling.slices));
    const double tiles = own_strips * real(tiling.axes[2].tiles);
    const auto chunk = real(tiling.tiles_per_chunk());

    // Each vector of each point is stored twice, and each strip costs a few calls.
    const auto transform = [&](int64_t channels, double cycles, double parts) {
      return tiles * real(tiling.points) * std::ceil(vectors(channels) / parts) * cycles +
             150 * own_strips;
    };
    const double output_cycles = lanes_ == kLineFloats ? 5.5 : 3;
    const double image_cycles = output_cycles + (conv_.window.rank == 3 ? 1.5 : 0.5);
    const double image = transform(conv_.in_channels, image_cycles, work_.forward ? 1 : slices);
    double cycles = transform(conv_.out_channels, output_cycles, work_.forward ? slices : 1);
    const int64_t in_depth = conv_.in_channels * tiling.points;
    const int64_t out_depth = conv_.out_channels * tiling.points;
    if (work_.forward)
      cycles += image + products(tiles, in_depth, conv_.out_channels, chunk, slices, 5);
    // The guard's survey.
    if (work_.forward)
      cycles += 8 * real(conv_.samples * conv_.window.pixels()) * slices / threads_;
    if (work_.input_gradient)
      cycles += image + products(tiles, out_depth, conv_.in_channels, chunk, slices, 6);
    if (work_.kernel_gradient) {
      cycles += image + products(tiles, in_depth / tiling.slices, conv_.out_channels, chunk, 1, 4);
    }
    return cycles + (tiling.slices > 1 ? slicing(slices) : 0) + sharing_weights(slices);
  }

  /// The forward pass or the input gradient.
  double small_tiles() const {
    const Convolution conv = work_.forward ? conv_ : gathering_form(conv_);
    const auto& [depth, height, width] = conv.window.axes;
    const int64_t down = ceil_div(height.positions, 2);
    const int64_t across = ceil_div(width.positions, 2);
    const double share = real(conv.samples * down * across) / threads_;
    const double parts =
        share < 16 ? std::min(threads_, std::ceil(vectors(conv.out_channels) / 2)) : 1;
    const double tiles = share * parts;
    const double slots = tiles *
                         real((down + height.size / 2 - 1) * (across + width.size / 2 - 1)) /
                         real(down * across);
    const int64_t steps = work_.pairs != nullptr ? ceil_div(conv.in_channels, 2) : conv.in_channels;
    const int64_t points = small_tile_points(conv.window);
    // A larger kernel takes only the tiles of one line together.
    const double pace = points > 16 ? 1.1 * std::max(1.0, 4 / real(across))
                                    : (vectors(conv.out_channels) > 1 ? 1.07 : 0.97);
    double cycles = slots * vectors(conv.in_channels) * (work_.pairs != nullptr ? 32 : 40) +
                    tiles * vectors(conv.out_channels) / parts * 14 +
                    products(tiles, points * steps, conv.out_channels, 64, parts, 4, pace);
    if (work_.weights_change) {
      // The threads transform the kernel together, and each reads the others' parts.
      const double lines = real(points * conv.in_channels * conv.out_channels) / kLineFloats;
      cycles += 2 * kBarrierCycles + lines * (real(conv.window.taps()) / threads_ +
                                              kCrossingCycles * (1 - 1 / threads_) / parts);
    }
    return cycles + (parts > 1 ? slicing() : 0);
  }

  double small_tile_filter_gradient() const {
    const auto& [depth, height, width] = conv_.window.axes;
    const double share =
        real(conv_.samples * ceil_div(height.positions, 2) * ceil_div(width.positions, 2)) /
        threads_;
    const int64_t rows = small_tile_points(conv_.window) * conv_.in_channels;
    const double sums = real(rows) * vectors(conv_.out_channels);
    // Threads divide sums that overflow their caches, and each transforms one side whole.
    const double parts = sums * real(lanes_) > 2 * real(cache_floats())
                             ? std::min(threads_, vectors(conv_.in_channels))
                             : 1;
    const double transforms =
        36 * vectors(conv_.in_channels) + 28 * vectors(conv_.out_channels) * parts;
    return share * transforms +
           products(share * parts / 2, rows, conv_.out_channels, 64, parts, 6, 1.05) +
           sharing_weights(parts);
  }

 private:
  double vectors(int64_t channels) const { return real(ceil_div(channels, lanes_)); }

  /// The forward pass or the input gradient.
  double rounded_gathering(bool forward, double samples, double parts) const {
    const Window& window = conv_.window;
    const int64_t pairs = pairs_for(forward ? conv_.in_channels : conv_.out_channels, *work_.pairs);
    const int64_t columns = forward ? conv_.out_channels : conv_.in_channels;
    // Of one sample, and for an input gradient of one phase.
    const auto windows_along = [forward](const WindowAxis& axis) {
      return forward ? axis.positions : ceil_div(axis.image, axis.stride);
    };
    double windows = 1;
    double slots = 1;
    for (const WindowAxis& axis : window.axes) {
      windows *= real(windows_along(axis));
      slots *=
          real(forward && axis.size > 1 ? axis.padded()
                                        : windows_along(axis) + (axis.span() - 1) / axis.stride);
    }
    double cycles = slots * (1 + 1.5 * vectors(pairs));
    double pace = 1;
    if (work_.pairs->has_tiles) {
      const auto& [depth, height, width] = window.axes;
      const int64_t line = windows_along(width);
      const int64_t line_pitch = (line + (width.span() - 1) / width.stride) *
                                 (forward && height.size > 1 ? height.stride : 1);
      const int64_t adjacent = width.dilation > 1 ? 1 : width.size / (forward ? 1 : width.stride);
      pace = tile_pace(kTileCycles) * kTileSide / real(run_within(pairs * larger(1, adjacent))) *
             real(smaller(line_pitch, round_up(line, kTileSide))) / real(line);
      // The sums go through memory.
      cycles += 2 * real(forward ? window.positions() : window.pixels()) * vectors(columns) / parts;
    }
    const double band = work_.pairs->has_tiles ? 512 : 192;
    return samples * cycles + products(samples * windows, window.taps() * pairs + kStoringDepth,
                                       columns, band, parts, 4, pace);
  }

  double rounded_filter_gradient(double samples, double parts) const {
    const Window& window = conv_.window;
    const bool has_tiles = work_.pairs->has_tiles;
    const double pairs = samples * real(window.positions()) / 2;
    double slots = samples / 2;
    for (const WindowAxis& axis : window.axes)
      slots *= real((axis.positions + (axis.span() - 1) / axis.stride) *
                    smaller(axis.stride, axis.size));
    const WindowAxis& width = window.axes[2];
    const int64_t line = smaller(width.positions + (width.span() - 1) / width.stride,
                                 round_up(width.positions, kTileSide));
    const double pace =
        has_tiles ? tile_pace(kStraddlingTileCycles) * real(line) / real(width.positions) : 1;
    const int64_t rows = window.taps() * round_up(conv_.in_channels, has_tiles ? kTileSide : 1);
    // For tiles, the image is also transposed.
    return slots * (1 + vectors(conv_.in_channels) * (has_tiles ? 7 : 2)) +
           pairs * (1 + 2 * vectors(conv_.out_channels) / parts) +
           products(pairs, rows, conv_.out_channels, 256, parts, 0, pace);
  }

  /// Against vectors, which would take 256 multiply-adds for one product of tiles.
  static double tile_pace(double cycles) { return cycles / (kTileSide * kTileSide / 2.0); }

  double image_lines() const {
    return real(conv_.samples * conv_.window.pixels()) * real(conv_.in_channels) / kLineFloats;
  }

  /// One of `parts` column slices of a matrix of weights meets `uses` rows, `chunk` at a time.
  /// Only a product in bfloat16 or small tiles has a `pace`.
  double products(double uses, int64_t depth, int64_t columns, double chunk, double parts,
                  double making_cycles, std::optional<double> pace = {}) const {
    const double width = std::ceil(vectors(columns) / parts);
    const double weights = real(depth) * width;
    const double caches = weights * real(lanes_) / real(cache_floats());
    const double fetching =
        (caches >= 8 ? 11 : (caches > 0.75 ? 5 : 1.5)) * real(lanes_) / kLineFloats;
    const double chunks = std::ceil(uses / chunk);
    // With one vector of columns, the loads of the other matrix set the pace.
    double each = width > 1 ? 0.52 : 0.62;
    if (!pace && parts == 1 && narrow_columns(columns, depth, lanes_) > 0)
      each -= (4 * (columns % lanes_) > lanes_ ? 0.2 : 0.3) / width;
    const double multiplying = pace.value_or(1) * uses / chunks * each;
    const double making = work_.weights_change ? making_cycles + 2 * fetching : 0;
    return weights * (making + chunks * (std::max(multiplying, fetching) + fetching / 2));
  }

  /// Slices end a depth-first run, and send the activations from core to core.
  double slicing(double slices = 2) const {
    const double result_lines =
        real(conv_.samples * conv_.window.positions()) * real(conv_.out_channels) / kLineFloats;
    return 2 * kBarrierCycles +
           (image_lines() + result_lines) * slices / 2 * kCrossingCycles / threads_;
  }

  /// Among the threads that have the same slice, its weights and their gradients make that trip.
  double sharing_weights(double slices = 1) const {
    if (!work_.weights_change) return 0;
    return real(conv_.window.taps() * conv_.in_channels) * real(conv_.out_channels) / kLineFloats *
           kCrossingCycles * (1 / slices - 1 / threads_);
  }

  const Convolution& conv_;
  const ConvolutionWork& work_;
  const Routines& routines_;
  int64_t lanes_;
  double threads_;
};

/// Lower is better. With the cost model switched off, the fewest products win whatever they cost.
std::pair<int64_t, double> rank_of(const ConvolutionMethod& method) {
  if (is_enabled(Optimization::kCostModel)) return {0, method.cycles};
  return {method.tiling ? method.tiling->points * method.tiling->tiles_per_sample : INT64_MAX,
          method.cycles};
}

/// Every choice of a tile shape for each axis. None if Winograd does not apply.
std::vector<std::array<int, 3>> tile_shape_choices(const Convolution& conv) {
  if (conv.groups > 1 || !is_enabled(Optimization::kWinograd) ||
      !is_enabled(Optimization::kLargeTiles))
    return {};
  std::vector<std::array<int, 3>> choices(1);
  for (size_t i = 0; i < 3; ++i) {
    const WindowAxis& axis = conv.window.axes[i];
    if (axis.stride > 1 || axis.span() > axis.size) return {};
    if (axis.pad_before >= axis.size || axis.pad_after >= axis.size) return {};
    std::vector<std::array<int, 3>> longer;
    for (int shape = 0; shape < kTileShapeCount; ++shape) {
      if (kTileShapes[shape].taps != axis.size) continue;
      for (const auto& choice : choices) longer.emplace_back(choice)[i] = shape;
    }
    choices = std::move(longer);
  }
  return choices;
}

/// Or the direct kernel.
ConvolutionMethod cheapest_tiling(const Convolution& conv, const ConvolutionWork& work,
                                  const Routines& routines) {
  const CostModel model(conv, work, routines);
  ConvolutionMethod best{{}, model.direct()};
  const int64_t sliced_channels = work.forward ? conv.out_channels : conv.in_channels;
  const int64_t most_slices =
      conv.window.rank == 3 ? 1 : smaller(work.threads, ceil_div(sliced_channels, routines.lanes));
  for (const auto& shapes : tile_shape_choices(conv)) {
    for (int64_t slices = 1; slices <= most_slices; ++slices) {
      if (work.threads % slices != 0) continue;
      const Tiling tiling(conv, {shapes, slices});
      const int64_t copies = work.weights_change ? work.threads / slices : 1;
      const double filter_floats =
          real(tiling.points * copies) * real(conv.in_channels * conv.out_channels);
      if (tiling.points > kMaxPoints || filter_floats > kMaxFilterFloats) continue;
      const ConvolutionMethod method{tiling, model.winograd(tiling)};
      if (rank_of(method) < rank_of(best)) best = method;
    }
  }
  return best;
}

/// With the cost model switched off, small tiles win where larger ones do not apply.
bool is_better(const ConvolutionMethod& small, const ConvolutionMethod& other) {
  return is_enabled(Optimization::kCostModel) ? small.cycles < other.cycles : !other.tiling;
}

bool allows_small_tiles(const Convolution& conv, const ConvolutionWork& work) {
  // AMX multiplies faster than these loops would with any saving.
  const bool has_amx = work.pairs != nullptr && work.pairs->has_tiles;
  return can_use_small_tiles(conv) && !work.is_folded && !has_amx &&
         is_enabled(Optimization::kWinograd);
}

}  // namespace

double folding_cycles(const Convolution& conv, const ConvolutionWork& work) {
  const double pixels = real(conv.samples * conv.window.pixels());
  // Each run of adjacent pixels is a copy of its own.
  const double image =
      pixels * (8 / real(conv.window.axes[2].stride) + 12 * real(conv.in_channels) / kLineFloats);
  const double kernel = real(conv.window.taps() * conv.in_channels) * real(conv.out_channels) /
                        kLineFloats * 2 * kCrossingCycles;
  const int copies = int{work.forward} + int{work.input_gradient} + int{work.kernel_gradient};
  return copies * (image + (work.weights_change ? kernel : 0)) / work.threads + 2 * kBarrierCycles;
}

bool is_cheaper_rounded(Convolution conv, const ConvolutionWork& work, const Routines& routines) {
  if (work.pairs == nullptr) return false;
  conv.in_channels /= conv.groups;
  conv.out_channels /= conv.groups;
  conv.groups = 1;
  const CostModel model(conv, work, routines);
  return model.rounded() < model.unrounded() || !is_enabled(Optimization::kCostModel);
}

bool is_cheaper_mirrored(const Convolution& conv, const ConvolutionWork& work,
                         const Routines& routines) {
  if (conv.groups > 1 || conv.out_channels >= routines.lanes || !can_gather(conv)) return false;
  ConvolutionWork mirrored = work;
  std::swap(mirrored.forward, mirrored.input_gradient);
  // Flipping the kernel takes two steps, and the bias one of its own.
  const double flipping = work.weights_change ? 3 * kBarrierCycles : 0;
  const double bias =
      real(conv.samples * conv.window.positions() * conv.out_channels) / 4 / work.threads;
  return direct_cycles(gathering_form(conv), mirrored, routines) + flipping + bias <
         cheapest_method(conv, work, routines).cycles;
}

bool is_cheaper_clipped(const Convolution& conv, const ConvolutionWork& work,
                        const Routines& routines) {
  // The estimates are rough, and the others can take a bias and an activation along.
  constexpr double kLeastGain = 1.15;
  return conv.groups == 1 && conv.window.is_padded() &&
         CostModel(conv, work, routines).clipped() * kLeastGain <
             cheapest_method(conv, work, routines).cycles;
}

double direct_cycles(const Convolution& conv, const ConvolutionWork& work,
                     const Routines& routines) {
  return CostModel(conv, work, routines).direct();
}

ConvolutionMethod cheapest_method(const Convolution& conv, const ConvolutionWork& work,
                                  const Routines& routines) {
  const ConvolutionMethod best = cheapest_tiling(conv, work, routines);
  if (!allows_small_tiles(conv, work)) return best;
  const CostModel model(conv, work, routines);
  ConvolutionMethod small{};
  if (work.kernel_gradient) {
    ConvolutionWork rest = work;
    rest.input_gradient = false;
    small = cheapest_tiling(conv, rest, routines);
    const ConvolutionMethod in_pairs{.cycles = model.small_tile_filter_gradient(),
                                     .sums_small_tiles = true};
    if (work.pairs != nullptr && conv.window.taps() == 9 && is_better(in_pairs, small))
      small = in_pairs;
  }
  small.gathers_small_tiles = work.forward || work.input_gradient;
  if (small.gathers_small_tiles) small.cycles += model.small_tiles();
  return is_better(small, best) ? small : best;
}

}  // namespace cnnkit::cpu

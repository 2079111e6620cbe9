#include "backend/cpu/kernels/tiling.h"

#include "backend/cpu/kernels/matrix.h"
#include "backend/cpu/machine.h"
#include "base/check.h"
#include "base/memory.h"
#include "base/settings.h"

namespace cnnkit::cpu {
namespace {

/// Larger tiles round too coarsely.
constexpr int64_t kMaxPoints = 216;

/// Cycles on a core that starts two vector multiply-adds in each.
class CostModel {
 public:
  CostModel(const Convolution& conv, const ConvolutionWork& work, const Routines& routines)
      : conv_(conv),
        work_(work),
        lanes_(routines.lanes),
        in_(vectors(conv.in_channels)),
        out_(vectors(conv.out_channels)) {}

  double direct() const {
    const Window& window = conv_.window;
    const int64_t depth = window.taps() * conv_.in_channels;
    const int64_t positions = window.positions() * conv_.samples;
    const Packing packing = backward_packing(conv_);
    double cycles = window.is_padded() ? 2 * in_ * real(window.pixels() * conv_.samples) : 0;
    if (work_.forward) cycles += product(positions, depth, conv_.out_channels);
    if (work_.kernel_gradient) cycles += product(depth, positions, conv_.out_channels);
    if (work_.input_gradient) {
      cycles +=
          product(positions * packing.segments, conv_.out_channels + 4, packing.matrix.columns);
    }
    return cycles + weights(window.taps(), 2);
  }

  double winograd(const Tiling& tiling) const {
    const int64_t tiles = tiling.tiles_per_sample * conv_.samples;
    const int64_t rows = tiles * tiling.points;
    // For each vector of each point, on the image's side and on the output's.
    const double image_cycles = conv_.window.rank == 3 ? 4.5 : 3.5;
    constexpr double kOutputCycles = 3;
    // Each line of tiles and each product also costs a call.
    const double calls = 150 * real(tiles / tiling.axes[2].tiles);
    const double image = real(rows) * in_ * image_cycles + calls;
    double cycles = real(rows) * out_ * kOutputCycles + calls;
    if (work_.forward) cycles += image + product(rows, conv_.in_channels, conv_.out_channels);
    if (work_.input_gradient)
      cycles += image + product(rows, conv_.out_channels, conv_.in_channels);
    if (work_.kernel_gradient) {
      cycles +=
          image + product(conv_.in_channels * tiling.points, tiles * 9 / 8 + 1, conv_.out_channels);
    }
    return cycles + weights(tiling.points, 5);
  }

 private:
  static double real(int64_t count) { return static_cast<double>(count); }
  double vectors(int64_t channels) const { return real(ceil_div(channels, lanes_)); }

  /// With one vector of columns, the loads of A set the pace.
  double product(int64_t rows, int64_t depth, int64_t columns) const {
    return real(rows) * (real(depth) * (columns > lanes_ ? 0.53 : 0.62) + 1) * vectors(columns);
  }

  /// Making and fetching `matrices` matrices of weights, which is slower once they outgrow the
  /// cache.
  double weights(int64_t matrices, double making_cycles) const {
    const double count = real(matrices * conv_.in_channels) * out_;
    const double caches = count * real(lanes_) / real(cache_floats());
    const double fetching_cycles = (caches > 8 ? 8 : (caches > 0.5 ? 3 : 0.5)) * real(lanes_) / 16;
    const int passes = int{work_.forward} + int{work_.input_gradient} + int{work_.kernel_gradient};
    return count * passes *
           (fetching_cycles + (work_.weights_change ? making_cycles + fetching_cycles : 0));
  }

  const Convolution& conv_;
  const ConvolutionWork& work_;
  int64_t lanes_;
  double in_;
  double out_;
};

}  // namespace

int64_t spread_stride(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

Tiling::Tiling(const Convolution& convolution, const Integers& tile_shapes) : conv(convolution) {
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto [outputs, taps] = kTileShapes[tile_shapes[i]];
    axes[i] = {static_cast<int>(tile_shapes[i]), outputs, taps, outputs + taps - 1,
               ceil_div(conv.window.axes[i].positions, outputs)};
    points *= axes[i].points;
    tiles_per_sample *= axes[i].tiles;
  }
}

Tiling::Tiling(const Value& value)
    : Tiling(convolution_of(value), value.attributes().integers("tile_shapes")) {}

int64_t Tiling::filter_stride(bool transposed, const Routines& routines) const {
  const Matrix matrix = matrix_of({conv.in_channels, conv.out_channels}, transposed);
  return spread_stride(Panels(matrix.depth, matrix.columns, routines).size());
}

int64_t Tiling::gradient_stride() const {
  return spread_stride(conv.in_channels * conv.out_channels);
}

std::string Tiling::name() const {
  std::string outputs;
  std::string taps;
  for (int i = 3 - conv.window.rank; i < 3; ++i) {
    outputs += join_text(outputs.empty() ? "" : "x", axes[i].outputs);
    taps += join_text(taps.empty() ? "" : "x", axes[i].taps);
  }
  return join_text("F(", outputs, ", ", taps, ")");
}

std::optional<Integers> choose_tile_shapes(const Convolution& conv, const ConvolutionWork& work,
                                           const Routines& routines) {
  if (conv.groups > 1) return {};
  std::array<Integers, 3> candidates;
  for (size_t i = 0; i < 3; ++i) {
    const WindowAxis& axis = conv.window.axes[i];
    if (axis.stride > 1 || axis.span() > axis.size) return {};
    if (axis.pad_before >= axis.size || axis.pad_after >= axis.size) return {};
    for (int shape = 0; shape < kTileShapeCount; ++shape) {
      if (kTileShapes[shape].taps == axis.size) candidates[i].push_back(shape);
    }
  }
  const CostModel model(conv, work, routines);
  // With the cost model switched off, every shape that can be tiled is.
  double least = is_enabled(Optimization::kCostModel) ? model.direct() : INFINITY;
  std::optional<Integers> best;
  for (const int64_t depth : candidates[0]) {
    for (const int64_t height : candidates[1]) {
      for (const int64_t width : candidates[2]) {
        const Tiling tiling(conv, {depth, height, width});
        const double cycles = model.winograd(tiling);
        if (tiling.points > kMaxPoints || cycles >= least) continue;
        least = cycles;
        best = {depth, height, width};
      }
    }
  }
  return best;
}

}  // namespace cnnkit::cpu

// Takes a filter to the Winograd domain, packed for the product, and brings its gradient back.
#include "backend/cpu/kernels/kernel.h"
#include "backend/cpu/kernels/matrix.h"
#include "backend/cpu/kernels/tiling.h"

namespace cnnkit::cpu {
namespace {

/// The matrix of a tap or a point is treated as one long line, and done a piece at a time.
class FilterKernel : public Kernel {
 protected:
  FilterKernel(const Value& node, const Routines& routines)
      : routines_(routines),
        tiling_(node),
        stride_(spread_stride(kDepth * routines.panel_vectors * routines.lanes)) {
    scratch_floats = 3 * tiling_.points * stride_;
  }

  /// The rows of a panel in one piece: as many as a transposing copy likes.
  static constexpr int64_t kDepth = 16;

  /// Goes between `taps` and `points`, one axis at a time, through the first 2/3 of the scratch.
  void transform(bool to_points, float* taps, int64_t tap_stride, float* points,
                 int64_t point_stride, int64_t width, float* scratch) const {
    const int first_axis = 3 - tiling_.conv.window.rank;
    for (int turn = first_axis; turn < 3; ++turn) {
      const int i = to_points ? turn : 2 + first_axis - turn;
      const TileAxis& axis = tiling_.axes[i];
      int64_t outer = 1;  // axes before this one are points already, and those after are taps still
      int64_t inner = 1;
      for (int other = 0; other < i; ++other) outer *= tiling_.axes[other].points;
      for (int other = i + 1; other < 3; ++other) inner *= tiling_.axes[other].taps;
      const auto between = [&](int axes_done) {
        return scratch + axes_done % 2 * tiling_.points * stride_;
      };
      const int64_t line_unit = i == first_axis ? tap_stride : stride_;
      const int64_t point_unit = i == 2 ? point_stride : stride_;
      float* lines = i == first_axis ? taps : between(i);
      float* results = i == 2 ? points : between(i + 1);
      const TileTransform& matrix = routines_.winograd[axis.shape].filter;
      for (int64_t group = 0; group < outer; ++group) {
        (to_points ? matrix.to_points
                   : matrix.to_lines)({.lines = lines + group * axis.taps * inner * line_unit,
                                       .line_stride = inner * line_unit,
                                       .points = results + group * axis.points * inner * point_unit,
                                       .point_stride = inner * point_unit,
                                       .width = width,
                                       .first = 0,
                                       .extent = axis.taps,
                                       .layers = inner,
                                       .line_layer_stride = line_unit,
                                       .point_layer_stride = point_unit});
      }
    }
  }

  const Routines& routines_;
  Tiling tiling_;
  /// From one tap or point to the next in the scratch.
  int64_t stride_;
};

class WinogradFilter final : public FilterKernel {
 public:
  WinogradFilter(const Value& node, const Routines& routines)
      : FilterKernel(node, routines),
        matrix_(matrix_of({tiling_.conv.in_channels, tiling_.conv.out_channels},
                          node.attributes().flag("transposed"))),
        panels_(matrix_.depth, matrix_.columns, routines),
        point_stride_(node.shape()[1]) {}

  void run(const Call& call) const override {
    float* packed = call.scratch + 2 * tiling_.points * stride_;
    const int64_t blocks = ceil_div(matrix_.depth, kDepth);
    const Range own = call.team.share(panels_.count() * blocks);
    for (int64_t piece = own.begin; piece < own.end; ++piece) {
      const int64_t panel = piece / blocks;
      const int64_t column = panel * panels_.width;
      const int64_t first = piece % blocks * kDepth;
      const int64_t depth = smaller(kDepth, matrix_.depth - first);
      const float* source =
          call.inputs[0] + first * matrix_.depth_stride + column * matrix_.column_stride;
      for (int64_t tap = 0; tap < tiling_.conv.window.taps(); ++tap) {
        routines_.copy_panel({source + tap * matrix_.depth * matrix_.columns, depth,
                              smaller(panels_.width, matrix_.columns - column),
                              matrix_.depth_stride, matrix_.column_stride, packed + tap * stride_,
                              panels_.width});
      }
      transform(true, packed, stride_,
                call.outputs[0] + (panel * matrix_.depth + first) * panels_.width, point_stride_,
                depth * panels_.width, call.scratch);
    }
  }

 private:
  Matrix matrix_;
  Panels panels_;
  int64_t point_stride_;
};

class WinogradFilterGradient final : public FilterKernel {
 public:
  WinogradFilterGradient(const Value& node, const Routines& routines)
      : FilterKernel(node, routines) {}

  void run(const Call& call) const override {
    const int64_t size = tiling_.conv.in_channels * tiling_.conv.out_channels;
    const int64_t piece = kDepth * routines_.panel_vectors * routines_.lanes;
    const Range own = call.team.share(size, routines_.lanes);
    for (int64_t at = own.begin; at < own.end; at += piece) {
      transform(false, call.outputs[0] + at, size, call.inputs[0] + at, tiling_.gradient_stride(),
                smaller(piece, own.end - at), call.scratch);
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> make_winograd_filter(const Step& step, const KernelContext& context) {
  return std::make_unique<WinogradFilter>(step.nodes[0], context.routines);
}

std::unique_ptr<Kernel> make_winograd_filter_gradient(const Step& step,
                                                      const KernelContext& context) {
  return std::make_unique<WinogradFilterGradient>(step.nodes[0], context.routines);
}

}  // namespace cnnkit::cpu

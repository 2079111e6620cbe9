#include "backend/cpu/kernels/winograd_filter.h"

namespace cnnkit::cpu {
namespace {

/// The rows of a panel that are packed together: as many as a transposing copy likes.
constexpr int64_t kPackedRows = 16;
/// The floats of each line that are transformed together, so that the passes between stay in L1.
constexpr int64_t kPieceFloats = 128;

/// The transform is the same for any image, so this takes one that is a single window.
FilterTransform transform_of(const Value& node, const Routines& routines) {
  const auto& [tiles, is_forward] = parameters_of(node).get<FilterParameters>();
  const Shape& kernel = node.input(0).shape();
  Shape image(kernel.begin(), kernel.end() - 1);
  image.insert(image.begin(), 1);
  const Window window(image, {kernel.begin(), kernel.end() - 2}, {});
  return {Tiling({window, 1, image.back(), kernel.back(), 1}, tiles), is_forward, routines};
}

/// Transforms a filter that does not change, once, for all threads.
class WinogradFilter final : public Kernel {
 public:
  WinogradFilter(const Value& node, const Routines& routines)
      : filter_(transform_of(node, routines)), slices_(node.shape()[0]) {
    scratch_floats = filter_.scratch_floats();
  }

  void run(const Call& call) const override {
    for (int64_t slice = 0; slice < slices_; ++slice) {
      filter_.to_points(call.inputs[0], slice, call.outputs[0] + slice * filter_.slice_floats(),
                        call.scratch, call.team);
    }
  }

 private:
  FilterTransform filter_;
  int64_t slices_;
};

}  // namespace

FilterTransform::FilterTransform(const Tiling& tiling, bool is_forward, const Routines& routines)
    : routines_(routines),
      tiling_(tiling),
      matrix_(matrix_of({tiling.conv.in_channels, tiling.conv.out_channels}, !is_forward)),
      widest_slice_(smaller(matrix_.columns,
                            round_up(ceil_div(matrix_.columns, tiling.slices), routines.lanes))),
      piece_stride_(spread_stride(
          larger(kPieceFloats, kPackedRows * routines.panel_vectors * routines.lanes))) {
  for (int64_t slice = 0; slice < tiling.slices; ++slice) {
    point_stride_ = larger(point_stride_, spread_stride(panels_of(slice).size()));
  }
}

/// One axis at a time, through the first two thirds of the scratch.
void FilterTransform::transform(bool to_points, Lines taps, Lines points, int64_t width,
                                float* scratch) const {
  const int first_axis = 3 - tiling_.conv.window.rank;
  const auto between = [&](int axes_done) {
    const int64_t stride = spread_stride(kPieceFloats);
    return Lines{scratch + axes_done % 2 * tiling_.points * stride, stride};
  };
  for (int64_t at = 0; at < width; at += kPieceFloats) {
    for (int turn = first_axis; turn < 3; ++turn) {
      const int i = to_points ? turn : 2 + first_axis - turn;
      const TileAxis& axis = tiling_.axes[i];
      int64_t outer = 1;  // axes before this one are points already, and those after are taps still
      int64_t inner = 1;
      for (int other = 0; other < i; ++other) outer *= tiling_.axes[other].points;
      for (int other = i + 1; other < 3; ++other) inner *= tiling_.axes[other].taps;
      const Lines from = i == first_axis ? Lines{taps.data + at, taps.stride} : between(i);
      const Lines to = i == 2 ? Lines{points.data + at, points.stride} : between(i + 1);
      TilePass pass{.lines = from.data,
                    .line_stride = inner * from.stride,
                    .points = to.data,
                    .point_stride = inner * to.stride,
                    .width = smaller(kPieceFloats, width - at),
                    .first = 0,
                    .extent = outer * axis.taps,
                    .tiles = outer,
                    .tile_stride = axis.points * inner * to.stride,
                    .advance = axis.taps,
                    .layers = inner,
                    .line_layer_stride = from.stride,
                    .point_layer_stride = to.stride};
      const TileTransform& matrix = routines_.winograd[axis.shape].filter;
      (to_points ? matrix.to_points : matrix.to_lines)(pass);
    }
  }
}

void FilterTransform::to_points(const float* kernel, int64_t slice, float* points, float* scratch,
                                const Team& team) const {
  float* packed = scratch + 2 * tiling_.points * piece_stride_;
  const Panels panels = panels_of(slice);
  kernel += channels_of(slice).begin * matrix_.column_stride;
  const int64_t blocks = ceil_div(panels.depth, kPackedRows);
  const Range own = team.share(panels.count() * blocks);
  for (int64_t piece = own.begin; piece < own.end; ++piece) {
    // In the order in which the kernel is stored.
    const bool across = matrix_.column_stride == 1;
    const int64_t panel = across ? piece % panels.count() : piece / blocks;
    const int64_t first = (across ? piece / panels.count() : piece % blocks) * kPackedRows;
    const int64_t column = panel * panels.width;
    const int64_t depth = smaller(kPackedRows, panels.depth - first);
    const float* source = kernel + first * matrix_.depth_stride + column * matrix_.column_stride;
    for (int64_t tap = 0; tap < tiling_.conv.window.taps(); ++tap) {
      routines_.copy_panel({source + tap * matrix_.depth * matrix_.columns, depth,
                            smaller(panels.width, panels.columns - column), matrix_.depth_stride,
                            matrix_.column_stride, packed + tap * piece_stride_, panels.width});
    }
    transform(true, {packed, piece_stride_},
              {points + (panel * panels.depth + first) * panels.width, point_stride_},
              depth * panels.width, scratch);
  }
}

void FilterTransform::gradient_to_taps(float* points, int64_t slice, float* kernel,
                                       float* scratch) const {
  const Range rows = channels_of(slice);
  const int64_t filters = tiling_.conv.out_channels;
  transform(false, {kernel + rows.begin * filters, tiling_.conv.in_channels * filters},
            {points, gradient_stride()}, rows.size() * filters, scratch);
}

std::unique_ptr<Kernel> make_winograd_filter(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (node.is(opcode::winograd_filter))
    return std::make_unique<WinogradFilter>(node, context.routines);
  return nullptr;
}

}  // namespace cnnkit::cpu

#include "backend/cpu/kernels/strips.h"

#include "backend/cpu/machine.h"

namespace cnnkit::cpu {

Strips::Strips(const Tiling& tiling) : tiling_(tiling) {
  // A strip between its passes should take only a small part of the cache.
  const TileAxis& across = tiling.axes[2];
  const int64_t tile_floats = tiling.points / across.points * across.outputs *
                              larger(tiling.conv.in_channels, tiling.conv.out_channels);
  const int64_t widest =
      smaller(tiling.tiles_per_chunk(), larger(4, cache_floats() / 12 / tile_floats));
  width_ = ceil_div(across.tiles, ceil_div(across.tiles, widest));
  per_line_ = ceil_div(across.tiles, width_);
  for (size_t i = 0; i < 3; ++i) {
    const TileAxis& axis = tiling.axes[i];
    const int64_t count = i == 2 ? per_line_ : axis.tiles;
    const int64_t advance = axis.outputs * (i == 2 ? width_ : 1);
    reach_ = reach_ * count + smaller(count - 1, ceil_div(axis.taps - 1, advance));
  }
}

Strip Strips::at(int64_t number) const {
  const auto& [depth, height, width] = tiling_.axes;
  const int64_t line = number / per_line_;
  const int64_t column = number % per_line_ * width_;
  const int64_t plane = line / height.tiles;
  return {plane / depth.tiles,
          {plane % depth.tiles, line % height.tiles, column},
          smaller(width_, width.tiles - column)};
}

void Strips::advance(Strip& strip) const {
  strip.tile[2] += width_;
  for (int i = 2; i >= 0 && strip.tile[i] >= tiling_.axes[i].tiles; --i) {
    strip.tile[i] = 0;
    ++(i > 0 ? strip.tile[i - 1] : strip.sample);
  }
  strip.tiles = smaller(width_, tiling_.axes[2].tiles - strip.tile[2]);
}

StripTransform::StripTransform(const Tiling& tiling, Side side, int64_t strip_width,
                               const Routines& routines)
    : first_axis_(tiling.axes[0].points > 1 ? 0 : (tiling.axes[1].points > 1 ? 1 : 2)),
      channels_(side == Side::kImage ? tiling.conv.in_channels : tiling.conv.out_channels),
      lanes_(routines.lanes) {
  for (size_t i = 0; i < 3; ++i) {
    const TileAxis& tile = tiling.axes[i];
    const WindowAxis& window = tiling.conv.window.axes[i];
    const TileTransforms& transforms = routines.winograd[tile.shape];
    axes_[i] = side == Side::kImage ? Axis{transforms.image, window.image, window.pad_before,
                                           tile.outputs,     tile.points,  tile.points}
                                    : Axis{transforms.output, window.positions, 0,
                                           tile.outputs,      tile.outputs,     tile.points};
  }
  line_size_ = axes_[2].extent * channels_;
  plane_size_ = axes_[1].extent * line_size_;
  scratch_line_ =
      spread_stride(((strip_width - 1) * axes_[2].advance + axes_[2].lines) * channels_);
  stage_floats_ = axes_[0].points * axes_[1].points * scratch_line_;
}

void StripTransform::plan(float* tensor, const Strip& strip, Range channels,
                          const TileMatrices& tiles, float* scratch, TilePass* passes) const {
  const auto& [depth, height, width] = axes_;
  const int64_t plane = strip.tile[0] * depth.advance - depth.padding;
  const int64_t row = strip.tile[1] * height.advance - height.padding;
  const int64_t column = strip.tile[2] * width.advance - width.padding;
  const Range columns{
      larger(column, 0),
      smaller(column + (strip.tiles - 1) * width.advance + width.lines, width.extent)};
  const int64_t floats = columns.size() * channels_;
  float* start = tensor + strip.sample * sample_size() + columns.begin * channels_ + channels.begin;
  const bool is_sliced = channels.size() < channels_;
  const int64_t pixel = is_sliced ? round_up(channels.size(), lanes_) : channels_;

  passes[2] = {.lines = scratch,
               .line_stride = pixel,
               .points = tiles.data,
               .point_stride = tiles.point_stride,
               .width = channels.size(),
               .first = column - columns.begin,
               .extent = columns.size(),
               .tiles = strip.tiles,
               .tile_stride = tiles.tile_stride,
               .advance = width.advance,
               .layers = depth.points * height.points,
               .line_layer_stride = scratch_line_,
               .point_layer_stride = width.points * tiles.point_stride};
  if (first_axis_ == 2) {
    passes[2].lines = start + plane * plane_size_ + row * line_size_;
    passes[2].line_stride = channels_;
    return;
  }
  if (first_axis_ == 1) {
    passes[1] = {.lines = start + plane * plane_size_,
                 .line_stride = line_size_,
                 .points = scratch,
                 .point_stride = scratch_line_,
                 .width = floats,
                 .first = row,
                 .extent = height.extent};
    if (!is_sliced) return;
    passes[1].width = channels.size();
    passes[1].layers = columns.size();
    passes[1].line_layer_stride = channels_;
    passes[1].point_layer_stride = pixel;
    return;
  }
  const Range rows{larger(row, 0), smaller(row + height.lines, height.extent)};
  float* planes = scratch + stage_floats_;
  const int64_t scratch_plane = height.points * scratch_line_;
  passes[1] = {.lines = planes,
               .line_stride = scratch_line_,
               .points = scratch,
               .point_stride = scratch_line_,
               .width = floats,
               .first = row - rows.begin,
               .extent = rows.size(),
               .layers = depth.points,
               .line_layer_stride = scratch_plane,
               .point_layer_stride = scratch_plane};
  passes[0] = {.lines = start + rows.begin * line_size_,
               .line_stride = plane_size_,
               .points = planes,
               .point_stride = scratch_plane,
               .width = floats,
               .first = plane,
               .extent = depth.extent,
               .layers = rows.size(),
               .line_layer_stride = line_size_,
               .point_layer_stride = scratch_line_};
}

void StripTransform::to_points(float* tensor, const Strip& strip, Range channels,
                               const TileMatrices& tiles, float* scratch) const {
  TilePass passes[3];
  plan(tensor, strip, channels, tiles, scratch, passes);
  for (int i = first_axis_; i < 3; ++i) axes_[i].transform.to_points(passes[i]);
}

void StripTransform::to_tensor(float* tensor, const Strip& strip, Range channels,
                               const TileMatrices& tiles, float* scratch, Write write) const {
  TilePass passes[3];
  plan(tensor, strip, channels, tiles, scratch, passes);
  TilePass& last = passes[first_axis_];
  last.relu = write == Write::kRectify;
  if (write == Write::kAdd) last.filled = last.extent;
  if (write == Write::kAddToPrevious && first_axis_ == 1 && strip.tile[1] > 0)
    last.filled = last.first - axes_[1].advance + axes_[1].lines;
  for (int i = 2; i >= first_axis_; --i) axes_[i].transform.to_lines(passes[i]);
}

}  // namespace cnnkit::cpu

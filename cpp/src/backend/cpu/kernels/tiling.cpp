#include "backend/cpu/kernels/tiling.h"

#include <algorithm>

#include "backend/cpu/machine.h"
#include "base/check.h"
#include "base/memory.h"

namespace cnnkit::cpu {

int64_t spread_stride(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

Tiling::Tiling(const Convolution& convolution, const TileChoice& choice)
    : conv(convolution), slices(choice.slices) {
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto [outputs, taps] = kTileShapes[choice.shapes[i]];
    axes[i] = {choice.shapes[i], outputs, taps, outputs + taps - 1,
               ceil_div(conv.window.axes[i].positions, outputs)};
    points *= axes[i].points;
    tiles_per_sample *= axes[i].tiles;
  }
}

Tiling::Tiling(const Value& value)
    : Tiling(convolution_of(value), parameters_of(value).get<WinogradParameters>().tiles) {}

int64_t Tiling::tiles_per_chunk() const {
  const int64_t in = round_up(conv.in_channels, kLineFloats);
  const int64_t out = round_up(conv.out_channels, kLineFloats);
  const int64_t filter = points * in * out / slices;
  if (filter > 8 * cache_floats()) return 128;
  const int64_t least = filter > cache_floats() / 4 ? 48 : 16;
  return std::clamp<int64_t>(cache_floats() / 4 / (points * (in + out)), least, 96);
}

std::string Tiling::name() const {
  std::string outputs;
  std::string taps;
  for (int i = 3 - conv.window.rank; i < 3; ++i) {
    outputs += join_text(outputs.empty() ? "" : "x", axes[i].outputs);
    taps += join_text(taps.empty() ? "" : "x", axes[i].taps);
  }
  return join_text("F(", outputs, ", ", taps, ")",
                   slices > 1 ? join_text(" in ", slices, " slices") : "");
}

}  // namespace cnnkit::cpu

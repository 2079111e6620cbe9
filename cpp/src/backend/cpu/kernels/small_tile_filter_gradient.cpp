// The gradient of a 3x3 filter in bfloat16, as the adjoint of small_tiles.h. Each point's sums are
// a product over tiles, and become taps after a batch's last call.
#include "backend/cpu/kernels/small_tiles.h"
#include "backend/cpu/kernels/tiling.h"
#include "backend/cpu/machine.h"
#include "backend/cpu/small_tile_routines.h"
#include "base/memory.h"

namespace cnnkit::cpu {
namespace {

constexpr int64_t kPoints = 16;

/// The image or the upstream gradient.
struct Side {
  /// Of a tile, along each axis.
  int64_t size;
  int64_t sample_size;
  Integers lines;
  Integers pixels;
  /// Of the most channels that a thread has.
  int64_t pair_stride = 0;
  int64_t point_stride = 0;

  Side(const Convolution& conv, bool is_image, int64_t samples) : size(is_image ? 4 : 2) {
    const auto extent = is_image ? &WindowAxis::image : &WindowAxis::positions;
    const int64_t channels = is_image ? conv.in_channels : conv.out_channels;
    const auto add = [&](Integers& offsets, const WindowAxis& axis, int64_t start, int64_t stride) {
      for (int64_t position = 0; position < axis.positions; position += 2) {
        const int64_t first = position - (is_image ? axis.pad_before : 0);
        for (int64_t at = first; at < first + size; ++at)
          offsets.push_back(at >= 0 && at < axis.*extent ? start + at * stride : kInPadding);
      }
    };
    const auto& [depth, height, width] = conv.window.axes;
    sample_size = conv.window.product(extent) * channels;
    for (int64_t sample = 0; sample < samples; ++sample)
      add(lines, height, sample * sample_size, width.*extent * channels);
    add(pixels, width, 0, channels);
  }
};

class SmallTileFilterGradient final : public Kernel {
 public:
  SmallTileFilterGradient(const Convolution& conv, const KernelContext& context)
      : routines_(context.routines),
        pairs_(*pair_routines(routines_)),
        conv_(conv),
        samples_per_row_(conv.samples / context.batch_rows),
        across_(ceil_div(conv.window.axes[2].positions, 2)),
        sample_tiles_(across_ * ceil_div(conv.window.axes[1].positions, 2)),
        samples_together_(
            smaller(samples_per_row_ * context.most_rows, ceil_div(2048, sample_tiles_))),
        panel_(panel_width(conv.out_channels, routines_)),
        image_(conv, true, samples_together_),
        upstream_(conv, false, samples_together_),
        to_taps_(small_tile_transform(conv.window, false, 1)) {
    int64_t most_channels = 0;
    for (int index = 0; index < context.threads; ++index) {
      const auto [channels, filters] = share_for({index, context.threads});
      most_channels = larger(most_channels, channels.size());
      sums_stride_ = larger(sums_stride_, round_up(filters.size(), kLineFloats));
    }
    image_.pair_stride = spread_stride(most_channels);
    upstream_.pair_stride = spread_stride(sums_stride_);
    point_sums_ = spread_stride(most_channels * sums_stride_);
    state_floats = kPoints * point_sums_;

    // Enough pairs to repay adding to the sums, the more so if those are not in the cache.
    const int64_t fitting =
        cache_floats() / 4 / (kPoints * (image_.pair_stride + upstream_.pair_stride));
    const int64_t least = state_floats > cache_floats() ? 128 : 64;
    band_tiles_ = smaller(2 * larger(fitting, least), samples_together_ * sample_tiles_);
    for (Side* side : {&image_, &upstream_}) {
      side->point_stride = spread_stride(ceil_div(band_tiles_, 2) * side->pair_stride);
      scratch_floats += kPoints * side->point_stride;
    }
    details = "in bfloat16";
  }

  void run(const Call& call) const override {
    const Share own = share_for(call.team);
    if (own.channels.size() == 0 || own.filters.size() == 0) return;
    const int64_t samples = samples_per_row_ * call.rows;
    for (int64_t sample = 0; sample < samples; sample += samples_together_) {
      const int64_t tiles = smaller(samples_together_, samples - sample) * sample_tiles_;
      const int64_t bands = ceil_div(tiles, band_tiles_);
      ImageStreams streams({call.inputs[0] + sample * image_.sample_size, image_.sample_size},
                           {call.inputs[1] + sample * upstream_.sample_size, upstream_.sample_size},
                           sample_tiles_, across_);
      Call streamed = call;
      for (int64_t number = 0; number < bands; ++number) {
        const Range band = share_of(tiles, number, bands);
        streamed.lookahead = streams.during(band, call);
        add_band(streamed, own, sample, band);
      }
    }
    if (call.is_last) write_taps(call, own);
  }

 private:
  struct Share {
    Range channels;
    Range filters;
  };

  Share share_for(const Team& team) const {
    const auto [channels, panels] =
        share_of_filter(conv_.in_channels, ceil_div(conv_.out_channels, panel_), team);
    const auto filter = [this](int64_t panel) {
      return smaller(panel * panel_, conv_.out_channels);
    };
    return {channels, {filter(panels.begin), filter(panels.end)}};
  }

  /// The tiles count from the start of `sample`.
  void add_band(const Call& call, const Share& own, int64_t sample, Range tiles) const {
    float* const image = call.scratch;
    float* const upstream = image + kPoints * image_.point_stride;
    const auto transform = [&](const Side& side, const float* source, Range channels,
                               float* target) {
      pairs_.pair_tiles({.source = source + sample * side.sample_size + channels.begin,
                         .size = side.size,
                         .lines = side.lines.data(),
                         .pixels = side.pixels.data(),
                         .across = across_,
                         .first = tiles.begin,
                         .count = tiles.size(),
                         .channels = channels.size(),
                         .target = target,
                         .pair_stride = side.pair_stride,
                         .point_stride = side.point_stride});
    };
    transform(image_, call.inputs[0], own.channels, image);
    transform(upstream_, call.inputs[1], own.filters, upstream);
    for (int64_t point = 0; point < kPoints; ++point) {
      pairs_.multiply({.rows = own.channels.size(),
                       .columns = own.filters.size(),
                       .depth = ceil_div(tiles.size(), 2),
                       .a = image + point * image_.point_stride,
                       .a_rows = {1},
                       .a_depths = {image_.pair_stride},
                       .b = upstream + point * upstream_.point_stride,
                       .b_stride = upstream_.pair_stride,
                       .b_panel_stride = panel_,
                       .panel = panel_,
                       .c = call.state + point * point_sums_,
                       .c_rows = {sums_stride_},
                       .accumulate = !call.is_first || sample > 0 || tiles.begin > 0,
                       .lookahead = call.lookahead,
                       .is_streamed = state_floats > cache_floats() / 2},
                      {});
    }
  }

  void write_taps(const Call& call, const Share& own) const {
    const int64_t taps = conv_.window.taps();
    for (int64_t row = 0; row < own.channels.size(); ++row) {
      routines_.multiply({.rows = taps,
                          .columns = own.filters.size(),
                          .depth = kPoints,
                          .a = to_taps_.data(),
                          .a_rows = {1},
                          .a_depths = {taps},
                          .b = call.state + row * sums_stride_,
                          .b_stride = point_sums_,
                          .b_panel_stride = panel_,
                          .panel = panel_,
                          .c = call.outputs[0] + (own.channels.begin + row) * conv_.out_channels +
                               own.filters.begin,
                          .c_rows = {conv_.in_channels * conv_.out_channels}});
    }
  }

  const Routines& routines_;
  const PairRoutines& pairs_;
  Convolution conv_;
  int64_t samples_per_row_;
  int64_t across_;
  int64_t sample_tiles_;
  /// The tables cover this many.
  int64_t samples_together_;
  int64_t panel_;
  Side image_;
  Side upstream_;
  Tensor to_taps_;
  /// In the state: from one channel's sums to the next, and from one point's to the next.
  int64_t sums_stride_ = 0;
  int64_t point_sums_;
  int64_t band_tiles_;
};

}  // namespace

std::unique_ptr<Kernel> make_small_tile_filter_gradient(const Step& step,
                                                        const KernelContext& context) {
  return std::make_unique<SmallTileFilterGradient>(convolution_of(step.nodes[0]), context);
}

}  // namespace cnnkit::cpu

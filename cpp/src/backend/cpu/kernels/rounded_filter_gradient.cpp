// A convolution's filter gradient in bfloat16.
//
// Its depth is the positions, so a pair holds one position from each half of the work: two samples,
// or the two halves of one. Then a tap moves both alike. The padded image is split into planes, one
// for each remainder of the strides, in which neighbouring positions read neighbouring "slots".
#include <algorithm>

#include "backend/cpu/kernels/grid.h"
#include "backend/cpu/kernels/pairs.h"
#include "backend/cpu/kernels/tiling.h"
#include "backend/cpu/machine.h"
#include "base/memory.h"

namespace cnnkit::cpu {
namespace {

/// The offsets of the first and of the second element of each pair.
using PairedOffsets = std::array<Integers, 2>;
/// A tap's distance from its window's start, modulo the strides.
using Remainders = std::array<int64_t, 3>;

class Halves {
 public:
  Halves(const Window& window, int64_t most_samples, int64_t enough_positions)
      : window_(window),
        samples_(
            smaller(most_samples, round_up(ceil_div(enough_positions, window.positions()), 2))) {
    while (halved_axis_ < 2 && window.axes[halved_axis_].positions == 1) ++halved_axis_;
    // An odd sample would be paired with zeros.
    const bool is_small = window.positions() < enough_positions;
    if (is_small && (samples_ % 2 == 0 || samples_ > window.axes[halved_axis_].positions))
      halved_axis_ = kSamples;
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& axis = window.axes[i];
      positions_[i] = ceil_div(axis.positions, i == halved_axis_ ? 2 : 1);
      slots_[i] = positions_[i] + (axis.span() - 1) / axis.stride;
    }
  }

  int64_t samples() const { return samples_; }
  int64_t slots_for(int64_t samples) const {
    return ceil_div(samples, halved_axis_ == kSamples ? 2 : 1) * slots_[0] * slots_[1] * slots_[2];
  }
  int64_t shift_of(const std::array<int64_t, 3>& slots) const {
    return (slots[0] * slots_[1] + slots[1]) * slots_[2] + slots[2];
  }

  /// For each slot of one plane.
  PairedOffsets pixels(const Remainders& remainders, int64_t channels) const {
    return table(&WindowAxis::image, channels, [&](int i, int64_t start, int64_t stride) {
      const WindowAxis& axis = window_.axes[i];
      return GridAxis{slots_[i], stride, axis.stride,
                      start * axis.stride + remainders[i] - axis.pad_before, axis.image};
    });
  }

  /// For each slot, the position whose window starts there.
  PairedOffsets positions(int64_t channels) const {
    return table(&WindowAxis::positions, channels, [&](int i, int64_t start, int64_t stride) {
      return GridAxis{slots_[i], stride, 1, start,
                      smaller(start + positions_[i], window_.axes[i].positions)};
    });
  }

 private:
  static constexpr int kSamples = -1;

  /// `grid_axis` is given an axis, the half's first position on it, and the array's stride.
  template <class MakeAxis>
  PairedOffsets table(int64_t WindowAxis::* extent, int64_t channels,
                      const MakeAxis& grid_axis) const {
    PairedOffsets offsets;
    for (int half = 0; half < 2; ++half) {
      int64_t stride = window_.product(extent) * channels;
      offsets[half] =
          with_axis({0}, halved_axis_ == kSamples ? GridAxis{ceil_div(samples_, 2), stride, 2, half}
                                                  : GridAxis{samples_, stride});
      for (int i = 0; i < 3; ++i) {
        stride /= window_.axes[i].*extent;
        const int64_t start = i == halved_axis_ ? half * positions_[i] : 0;
        offsets[half] = with_axis(offsets[half], grid_axis(i, start, stride));
      }
    }
    return offsets;
  }

  Window window_;
  int64_t samples_;
  int halved_axis_ = 0;
  /// Of one half.
  std::array<int64_t, 3> positions_;
  std::array<int64_t, 3> slots_;
};

class RoundedFilterGradient final : public Kernel {
 public:
  RoundedFilterGradient(const Convolution& conv, const KernelContext& context)
      : pairs_(*pair_routines(context.routines)),
        conv_(conv),
        channels_(conv.in_channels / conv.groups),
        filters_(conv.out_channels / conv.groups),
        samples_per_row_(conv.samples / context.batch_rows),
        run_(pairs_.has_tiles ? kTileSide : 1),
        panel_(pair_panel_width(filters_, context.routines)),
        halves_(conv.window, samples_per_row_ * context.most_rows, 2 * kBandDepth) {
    const std::vector<Tap> taps = find_taps();
    find_depths();
    find_bands();

    // Tiles need each channel's slots to be consecutive. Vectors are spared that transposition.
    const int64_t pixel_floats = channels_ < kLineFloats ? channels_ : spread_stride(channels_);
    slot_stride_ = pairs_.has_tiles ? 1 : pixel_floats;
    channel_stride_ = pairs_.has_tiles ? spread_stride(band_slots_) : 1;
    plane_floats_ = round_up(
        pairs_.has_tiles ? channels_ * channel_stride_ : band_slots_ * slot_stride_, kLineFloats);
    for (const Tap& tap : taps) {
      const int64_t start = tap.plane * plane_floats_ + tap.shift * slot_stride_;
      for (int64_t channel = 0; channel < channels_; ++channel)
        elements_.push_back(start + channel * channel_stride_);
    }
    for (const int64_t slot : slots_) depths_.push_back(slot * slot_stride_);
    a_floats_ = std::ssize(planes_) * plane_floats_ + tile_slack(channel_stride_, pairs_);
    scratch_floats = a_floats_ + band_depth_ * panel_;
    details = "in bfloat16";
  }

  void run(const Call& call) const override {
    const Rectangle own = share_of_filter(channels_, ceil_div(filters_, panel_), call.team);
    if (own.rows.size() == 0 || own.panels.size() == 0) return;
    const int64_t samples = samples_per_row_ * call.rows;
    for (int64_t first = 0; first < samples; first += halves_.samples()) {
      const Range some{first, smaller(first + halves_.samples(), samples)};
      const auto past = std::ranges::lower_bound(slots_, halves_.slots_for(some.size()));
      const int64_t depth = round_up(past - slots_.begin(), run_);
      for (int64_t at = 0; at < depth; at += band_depth_) {
        for (int64_t group = 0; group < conv_.groups; ++group)
          add_band(call, some, group, {at, smaller(at + band_depth_, depth)}, own);
      }
    }
  }

 private:
  /// In pairs. Enough to repay adding the sums to the gradient.
  static constexpr int64_t kBandDepth = 256;

  struct Tap {
    int64_t plane;
    int64_t shift;
  };

  std::vector<Tap> find_taps() {
    std::vector<Tap> taps;
    std::vector<Remainders> known;
    for (int64_t tap = 0; tap < conv_.window.taps(); ++tap) {
      Remainders remainders;
      std::array<int64_t, 3> slots;
      for (int64_t i = 2, rest = tap; i >= 0; rest /= conv_.window.axes[i--].size) {
        const WindowAxis& axis = conv_.window.axes[i];
        remainders[i] = rest % axis.size * axis.dilation % axis.stride;
        slots[i] = rest % axis.size * axis.dilation / axis.stride;
      }
      const int64_t plane = std::ranges::find(known, remainders) - known.begin();
      if (plane == std::ssize(known)) {
        known.push_back(remainders);
        planes_.push_back(halves_.pixels(remainders, conv_.in_channels));
        // The last run may pass the end.
        for (Integers& half : planes_.back()) half.resize(half.size() + run_, kOutside);
      }
      taps.push_back({plane, halves_.shift_of(slots)});
      halo_ = larger(halo_, taps.back().shift);
    }
    return taps;
  }

  /// A run also takes in slots where no window starts. Their gradient counts as zero.
  void find_depths() {
    PairedOffsets positions = halves_.positions(conv_.out_channels);
    const int64_t end = std::ssize(positions[0]);
    for (Integers& half : positions) half.resize(end + run_, kOutside);
    for (int64_t slot = 0; slot < end;) {
      if (positions[0][slot] == kOutside) {
        ++slot;
        continue;
      }
      for (const int64_t past = slot + run_; slot < past; ++slot) {
        slots_.push_back(slot);
        for (int half = 0; half < 2; ++half) upstream_[half].push_back(positions[half][slot]);
      }
    }
  }

  void find_bands() {
    const int64_t depth = std::ssize(slots_);
    const int64_t fitting = cache_floats() / 8 / (channels_ * std::ssize(planes_));
    const int64_t wanted = std::max({kBandDepth, 2 * halo_, smaller(fitting, 4 * kBandDepth)});
    band_depth_ = round_up(ceil_div(depth, larger(1, depth / wanted)), run_);
    for (int64_t at = 0; at < depth; at += band_depth_)
      band_slots_ = larger(band_slots_, slots_of({at, smaller(at + band_depth_, depth)}).size());
  }

  Range slots_of(Range depths) const {
    return {slots_[depths.begin], slots_[depths.end - 1] + 1 + halo_};
  }

  void add_band(const Call& call, Range samples, int64_t group, Range depths,
                const Rectangle& own) const {
    const Range slots = slots_of(depths);
    const int64_t image_size = conv_.window.pixels() * conv_.in_channels;
    float* target = call.scratch + own.rows.begin * channel_stride_;
    for (const PairedOffsets& plane : planes_) {
      pairs_.round_across({.source = call.inputs[0] + samples.begin * image_size +
                                     group * channels_ + own.rows.begin,
                           .limit = samples.size() * image_size,
                           .lines = {.offsets = plane[0].data() + slots.begin},
                           .count = slots.size(),
                           .length = own.rows.size(),
                           .target = target,
                           .width = own.rows.size(),
                           .line_stride = slot_stride_,
                           .pair_stride = channel_stride_},
                          {.offsets = plane[1].data() + slots.begin}, 0);
      target += plane_floats_;
    }

    float* panel_of_b = call.scratch + a_floats_;
    const Product product{.rows = std::ssize(elements_),
                          .columns = filters_,
                          .depth = depths.size(),
                          .a = call.scratch - depths_[depths.begin],
                          .a_rows = {.offsets = elements_.data()},
                          .a_depths = {.offsets = depths_.data() + depths.begin},
                          .b = panel_of_b,
                          .b_stride = panel_,
                          .panel = panel_,
                          .c = call.outputs[0] + group * filters_,
                          .c_rows = {conv_.out_channels},
                          .accumulate = !call.is_first || samples.begin > 0 || depths.begin > 0,
                          .lookahead = call.lookahead};
    const int64_t result_size = conv_.window.positions() * conv_.out_channels;
    const float* upstream = call.inputs[1] + samples.begin * result_size + group * filters_;
    // With all the channels, one product takes all the taps.
    const int64_t rows = own.rows.size() == channels_ ? product.rows : own.rows.size();
    for (int64_t panel = own.panels.begin; panel < own.panels.end; ++panel) {
      pairs_.round_across({.source = upstream + panel * panel_,
                           .limit = samples.size() * result_size,
                           .lines = {.offsets = upstream_[0].data() + depths.begin},
                           .count = depths.size(),
                           .length = smaller(panel_, filters_ - panel * panel_),
                           .target = panel_of_b,
                           .width = panel_,
                           .line_stride = panel_,
                           .pair_stride = 1},
                          {.offsets = upstream_[1].data() + depths.begin}, 0);
      for (int64_t row = own.rows.begin; row < product.rows; row += larger(rows, channels_)) {
        multiply_pairs(part_of(product, {{row, row + rows}, {panel, panel + 1}}),
                       {.length = own.rows.size(), .pitch = channel_stride_},
                       {run_, channel_stride_, panel_of_b}, pairs_);
      }
    }
  }

  const PairRoutines& pairs_;
  Convolution conv_;
  /// Of one group.
  int64_t channels_;
  int64_t filters_;
  int64_t samples_per_row_;
  int64_t run_;
  int64_t panel_;
  Halves halves_;

  std::vector<PairedOffsets> planes_;
  /// The slots that a window reaches past its first.
  int64_t halo_ = 0;
  /// For each pair of the depth: its slot, that slot's offset, and its two positions.
  Integers slots_;
  Integers depths_;
  PairedOffsets upstream_;
  int64_t band_depth_;

  /// Of the rounded band of the image.
  int64_t band_slots_ = 0;
  int64_t slot_stride_;
  int64_t channel_stride_;
  int64_t plane_floats_;
  int64_t a_floats_;
  /// For each tap, for each channel.
  Integers elements_;
};

}  // namespace

std::unique_ptr<Kernel> make_rounded_filter_gradient(const Step& step,
                                                     const KernelContext& context) {
  return std::make_unique<RoundedFilterGradient>(convolution_of(step.nodes[0]), context);
}

}  // namespace cnnkit::cpu

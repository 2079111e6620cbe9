#include "backend/cpu/kernels/small_tiles.h"

#include <algorithm>

#include "backend/cpu/gathering_form.h"
#include "backend/cpu/kernels/grid.h"
#include "backend/cpu/kernels/tiling.h"
#include "backend/cpu/machine.h"
#include "backend/cpu/small_tile_routines.h"
#include "ops/matmul.h"
#include "ops/rules.h"

namespace cnnkit::cpu {
namespace {

/// The parts of the kernel along this axis, each with a slot of its own.
int64_t parts_of(const WindowAxis& axis) { return axis.size / 2; }

/// What each tap adds to a point of one part.
std::vector<float> tap_factors(const WindowAxis& axis, int64_t part, int point) {
  constexpr float kFactors[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  std::vector<float> factors(axis.size);
  std::copy_n(kFactors[point], part + 1 < parts_of(axis) ? 2 : 3, factors.begin() + 2 * part);
  return factors;
}

class SmallTileConv final : public Kernel {
 public:
  SmallTileConv(const Value& node, const KernelContext& context)
      : conv_(convolution_of(node)),
        has_bias_(node.inputs().size() > 2),
        has_residual_(node.inputs().size() > 3),
        pools_(node.attributes().flag("pools")),
        activation_(activation_of(node)),
        samples_per_row_(conv_.samples / context.batch_rows) {
    const Routines& routines = context.routines;
    const bool forward = node.is(opcode::small_tile_conv);
    const PairRoutines* pairs = pair_routines(node, routines);
    loops_ = pairs != nullptr ? pairs->small_tiles : routines.small_tiles;
    if (pairs != nullptr) {
      paired_ = std::make_unique<PairedWeights>(
          node.input(1), small_tile_pair_packing(conv_, forward, routines), routines);
      state_floats = paired_->state_floats();
      details = "in bfloat16";
    } else {
      packed_ = std::make_unique<PackedWeights>(
          node.input(1), small_tile_packing(conv_, forward, routines), routines);
      state_floats = packed_->state_floats();
    }
    const int64_t points = small_tile_points(conv_.window);
    point_stride_ = paired_ ? panels().depth / points * panels().width : panels().size();
    if (!forward) conv_ = gathering_form(conv_);
    if (pools_) details += " with max_pool";

    result_lines_ = node.shape()[1];
    result_pixels_ = node.shape()[2];
    tiles_down_ = pools_ ? result_lines_ : ceil_div(result_lines_, 2);
    tiles_across_ = pools_ ? result_pixels_ : ceil_div(result_pixels_, 2);
    slots_down_ = tiles_down_ + parts_of(height()) - 1;
    slots_across_ = tiles_across_ + parts_of(width()) - 1;
    halo_ = (parts_of(height()) - 1) * slots_across_ + parts_of(width()) - 1;
    slot_floats_ = (paired_ ? 1 : 2) * routines.lanes;
    const int64_t planes = 8 * ceil_div(conv_.in_channels, routines.lanes);

    // A band's slots should stay in L1, unless the weights overflow L2 and come again for each.
    const int64_t group = small_tile_group(panels().width / routines.lanes, loops_.registers);
    const int64_t weights = paired_ ? panels().size() : panels().size() * points;
    const int64_t wanted = weights > cache_floats() / 2 ? 64 : 4096 / (planes * slot_floats_);
    band_tiles_ = round_up(std::max({wanted, 4 * halo_, int64_t{1}}), group);
    samples_together_ =
        smaller(samples_per_row_ * context.most_rows, ceil_div(4 * band_tiles_, sample_tiles()));
    band_tiles_ = smaller(band_tiles_, samples_together_ * sample_tiles());
    // A band that starts at a sample's last tile passes the most ends of lines and of samples.
    const int64_t last = sample_tiles() - 1;
    plane_stride_ =
        spread_stride((slot_of(last + band_tiles_ - 1) - slot_of(last) + 1 + halo_) * slot_floats_);
    scratch_floats = planes * plane_stride_;
    list_places();
  }

  void run(const Call& call) const override {
    const Rectangle own =
        rectangle_of(samples_per_row_ * call.rows * sample_tiles(), panels().count(), call.team);
    if (own.panels.size() == 0) return;
    const float* weights = paired_ ? paired_->of(call, own.panels) : packed_->of(call, own.panels);
    ImageStreams streams({call.inputs[0], conv_.window.pixels() * conv_.in_channels},
                         {call.outputs[0], result_lines_ * result_pixels_ * conv_.out_channels},
                         sample_tiles(), tiles_across_);
    Call streamed = call;
    for (int64_t tile = own.rows.begin; tile < own.rows.end;) {
      const auto [sample, first] = std::div(tile, sample_tiles());
      const int64_t left = smaller(own.rows.end - tile, samples_together_ * sample_tiles() - first);
      // No very small band at the end.
      const int64_t count =
          left < 2 * band_tiles_ ? ceil_div(left, ceil_div(left, band_tiles_)) : band_tiles_;
      streamed.lookahead = streams.during({tile, tile + count}, call);
      run_band(streamed, sample, {first, first + count}, weights, own.panels);
      tile += count;
    }
  }

 private:
  const WindowAxis& height() const { return conv_.window.axes[1]; }
  const WindowAxis& width() const { return conv_.window.axes[2]; }
  const Panels& panels() const { return paired_ ? paired_->panels() : packed_->panels(); }

  int64_t sample_tiles() const { return tiles_down_ * tiles_across_; }

  /// Both count on through the next samples.
  int64_t slot_of(int64_t tile) const {
    if (halo_ == 0) return tile;
    const int64_t line = tile / tiles_across_;
    return (line / tiles_down_ * slots_down_ + line % tiles_down_) * slots_across_ +
           tile % tiles_across_;
  }

  void fill_slots(const float* images, Range numbers, float* slots) const {
    const int64_t line_size = width().image * conv_.in_channels;
    auto [line, column] = std::div(numbers.begin, slots_across_);
    auto [sample, row] = std::div(line, slots_down_);
    for (int64_t left = numbers.size(); left > 0; column = 0) {
      SlotLine run{.first = 2 * column - width().pad_before,
                   .pixels = width().image,
                   .channels = conv_.in_channels,
                   .count = smaller(left, slots_across_ - column),
                   .slots = slots,
                   .plane_stride = plane_stride_};
      for (int64_t i = 0, y = 2 * row - height().pad_before; i < 4; ++i, ++y) {
        if (y >= 0 && y < height().image)
          run.lines[i] = images + (sample * height().image + y) * line_size;
      }
      loops_.fill_slots(run);
      slots += run.count * slot_floats_;
      left -= run.count;
      if (++row < slots_down_) continue;
      row = 0;
      ++sample;
    }
  }

  void list_places() {
    const int64_t reach = pools_ ? 0 : 1;
    places_.reserve(4 * samples_together_ * sample_tiles());
    for (int64_t sample = 0; sample < samples_together_; ++sample) {
      for (int64_t y = 0; y < result_lines_; y += 1 + reach) {
        for (int64_t x = 0; x < result_pixels_; x += 1 + reach) {
          for (const int64_t line : {y, smaller(y + reach, result_lines_ - 1)}) {
            const int64_t start = (sample * result_lines_ + line) * result_pixels_;
            for (const int64_t pixel : {x, smaller(x + reach, result_pixels_ - 1)})
              places_.push_back((start + pixel) * conv_.out_channels);
          }
        }
      }
    }
  }

  /// The tiles count from the start of `sample`.
  void run_band(const Call& call, int64_t sample, Range band, const float* weights,
                Range own_panels) const {
    const Range slots{slot_of(band.begin), slot_of(band.end - 1) + 1 + halo_};
    fill_slots(call.inputs[0] + sample * conv_.window.pixels() * conv_.in_channels, slots,
               call.scratch);
    const Panels& all = panels();
    for (int64_t panel = own_panels.begin; panel < own_panels.end; ++panel) {
      const int64_t column = panel * all.width;
      const int64_t start = sample * result_lines_ * result_pixels_ * conv_.out_channels + column;
      SmallTileProduct product{.plane_stride = plane_stride_,
                               .slots_across = parts_of(width()),
                               .slots_down = parts_of(height()),
                               .slots_in_line = slots_across_,
                               .channels = conv_.in_channels,
                               .b = weights + column * all.depth,
                               .b_stride = all.width,
                               .b_point_stride = point_stride_,
                               .columns = smaller(all.width, all.columns - column),
                               .c = call.outputs[0] + start,
                               .bias = has_bias_ ? call.inputs[2] + column : nullptr,
                               .addend = has_residual_ ? call.inputs[3] + start : nullptr,
                               .pools = pools_,
                               .activation = activation_,
                               .lookahead = call.lookahead};
      // With a halo, only the tiles of one line have consecutive slots.
      for (int64_t tile = band.begin; tile < band.end; tile += product.tiles) {
        product.tiles =
            (halo_ == 0 ? band.end : smaller(band.end, round_up(tile + 1, tiles_across_))) - tile;
        product.slots = call.scratch + (slot_of(tile) - slots.begin) * slot_floats_;
        product.places = places_.data() + 4 * tile;
        loops_.multiply(product);
      }
    }
  }

  /// For an input gradient, the convolution that gathers it.
  Convolution conv_;
  bool has_bias_;
  bool has_residual_;
  bool pools_;
  Activation activation_;
  int64_t samples_per_row_;
  SmallTileRoutines loops_;
  /// One of the two.
  std::unique_ptr<PackedWeights> packed_;
  std::unique_ptr<PairedWeights> paired_;
  int64_t point_stride_;

  /// Of one sample.
  int64_t result_lines_;
  int64_t result_pixels_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t slots_down_;
  int64_t slots_across_;
  /// In one plane.
  int64_t slot_floats_;
  int64_t plane_stride_;
  /// The slots that a tile reaches past its first.
  int64_t halo_;
  int64_t band_tiles_;
  int64_t samples_together_;
  /// Of those samples' results.
  Integers places_;
};

}  // namespace

Lookahead* ImageStreams::during(Range band, const Call& call) {
  if (images_[0].sample_size + images_[1].sample_size <= cache_floats() / 2) return call.lookahead;
  // A tile also reads the lines of the tiles below it.
  const int64_t first = band.end + 2 * tiles_across_;
  for (size_t i = 0; i < images_.size(); ++i) {
    const auto [start, sample_size] = images_[i];
    spans_[i] = {start + first * sample_size / sample_tiles_,
                 start + (first + band.size()) * sample_size / sample_tiles_};
  }
  lookahead_ = {.next = spans_.data(), .last = spans_.data() + spans_.size()};
  return &lookahead_;
}

bool can_use_small_tiles(const Convolution& conv) {
  const auto suits = [](const WindowAxis& axis) {
    return axis.size >= 3 && axis.size <= 7 && axis.size % 2 == 1 && axis.dilation == 1;
  };
  return conv.window.rank == 2 && conv.groups == 1 && can_gather(conv) &&
         suits(conv.window.axes[1]) && suits(conv.window.axes[2]);
}

int64_t small_tile_points(const Window& window) {
  return (3 * parts_of(window.axes[1]) + 1) * (3 * parts_of(window.axes[2]) + 1);
}

Tensor small_tile_transform(const Window& window, bool flips, float scale) {
  const WindowAxis& height = window.axes[1];
  const WindowAxis& width = window.axes[2];
  Tensor matrix({small_tile_points(window), window.taps()});
  float* next = matrix.data();
  const auto add_line = [&](const std::vector<float>& down, std::array<int, 2> points) {
    for (int64_t part = 0; part < parts_of(width); ++part) {
      for (const int point : points) {
        if (point == 3 && part + 1 < parts_of(width)) continue;
        for (const float outer : down) {
          for (const float inner : tap_factors(width, part, point)) *next++ = scale * outer * inner;
        }
        if (flips) std::reverse(next - window.taps(), next);
      }
    }
  };
  for (const int row : kSlotRowOrder) {
    for (const auto points : {std::array{1, 2}, std::array{0, 3}}) {
      for (int64_t part = row == 3 ? parts_of(height) - 1 : 0; part < parts_of(height); ++part)
        add_line(tap_factors(height, part, row), points);
    }
  }
  return matrix;
}

Value small_tile_weights(const Value& kernel, const Convolution& conv, bool forward) {
  return make_op(opcode::dense,
                 {constant(small_tile_transform(conv.window, !forward, kSmallTileShrinking)),
                  ops::reshape(kernel, {conv.window.taps(), -1})});
}

Packing small_tile_packing(const Convolution& conv, bool forward, const Routines& routines) {
  const Matrix matrix = matrix_of({conv.in_channels, conv.out_channels}, !forward);
  return {.matrix = matrix,
          .segments = small_tile_points(conv.window),
          .segment_stride = conv.in_channels * conv.out_channels,
          .width = (matrix.columns > routines.lanes ? 2 : 1) * routines.lanes};
}

PairPacking small_tile_pair_packing(const Convolution& conv, bool forward,
                                    const Routines& routines) {
  const Packing plain = small_tile_packing(conv, forward, routines);
  return {.matrix = plain.matrix,
          .starts = with_axis({0}, {plain.segments, plain.segment_stride}),
          .width = plain.width};
}

std::unique_ptr<Kernel> make_small_tiles(const Step& step, const KernelContext& context) {
  if (!has_small_tiles(step.nodes[0])) return nullptr;
  if (step.nodes[0].is(opcode::small_tile_kernel_gradient))
    return make_small_tile_filter_gradient(step, context);
  return std::make_unique<SmallTileConv>(step.nodes[0], context);
}

}  // namespace cnnkit::cpu

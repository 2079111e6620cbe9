// Winograd convolution and both its gradients, a chunk of tiles at a time.
//
// The backward pass is the adjoint of the forward one. It transforms the upstream gradient once
// for both results, and the image again: that is cheaper than storing the larger transformed copy.
#include <algorithm>

#include "backend/cpu/kernels/kernel.h"
#include "backend/cpu/kernels/matrix.h"
#include "backend/cpu/kernels/strips.h"
#include "backend/cpu/machine.h"

namespace cnnkit::cpu {
namespace {

using Side = StripTransform::Side;
using Write = StripTransform::Write;

/// Few enough for the transformed tiles to stay in the cache, unless the filter does not fit
/// there, and so must be fetched for each chunk.
int64_t tiles_per_chunk(const Tiling& tiling, int sharing_threads) {
  const int64_t in = round_up(tiling.conv.in_channels, 16);
  const int64_t out = round_up(tiling.conv.out_channels, 16);
  const int64_t filter = tiling.points * in * out;
  if (filter > 2 * cache_floats()) return 192;
  const int64_t least = filter > cache_floats() / 4 ? 64 : 24;
  return std::clamp<int64_t>(cache_floats() / 4 / (tiling.points * (in + out)), least, 96) *
         smaller(sharing_threads, 8);
}

class WinogradKernel : public Kernel {
 protected:
  /// When the team `cooperates`, it shares each chunk: strips in the transforms, and points in the
  /// products, so that each thread touches only its part of the filter and of its gradient.
  WinogradKernel(const Value& node, const KernelContext& context, bool is_forward)
      : routines_(context.routines),
        tiling_(node),
        cooperates_(context.threads > 1 && (!is_forward || has_large_filter())),
        chunk_tiles_(tiles_per_chunk(tiling_, cooperates_ ? context.threads : 1)),
        strips_(tiling_, tiles_per_chunk(tiling_, 1)),
        image_(tiling_, Side::kImage, strips_.width(), routines_),
        output_(tiling_, Side::kOutput, strips_.width(), routines_),
        samples_per_row_(tiling_.conv.samples / context.batch_rows) {
    const int64_t most_strips = strips_.per_sample() * samples_per_row_ * context.most_rows;
    chunk_strips_ = smaller(most_strips, ceil_div(chunk_tiles_, strips_.width()));
    image_stride_ = spread_stride(chunk_strips_ * strips_.width() * image_.tile_stride());
    output_stride_ = spread_stride(chunk_strips_ * strips_.width() * output_.tile_stride());
    strip_floats_ = larger(image_.scratch_floats(), output_.scratch_floats());
    scratch_floats = strip_floats_;
    (cooperates_ ? team_scratch_floats : scratch_floats) +=
        tiling_.points * (image_stride_ + output_stride_);
    details = tiling_.name();
  }

  struct Chunk {
    Range strips;
    int64_t tiles;
    bool is_first;
    Team team;
    TileMatrices image;
    TileMatrices output;
  };

  template <class Visit>
  void for_each_chunk(const Call& call, const Visit& visit) const {
    const int64_t all = strips_.per_sample() * samples_per_row_ * call.rows;
    const Range own = cooperates_ ? Range{0, all} : call.team.share(all);
    float* matrices = cooperates_ ? call.team_scratch : call.scratch + strip_floats_;
    const int64_t chunks = ceil_div(own.size(), chunk_strips_);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Range part = cnnkit::share_of(own.size(), chunk, chunks);
      const Range strips{own.begin + part.begin, own.begin + part.end};
      visit(Chunk{
          strips,
          strips_.first_tile(strips.end) - strips_.first_tile(strips.begin),
          chunk == 0,
          cooperates_ ? call.team : Team{},
          {matrices, image_stride_, image_.tile_stride()},
          {matrices + tiling_.points * image_stride_, output_stride_, output_.tile_stride()}});
    }
  }

  /// Calls visit(strip, its first tile in the chunk) on this thread's share.
  template <class Visit>
  void for_each_strip(const Chunk& chunk, const Visit& visit) const {
    const Range own = chunk.team.share(chunk.strips.size());
    Strip strip = strips_.at(chunk.strips.begin + own.begin);
    int64_t tile =
        strips_.first_tile(chunk.strips.begin + own.begin) - strips_.first_tile(chunk.strips.begin);
    for (int64_t i = 0; i < own.size(); ++i, strips_.advance(strip)) {
      visit(strip, tile);
      tile += strip.tiles;
    }
  }

  bool has_large_filter() const {
    return tiling_.points * tiling_.conv.in_channels * tiling_.conv.out_channels >
           cache_floats() / 2;
  }

  const Routines& routines_;
  Tiling tiling_;
  bool cooperates_;
  int64_t chunk_tiles_;
  Strips strips_;
  StripTransform image_;
  StripTransform output_;
  int64_t samples_per_row_;
  int64_t chunk_strips_;
  int64_t image_stride_;
  int64_t output_stride_;
  int64_t strip_floats_;
};

class WinogradConv final : public WinogradKernel {
 public:
  WinogradConv(const Value& node, const KernelContext& context)
      : WinogradKernel(node, context, true),
        panels_(tiling_.conv.in_channels, tiling_.conv.out_channels, routines_),
        filter_stride_(tiling_.filter_stride(false, routines_)),
        write_(node.attributes().flag("relu") ? Write::kRectify : Write::kOverwrite) {
    if (node.inputs().size() < 3) return;
    // The point 1 on every axis reaches each output of its tile with the factor 1.
    bias_point_ = 0;
    for (const TileAxis& axis : tiling_.axes)
      bias_point_ = bias_point_ * axis.points + (axis.points > 1 ? 1 : 0);
  }

  void run(const Call& call) const override {
    for_each_chunk(call, [&](const Chunk& chunk) {
      for_each_strip(chunk, [&](const Strip& strip, int64_t tile) {
        image_.to_points(call.inputs[0], strip, chunk.image.from_tile(tile), call.scratch);
      });
      chunk.team.wait();
      const Range points = chunk.team.share(tiling_.points);
      for (int64_t point = points.begin; point < points.end; ++point) {
        Product product =
            panels_.product(chunk.tiles, chunk.image.point(point), {chunk.image.tile_stride}, {1},
                            call.inputs[1] + point * filter_stride_, chunk.output.point(point),
                            {chunk.output.tile_stride});
        product.columns = chunk.output.tile_stride;
        if (point == bias_point_) product.bias = call.inputs[2];
        product.lookahead = call.lookahead;
        routines_.multiply(product);
      }
      chunk.team.wait();
      for_each_strip(chunk, [&](const Strip& strip, int64_t tile) {
        output_.to_tensor(call.outputs[0], strip, chunk.output.from_tile(tile), call.scratch,
                          write_);
      });
    });
  }

 private:
  Panels panels_;
  int64_t filter_stride_;
  Write write_;
  int64_t bias_point_ = -1;
};

/// The inputs are (upstream, filter) for the image's gradient, then (image, upstream) for the
/// filter's.
class WinogradGradients final : public WinogradKernel {
 public:
  WinogradGradients(const Step& step, const KernelContext& context)
      : WinogradKernel(step.nodes[0], context, false),
        panels_(tiling_.conv.out_channels, tiling_.conv.in_channels, routines_),
        filter_stride_(tiling_.filter_stride(true, routines_)),
        gradient_stride_(tiling_.gradient_stride()),
        gradient_panel_(panel_width(tiling_.conv.out_channels, routines_)),
        wants_image_(step.nodes.front().op() == "winograd_input_gradient"),
        wants_filter_(step.nodes.back().op() == "winograd_kernel_gradient"),
        in_order_(!cooperates_ && strips_.per_line() == 1 && tiling_.axes[0].points == 1) {}

  void run(const Call& call) const override {
    float* upstream = call.inputs[wants_image_ ? 0 : 1];
    if (wants_image_ && !in_order_) {
      const Range own = call.team.share(image_.sample_size() * samples_per_row_ * call.rows);
      std::fill_n(call.outputs[0] + own.begin, own.size(), 0.0F);
    }
    for_each_chunk(call, [&](const Chunk& chunk) {
      for_each_strip(chunk, [&](const Strip& strip, int64_t tile) {
        output_.to_points(upstream, strip, chunk.output.from_tile(tile), call.scratch);
        if (wants_filter_)
          image_.to_points(call.inputs[wants_image_ ? 2 : 0], strip, chunk.image.from_tile(tile),
                           call.scratch);
      });
      chunk.team.wait();
      const Range points = chunk.team.share(tiling_.points);
      for (int64_t point = points.begin; point < points.end; ++point) {
        if (wants_filter_) add_filter_gradient(call, chunk, point);
        // The image's gradient replaces the transformed image, which is now in the cache.
        if (wants_image_) multiply_back(call, chunk, point);
      }
      chunk.team.wait();
      if (wants_image_) add_to_image(call, chunk);
    });
  }

 private:
  void add_filter_gradient(const Call& call, const Chunk& chunk, int64_t point) const {
    const int64_t filters = tiling_.conv.out_channels;
    routines_.multiply({.rows = tiling_.conv.in_channels,
                        .columns = filters,
                        .depth = chunk.tiles,
                        .a = chunk.image.point(point),
                        .a_rows = {1},
                        .a_depths = {chunk.image.tile_stride},
                        .b = chunk.output.point(point),
                        .b_stride = chunk.output.tile_stride,
                        .b_panel_stride = gradient_panel_,
                        .panel = gradient_panel_,
                        .c = call.outputs[wants_image_ ? 1 : 0] + point * gradient_stride_,
                        .c_rows = {filters},
                        .accumulate = !(chunk.is_first && call.starts_sums),
                        .lookahead = call.lookahead});
  }

  void multiply_back(const Call& call, const Chunk& chunk, int64_t point) const {
    Product product =
        panels_.product(chunk.tiles, chunk.output.point(point), {chunk.output.tile_stride}, {1},
                        call.inputs[1] + point * filter_stride_, chunk.image.point(point),
                        {chunk.image.tile_stride});
    product.columns = chunk.image.tile_stride;
    product.lookahead = call.lookahead;
    routines_.multiply(product);
  }

  void add_to_image(const Call& call, const Chunk& chunk) const {
    for (int64_t colour = 0; colour < (cooperates_ ? strips_.colours() : 1); ++colour) {
      for_each_strip(chunk, [&](const Strip& strip, int64_t tile) {
        if (cooperates_ && strips_.colour_of(strip) != colour) return;
        image_.to_tensor(call.outputs[0], strip, chunk.image.from_tile(tile), call.scratch,
                         in_order_ ? Write::kAddToPrevious : Write::kAdd);
      });
      chunk.team.wait();
    }
  }

  Panels panels_;
  int64_t filter_stride_;
  int64_t gradient_stride_;
  int64_t gradient_panel_;
  bool wants_image_;
  bool wants_filter_;
  /// Strips are whole lines and come from top to bottom, so the image needs no clearing.
  bool in_order_;
};

}  // namespace

std::unique_ptr<Kernel> make_winograd_conv(const Step& step, const KernelContext& context) {
  return std::make_unique<WinogradConv>(step.nodes[0], context);
}

std::unique_ptr<Kernel> make_winograd_gradients(const Step& step, const KernelContext& context) {
  return std::make_unique<WinogradGradients>(step, context);
}

}  // namespace cnnkit::cpu

// A depthwise convolution, with the 1x1 convolutions that expand its input and project its result.
//
// A band of lines goes through all three while it is in the cache. The expanded lines lie in a
// ring, so that those which two bands read are computed once.
#include "backend/cpu/kernels/pointwise.h"
#include "backend/cpu/kernels/window_lines.h"
#include "backend/cpu/machine.h"

namespace cnnkit::cpu {
namespace {

DepthwiseBlock block_of(const Value& node) {
  if (!node.is(opcode::conv)) return parameters_of(node).get<DepthwiseBlock>();
  return {.kernel = {1},
          .image = {0},
          .bias = {node.inputs().size() > 2 ? 2 : -1},
          .activation = activation_of(node)};
}

class DepthwiseBlockKernel final : public Kernel {
 public:
  DepthwiseBlockKernel(const Value& node, const KernelContext& context)
      : routines_(context.routines),
        block_(block_of(node)),
        conv_(convolution_of(node)),
        height_(conv_.window.axes[1]),
        width_(conv_.window.axes[2]),
        expansion_(block_.expand,
                   expands() ? block_.image.of(node).shape().back() : conv_.in_channels,
                   conv_.in_channels, routines_),
        projection_(block_.project, conv_.in_channels, node.shape().back(), routines_),
        samples_per_row_(conv_.samples / context.batch_rows),
        sums_lines_(node.is(opcode::summing_depthwise_block)),
        slice_panels_(expansion_.panels().count()) {
    // A small image is passed over once for each panel of channels, whose ring is near the size of
    // L1. Otherwise a band has all the channels. It has just enough pixels for a product.
    constexpr int64_t kEnoughPixels = 56;
    const int64_t pixels = conv_.window.pixels();
    const int64_t passed =
        pixels * expansion_.panels().depth +
        (projects() ? conv_.window.positions() * projection_.panels().columns : 0);
    const bool is_sliced = expands() && passed <= cache_floats() / 4 &&
                           projection_.can_cut_at(expansion_.panels().width);
    if (is_sliced) slice_panels_ = 1;
    band_lines_ = is_sliced && pixels <= 4 * kEnoughPixels
                      ? height_.positions
                      : smaller(height_.positions, ceil_div(kEnoughPixels, width_.positions));
    ring_lines_ = smaller(height_.image, (band_lines_ - 1) * height_.stride + height_.span());
    slice_stride_ = smaller(slice_panels_ * expansion_.panels().width,
                            round_up(conv_.in_channels, routines_.lanes));
    ring_floats_ = expands() ? ring_lines_ * width_.image * slice_stride_ : 0;
    band_floats_ = projects() ? band_lines_ * width_.positions * slice_stride_ : 0;
    scratch_floats = ring_floats_ + band_floats_ +
                     larger(expansion_.scratch_floats(ring_lines_ * width_.image),
                            projection_.scratch_floats(band_lines_ * width_.positions));
    if (sums_lines_) details = to_string(node.shape()) + " ";
    details += expands() ? (projects() ? "expanded and projected" : "expanded")
                         : (projects() ? "projected" : "by lines");
    if (expansion_.rounds() || projection_.rounds()) details += " in bfloat16";
  }

  void run(const Call& call) const override {
    const Rectangle own = share(samples_per_row_ * call.rows * height_.positions, call.team);
    for (int64_t line = own.rows.begin; line < own.rows.end;) {
      const int64_t sample = line / height_.positions;
      const int64_t top = sample * height_.positions;
      const Range lines{line - top, smaller(own.rows.end - top, height_.positions)};
      for (int64_t panel = own.panels.begin; panel < own.panels.end; panel += slice_panels_)
        run_slice(call, sample, lines, {panel, smaller(panel + slice_panels_, own.panels.end)});
      line += lines.size();
    }
  }

 private:
  bool expands() const { return static_cast<bool>(block_.expand.weights); }
  bool projects() const { return static_cast<bool>(block_.project.weights); }

  /// Lines of the result, by panels of channels. Neighbours both read the lines between them.
  Rectangle share(int64_t lines, const Team& team) const {
    const int64_t panels = expansion_.panels().count();
    const auto cost = [&](int64_t across) {
      const int64_t down = team.size / across;
      const bool cuts_images = lines / height_.positions % down != 0;
      return smaller(ceil_div(panels, across) * expansion_.panels().width, conv_.in_channels) *
             (ceil_div(lines, down) * height_.stride + (cuts_images ? height_.span() / 2 : 0));
    };
    int64_t across = 1;
    for (int64_t candidate = 2; candidate <= team.size && !projects(); ++candidate) {
      if (team.size % candidate == 0 && cost(candidate) * 20 < cost(across) * 19)
        across = candidate;
    }
    return {share_of(lines, team.index / across, team.size / across),
            share_of(panels, team.index % across, across)};
  }

  void run_slice(const Call& call, int64_t sample, Range lines, Range panels) const {
    const int64_t channels = conv_.in_channels;
    const int64_t first_channel = panels.begin * expansion_.panels().width;
    WindowLine line = window_line(conv_.window, channels);
    line.channels = smaller(panels.end * expansion_.panels().width, channels) - first_channel;
    line.bias = address_of(call, block_.bias, first_channel);
    line.activation = block_.activation;
    if (expands()) line.pixel_stride = slice_stride_;
    if (projects()) line.result_stride = slice_stride_;
    const auto image_line = [&](int64_t number) -> const float* {
      if (expands()) return ring_line(call, number);
      return image_line_of(call, sample, number) + first_channel;
    };

    float* const band_result = call.scratch + ring_floats_;
    const int64_t top = sample * height_.positions;
    int64_t expanded = 0;
    for (int64_t first = lines.begin; first < lines.end; first += band_lines_) {
      const Range band{first, smaller(first + band_lines_, lines.end)};
      if (expands()) {
        const Range read = lines_read_by(band);
        expand(call, sample, {larger(expanded, read.begin), read.end}, panels);
        expanded = larger(expanded, read.end);
      }
      for (int64_t y = band.begin; y < band.end; ++y) {
        const int64_t above = point_at_lines(line, height_, y, image_line);
        line.kernel =
            address_of(call, block_.kernel, above * width_.size * channels + first_channel);
        line.result =
            projects() ? band_result + (y - band.begin) * width_.positions * slice_stride_
                       : call.outputs[0] + (top + y) * width_.positions * channels + first_channel;
        if (sums_lines_) line.sums = call.outputs[1] + (top + y) * channels + first_channel;
        routines_.depthwise_line(line);
      }
      if (projects())
        project(call, band_result, {top + band.begin, top + band.end},
                {first_channel, first_channel + line.channels});
    }
  }

  Range lines_read_by(Range band) const {
    const auto start = [this](int64_t y) { return y * height_.stride - height_.pad_before; };
    return {larger(0, start(band.begin)),
            smaller(height_.image, start(band.end - 1) + height_.span())};
  }

  const float* image_line_of(const Call& call, int64_t sample, int64_t number) const {
    return address_of(call, block_.image,
                      (sample * height_.image + number) * width_.image * expansion_.panels().depth);
  }

  float* ring_line(const Call& call, int64_t number) const {
    return call.scratch + number % ring_lines_ * width_.image * slice_stride_;
  }

  float* rounding_scratch(const Call& call) const {
    return call.scratch + ring_floats_ + band_floats_;
  }

  void expand(const Call& call, int64_t sample, Range lines, Range panels) const {
    for (int64_t first = lines.begin, count = 0; first < lines.end; first += count) {
      count = smaller(lines.end - first, ring_lines_ - first % ring_lines_);
      const Range pixels{0, count * width_.image};
      Product product = part_of(expansion_.product(call, pixels), {pixels, panels});
      product.a = image_line_of(call, sample, first);
      product.c = ring_line(call, first);
      product.c_rows = {slice_stride_};
      if (slice_panels_ == 1 && panels.end < expansion_.panels().count())
        product.next_b = product.b + product.b_panel_stride;
      expansion_.multiply(product, rounding_scratch(call));
    }
  }

  /// Adds what those channels give.
  void project(const Call& call, const float* band, Range lines, Range channels) const {
    Product product =
        projection_.product(call, {lines.begin * width_.positions, lines.end * width_.positions});
    product.a = band;
    product = depths_of(product, channels);
    product.a = band;
    if (channels.end < projection_.panels().depth)
      product.next_b = product.b + product.depth * product.b_stride;
    product.a_rows = {slice_stride_};
    projection_.multiply(product, rounding_scratch(call));
  }

  const Routines& routines_;
  DepthwiseBlock block_;
  Convolution conv_;
  WindowAxis height_;
  WindowAxis width_;
  /// Even with nothing to expand, its panels divide the channels.
  PointwiseProduct expansion_;
  PointwiseProduct projection_;
  int64_t samples_per_row_;
  bool sums_lines_;
  int64_t slice_panels_;
  /// From one pixel to the next, in the ring and in the band.
  int64_t slice_stride_;
  int64_t band_lines_;
  int64_t ring_lines_;
  int64_t ring_floats_;
  int64_t band_floats_;
};

}  // namespace

std::unique_ptr<Kernel> make_depthwise_block(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  const bool is_block = node.is(opcode::depthwise_block) ||
                        node.is(opcode::summing_depthwise_block) ||
                        (node.is(opcode::conv) && can_convolve_by_lines(convolution_of(node)));
  return is_block ? std::make_unique<DepthwiseBlockKernel>(node, context) : nullptr;
}

}  // namespace cnnkit::cpu

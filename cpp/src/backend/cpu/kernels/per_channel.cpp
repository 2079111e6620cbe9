// Pooling and depthwise convolution, where each channel's windows are reduced alone.
#include <cmath>

#include "backend/cpu/kernels/patches.h"
#include "backend/cpu/kernels/window_lines.h"
#include "backend/cpu/pooled_normalization.h"

namespace cnnkit::cpu {
namespace {

class PerChannelKernel : public Kernel {
 protected:
  PerChannelKernel(const Window& window, int64_t channels, int64_t samples,
                   const KernelContext& context)
      : routines_(context.routines),
        patches_(window, channels, samples, context),
        channels_(channels) {
    scratch_floats = patches_.scratch_floats();
  }

  /// Calls visit(windows, their first position in the call, the same in its group of images).
  template <class Visit>
  void read(const Call& call, float* images, float* result, float padding,
            const Visit& visit) const {
    const Division division(patches_.samples_of(call), call.team);
    patches_.read(images, division.samples, call.scratch, padding,
                  [&](int64_t first, int64_t count, float* padded) {
                    const Range own = division.inside.share(count * patches_.positions());
                    const int64_t position = first * patches_.positions() + own.begin;
                    visit(windows(padded, result + position * channels_, own), position, own.begin);
                  });
  }

  /// Likewise for a gradient, whose windows may overlap, so that a sample stays on one thread.
  template <class Visit>
  void write(const Call& call, bool clears, const Visit& visit) const {
    const Range samples = call.team.share(patches_.samples_of(call));
    patches_.write(call.outputs[0], samples, call.scratch, clears,
                   [&](int64_t first, int64_t count, float* padded) {
                     const int64_t position = first * patches_.positions();
                     visit(windows(padded, call.inputs[0] + position * channels_,
                                   {0, count * patches_.positions()}),
                           position);
                   });
  }

  const Routines& routines_;
  Patches patches_;
  int64_t channels_;

 private:
  Windows windows(float* images, float* result, Range positions) const {
    const Integers& taps = patches_.tap_offsets();
    return {images,           result,    positions.size(),
            std::ssize(taps), channels_, patches_.position_offsets() + positions.begin,
            taps.data()};
  }
};

bool averages(const Value& node) {
  return node.is(opcode::average_pool) || node.is(opcode::average_pool_gradient);
}

/// One over the number of real cells in each window, for each position of `samples` images.
std::vector<float> averaging_scales(const Window& window, int64_t samples) {
  std::vector<float> scales(samples, 1.0F);
  for (const WindowAxis& axis : window.axes) {
    std::vector<float> finer;
    for (const float scale : scales) {
      for (int64_t position = 0; position < axis.positions; ++position) {
        const int64_t start = position * axis.stride - axis.pad_before;
        finer.push_back(
            scale / static_cast<float>(smaller(start + axis.size, axis.image) - larger(start, 0)));
      }
    }
    scales = std::move(finer);
  }
  return scales;
}

class Pool final : public PerChannelKernel {
 public:
  Pool(const Step& step, const Pooling& pool, const KernelContext& context)
      : PerChannelKernel(pool.window, pool.channels, pool.samples, context),
        averages_(averages(step.nodes[0])),
        is_gradient_(step.nodes[0].is(opcode::max_pool_gradient) ||
                     step.nodes[0].is(opcode::average_pool_gradient)),
        index_output_(step.nodes.back().is(opcode::max_pool_index) ? std::ssize(step.nodes) - 1
                                                                   : -1) {
    if (averages_) scales_ = averaging_scales(pool.window, patches_.samples_together());
    for (const WindowAxis& axis : pool.window.axes) {
      overlaps_ |= axis.stride < axis.size;
      has_gaps_ |= axis.positions * axis.size != axis.padded();
    }
  }

  void run(const Call& call) const override {
    if (is_gradient_) {
      write(call, overlaps_ || has_gaps_, [&](const Windows& windows, int64_t position) {
        averages_ ? routines_.average_pool_gradient(windows, scales_.data(), overlaps_)
                  : routines_.max_pool_gradient(windows, call.inputs[1] + position * channels_, 0,
                                                overlaps_);
      });
      return;
    }
    // When only the indices are wanted, they are written over the maxima.
    read(call, call.inputs[0], call.outputs[0], averages_ ? 0.0F : -INFINITY,
         [&](const Windows& windows, int64_t position, int64_t position_in_group) {
           float* index =
               index_output_ >= 0 ? call.outputs[index_output_] + position * channels_ : nullptr;
           averages_ ? routines_.average_pool(windows, scales_.data() + position_in_group)
                     : routines_.max_pool(windows, index);
         });
  }

 private:
  bool averages_;
  bool is_gradient_;
  int64_t index_output_;
  bool overlaps_ = false;
  bool has_gaps_ = false;
  std::vector<float> scales_;
};

class SignedMaxPool final : public PerChannelKernel {
 public:
  SignedMaxPool(const Pooling& pool, const KernelContext& context)
      : PerChannelKernel(pool.window, pool.channels, pool.samples, context) {}

  void run(const Call& call) const override {
    read(call, call.inputs[0], call.outputs[0], NAN,
         [&](const Windows& windows, int64_t position, int64_t) {
           routines_.signed_max_pool(windows, call.inputs[1],
                                     call.outputs[1] + position * channels_);
         });
  }
};

/// With no padded copy, and no indices.
class PoolByLines final : public Kernel {
 public:
  PoolByLines(const Value& node, const KernelContext& context)
      : pool_(pooling_of(node)),
        pool_line_(averages(node) ? context.routines.average_pool_line
                                  : context.routines.max_pool_line),
        samples_per_row_(pool_.samples / context.batch_rows) {
    details = "by lines";
  }

  void run(const Call& call) const override {
    const WindowAxis& height = pool_.window.axes[1];
    WindowLine line = window_line(pool_.window, pool_.channels);
    const Range own = call.team.share(samples_per_row_ * call.rows * height.positions);
    for (int64_t number = own.begin; number < own.end; ++number) {
      const int64_t top = number / height.positions * height.image;
      point_at_lines(line, height, number % height.positions, [&](int64_t y) {
        return call.inputs[0] + (top + y) * line.pixels * line.channels;
      });
      line.result = call.outputs[0] + number * line.positions * line.channels;
      pool_line_(line);
    }
  }

 private:
  Pooling pool_;
  void (*pool_line_)(const WindowLine&);
  int64_t samples_per_row_;
};

bool suits_lines(const Step& step) {
  const Value& node = step.nodes[0];
  if (step.nodes.size() > 1 || !(node.is(opcode::max_pool) || node.is(opcode::average_pool)))
    return false;
  const Window window = pooling_of(node).window;
  return window.rank == 2 && can_go_by_lines(window) && (window.is_padded() || window.taps() > 4);
}

class Depthwise final : public PerChannelKernel {
 public:
  Depthwise(const Value& node, const Convolution& conv, const KernelContext& context)
      : PerChannelKernel(conv.window, conv.in_channels, conv.samples, context),
        has_bias_(node.inputs().size() > 2),
        activation_(activation_of(node)) {}

  void run(const Call& call) const override {
    read(call, call.inputs[0], call.outputs[0], 0.0F,
         [&](const Windows& windows, int64_t, int64_t) {
           routines_.depthwise(windows, call.inputs[1], has_bias_ ? call.inputs[2] : nullptr,
                               activation_);
         });
  }

 private:
  bool has_bias_;
  Activation activation_;
};

}  // namespace

std::unique_ptr<Kernel> make_per_channel(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (suits_lines(step)) return std::make_unique<PoolByLines>(node, context);
  if (node.is(opcode::max_pool) || node.is(opcode::max_pool_index) ||
      node.is(opcode::max_pool_gradient) || averages(node))
    return std::make_unique<Pool>(step, pooling_of(node), context);
  if (node.is(opcode::signed_max_pool))
    return std::make_unique<SignedMaxPool>(pooling_of(node), context);
  if (node.is(opcode::conv) && convolution_of(node).is_depthwise())
    return std::make_unique<Depthwise>(node, convolution_of(node), context);
  return nullptr;
}

}  // namespace cnnkit::cpu

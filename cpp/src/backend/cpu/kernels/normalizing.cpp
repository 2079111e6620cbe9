// BatchNormalization's passes in training, where no depthwise convolution has taken them in.
#include "backend/cpu/kernels/normalizing.h"

#include <algorithm>

#include "backend/cpu/kernels/grid.h"
#include "backend/cpu/pooled_normalization.h"
#include "base/memory.h"
#include "ops/window.h"

namespace cnnkit::cpu {
namespace {

class PixelKernel : public Kernel {
 public:
  PixelKernel(const Step& step, const KernelContext& context)
      : routines_(context.routines),
        images_(step),
        activation_(activation_after_normalizing(step.nodes[0])),
        channels_(step.nodes[0].shape().back()),
        pixels_per_row_(size_of(step.nodes[0]) / channels_ / context.batch_rows) {}

  bool can_overwrite(int64_t /*input*/, int64_t output) const override { return output == 0; }

 protected:
  Range own_pixels(const Call& call) const { return call.team.share(pixels_per_row_ * call.rows); }

  const Routines& routines_;
  StoredImages images_;
  Function activation_;
  int64_t channels_;
  int64_t pixels_per_row_;
};

class Normalize final : public PixelKernel {
 public:
  Normalize(const Step& step, const KernelContext& context)
      : PixelKernel(step, context),
        has_residual_(step.nodes[0].inputs().size() > kNormalizerOperands &&
                      !step.nodes[0].attributes().flag("recomputed")) {}

  void run(const Call& call) const override {
    const Range own = own_pixels(call);
    const int64_t at = own.begin * channels_;
    routines_.normalize(
        {own.size(), channels_, images_.input(call, 0).from(at), normalizer_in(call, activation_),
         has_residual_ ? call.inputs[4] + at : nullptr, call.outputs[0] + at, channels_});
  }

  bool can_overwrite(int64_t input, int64_t /*output*/) const override {
    return input == 0 || has_residual_;
  }

 private:
  bool has_residual_;
};

class Deactivate final : public PixelKernel {
 public:
  Deactivate(const Step& step, const KernelContext& context)
      : PixelKernel(step, context),
        totals_(channels_),
        has_output_(step.nodes[0].inputs().size() > kNormalizerOperands + 1) {
    sum_copies = context.threads;
    scratch_floats = totals_.scratch_floats();
    state_floats = totals_.state_floats();
  }

  void run(const Call& call) const override {
    constexpr int64_t kPixelsPerPart = 2048;
    const Range own = own_pixels(call);
    const GradientSums sums = totals_.begin(call);
    for (int64_t pixel = own.begin; pixel < own.end; pixel += kPixelsPerPart) {
      const int64_t at = pixel * channels_;
      routines_.deactivate(
          {smaller(kPixelsPerPart, own.end - pixel), channels_, call.inputs[4] + at,
           images_.input(call, 0).from(at), normalizer_in(call, activation_),
           has_output_ ? call.inputs[5] + at : nullptr, images_.result(call).from(at), sums});
      totals_.take_part(call);
    }
    totals_.end(call);
  }

 private:
  GradientTotals totals_;
  bool has_output_;
};

class Denormalize : public PixelKernel {
 public:
  Denormalize(const Step& step, const KernelContext& context)
      : PixelKernel(step, context), is_rectified_(step.nodes[0].attributes().flag("rectified")) {}

  void run(const Call& call) const override {
    routines_.denormalize(pass_over(call, own_pixels(call)));
  }

 protected:
  Denormalizing pass_over(const Call& call, Range pixels) const {
    const int64_t at = pixels.begin * channels_;
    Denormalizing pass = images_.denormalizing(call, 0, at, pixels.size(), channels_,
                                               call.outputs[0] + at, channels_);
    pass.is_rectified = is_rectified_;
    return pass;
  }

 private:
  bool is_rectified_;
};

/// Makes the pool's gradient in the scratch, a padded line of the image at a time.
class UnpoolingDenormalize final : public Denormalize {
 public:
  UnpoolingDenormalize(const Step& step, const KernelContext& context)
      : Denormalize(step, context),
        window_(pooling_of(step.nodes[0]).window),
        positions_(with_axis({0}, {width().positions, width().stride * channels_})),
        taps_(with_axis({0}, {width().size, channels_})) {
    scratch_floats = width().padded() * channels_;
  }

  void run(const Call& call) const override {
    const int64_t length = width().image;
    const Range own = call.team.share(pixels_per_row_ * call.rows / length);
    for (int64_t line = own.begin; line < own.end; ++line) {
      unpool(call, line);
      Denormalizing pass = pass_over(call, {line * length, (line + 1) * length});
      pass.upstream = {call.scratch + width().pad_before * channels_};
      routines_.denormalize(pass);
    }
  }

  bool can_overwrite(int64_t input, int64_t /*output*/) const override { return input == 1; }

 private:
  static constexpr int kIndex = 6;

  const WindowAxis& width() const { return window_.axes[2]; }

  /// The windows that hold a place, which counts from the start of the padding.
  static Range windows_over(const WindowAxis& axis, int64_t place) {
    return {ceil_div(larger(0, place - axis.size + 1), axis.stride),
            smaller(axis.positions, place / axis.stride + 1)};
  }

  void unpool(const Call& call, int64_t line) const {
    const auto& [depth, height, across] = window_.axes;
    const int64_t sample = line / height.image / depth.image;
    const int64_t z = line / height.image % depth.image + depth.pad_before;
    const int64_t y = line % height.image + height.pad_before;
    const Range planes = windows_over(depth, z);
    const Range rows = windows_over(height, y);
    const bool writes_each_once = planes.size() == 1 && rows.size() == 1 &&
                                  across.stride == across.size &&
                                  across.positions * across.size == across.padded();
    if (!writes_each_once) std::fill_n(call.scratch, scratch_floats, 0.0F);
    for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t at = ((sample * depth.positions + plane) * height.positions + row) *
                           across.positions * channels_;
        const int64_t taps_above =
            (z - plane * depth.stride) * height.size + y - row * height.stride;
        routines_.max_pool_gradient({call.scratch, call.inputs[0] + at, across.positions,
                                     across.size, channels_, positions_.data(), taps_.data()},
                                    call.inputs[kIndex] + at, taps_above * across.size,
                                    !writes_each_once);
      }
    }
  }

  Window window_;
  /// Offsets in the line.
  Integers positions_;
  Integers taps_;
};

}  // namespace

StoredImages::StoredImages(const Step& step)
    : is_result_narrow_(step.outputs[0].dtype() == DType::kBfloat16) {
  for (const Value& operand : step.inputs)
    are_narrow_.push_back(operand.dtype() == DType::kBfloat16);
}

Denormalizing StoredImages::denormalizing(const Call& call, int first, int64_t at, int64_t pixels,
                                          int64_t channels, float* result,
                                          int64_t result_stride) const {
  const Operands factors{call.inputs.addresses + first + 2};
  return {pixels,
          channels,
          input(call, first).from(at),
          input(call, first + 1).from(at),
          factors[0],
          factors[1],
          factors[2],
          factors[3],
          result,
          result_stride};
}

GradientTotals::GradientTotals(int64_t channels)
    : channels_(channels), stride_(round_up(channels, kLineFloats)) {}

GradientSums GradientTotals::begin(const Call& call) const {
  if (call.is_first) std::fill_n(reinterpret_cast<double*>(call.state), 2 * stride_, 0.0);
  std::fill_n(call.scratch, 2 * stride_, 0.0F);
  return {call.scratch, call.scratch + stride_};
}

void GradientTotals::take_part(const Call& call) const {
  auto* totals = reinterpret_cast<double*>(call.state);
  std::transform(totals, totals + 2 * stride_, call.scratch, totals, std::plus());
  std::fill_n(call.scratch, 2 * stride_, 0.0F);
}

void GradientTotals::end(const Call& call) const {
  if (!call.is_last) return;
  const auto* totals = reinterpret_cast<const double*>(call.state);
  std::copy_n(totals, channels_, call.outputs[1]);
  std::copy_n(totals + stride_, channels_, call.outputs[2]);
}

std::unique_ptr<Kernel> make_normalizing(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (node.is(opcode::normalize)) return std::make_unique<Normalize>(step, context);
  if (node.is(opcode::deactivate)) return std::make_unique<Deactivate>(step, context);
  if (node.is(opcode::denormalize)) return std::make_unique<Denormalize>(step, context);
  if (node.is(opcode::unpooling_denormalize))
    return std::make_unique<UnpoolingDenormalize>(step, context);
  return nullptr;
}

}  // namespace cnnkit::cpu

// The gradients of depthwise convolutions, and their forward pass behind a BatchNormalization.
// Each band is copied for its padding, and that copy does the normalization's work on the way.
#include "backend/cpu/kernels/normalizing.h"
#include "backend/cpu/kernels/staging.h"
#include "base/memory.h"

namespace cnnkit::cpu {
namespace {

/// Which of a step's inputs and outputs are which.
struct Roles {
  static constexpr int kNone = -1;

  /// The first of those that the staged image is made from, and how.
  int source = 0;
  bool normalizes = false;
  bool denormalizes = false;
  int kernel = kNone;
  /// If there is one, the first input is x.
  int kernel_gradient = kNone;
  bool deactivates = false;
  bool may_replace_x = false;

  explicit Roles(const Step& step) {
    const Value& node = step.nodes[0];
    if (node.is(opcode::normalized_depthwise)) {
      normalizes = true;
      kernel = kNormalizerOperands;
    } else if (node.is(opcode::conv_input_gradient)) {
      kernel = 1;
    } else if (node.is(opcode::conv_kernel_gradient)) {
      source = 1;
      kernel_gradient = 0;
    } else {
      deactivates = activation_after_normalizing(node) != Function::kCopy;
      const DepthwiseUpstream upstream = upstream_of(node);
      source = static_cast<int>(upstream.first);
      kernel = source - 1;
      denormalizes = upstream.is_spread;
      kernel_gradient = static_cast<int>(step.outputs.size()) - 1;
      may_replace_x = std::ranges::count(step.inputs, step.inputs[0]) == 1;
    }
  }
};

class StagedDepthwise final : public Kernel {
 public:
  StagedDepthwise(const Step& step, const Convolution& conv, const KernelContext& context)
      : routines_(context.routines),
        roles_(step),
        images_(step),
        activation_(activation_after_normalizing(step.nodes[0])),
        channels_(conv.in_channels),
        weights_(conv.window.taps() * channels_),
        samples_per_row_(conv.samples / context.batch_rows),
        staging_(conv, roles_.normalizes,
                 ceil_div(samples_per_row_ * context.most_rows, context.threads)),
        totals_(channels_) {
    sum_copies = context.threads;
    state_floats = totals_.state_floats() + staging_.floats();
    scratch_floats =
        totals_.scratch_floats() + staging_.phase_count() * ceil_div(sizeof(Phase), sizeof(float));
  }

  void run(const Call& call) const override {
    float* staged = call.state + totals_.state_floats();
    auto* phases = reinterpret_cast<Phase*>(call.scratch + totals_.scratch_floats());
    const bool gathers = roles_.kernel != Roles::kNone;
    const bool learns = roles_.kernel_gradient != Roles::kNone;
    DepthwiseBand work{phases, staging_.phase_count(), channels_, staged};
    std::array<Lookahead::Span, 4> spans;
    work.next_spans = spans.data();
    if (gathers) work.kernel = call.inputs[roles_.kernel];
    if (learns) work.kernel_gradient = call.outputs[roles_.kernel_gradient];
    if (roles_.deactivates) {
      work.normalizer = normalizer_in(call, activation_);
      work.sums = totals_.begin(call);
    }
    if (call.is_first) std::fill_n(staged, staging_.floats(), 0.0F);
    if (call.is_first && learns) std::fill_n(work.kernel_gradient, weights_, 0.0F);

    const int64_t samples = samples_per_row_ * call.rows;
    const Range own = call.team.share(staging_.band_count(samples));
    for (int64_t index = own.begin; index < own.end; ++index) {
      const Staging::Band band = staging_.band(index, samples);
      staging_.stage(band, index > own.begin, staged,
                     [&](int64_t at, float* to, int64_t pixels) { copy(call, at, to, pixels); });
      staging_.write_phases(band, phases);
      const int64_t at = staging_.own_span(band).begin;
      if (gathers) work.result = images_.result(call).from(at);
      if (learns) work.x = images_.input(call, 0).from(at);

      // The rows of a thread's next call follow those of this one.
      const bool goes_on = index + 1 < own.end || !call.is_last;
      work.next_span_count = goes_on ? list_spans(call, index + 1, spans.data()) - spans.data() : 0;
      routines_.depthwise_band(work);
      if (roles_.deactivates) totals_.take_part(call);
    }
    if (roles_.deactivates) totals_.end(call);
  }

  /// A pixel of x is read only for that pixel's own gradient.
  bool can_overwrite(int64_t input, int64_t output) const override {
    return input == 0 && output == 0 && roles_.may_replace_x;
  }

 private:
  void copy(const Call& call, int64_t at, float* staged, int64_t pixels) const {
    const int64_t stride = staging_.pixel_floats();
    if (roles_.normalizes) {
      routines_.normalize({pixels, channels_, images_.input(call, 0).from(at),
                           normalizer_in(call, activation_), nullptr, staged, stride});
    } else if (roles_.denormalizes) {
      routines_.denormalize(
          images_.denormalizing(call, roles_.source, at, pixels, channels_, staged, stride));
    } else {
      routines_.copy_panel(
          {call.inputs[roles_.source] + at, pixels, channels_, channels_, 1, staged, stride});
    }
  }

  /// What a band touches, the most scattered first. Returns their end.
  Lookahead::Span* list_spans(const Call& call, int64_t index, Lookahead::Span* spans) const {
    const Staging::Band band = staging_.band(index, INT64_MAX);
    const auto add = [&spans](Stored image, Range elements) {
      *spans++ = {static_cast<float*>(image.element(elements.begin)),
                  static_cast<float*>(image.element(elements.end))};
    };
    const Range source = staging_.source_span(band, true);
    const Range own = staging_.own_span(band);
    if (roles_.kernel_gradient != Roles::kNone) add(images_.input(call, 0), own);
    if (roles_.kernel != Roles::kNone && call.outputs[0] != call.inputs[0])
      add(images_.result(call), own);
    add(images_.input(call, roles_.source), source);
    if (roles_.denormalizes) add(images_.input(call, roles_.source + 1), source);
    return spans;
  }

  const Routines& routines_;
  Roles roles_;
  StoredImages images_;
  Function activation_;
  int64_t channels_;
  int64_t weights_;
  int64_t samples_per_row_;
  Staging staging_;
  GradientTotals totals_;
};

}  // namespace

std::unique_ptr<Kernel> make_staged_depthwise(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  const bool is_fused =
      node.is(opcode::normalized_depthwise) || node.is(opcode::depthwise_gradients);
  const bool is_gradient =
      node.is(opcode::conv_input_gradient) || node.is(opcode::conv_kernel_gradient);
  if (!is_fused && !(is_gradient && convolution_of(node).is_depthwise())) return nullptr;
  return std::make_unique<StagedDepthwise>(step, convolution_of(node), context);
}

}  // namespace cnnkit::cpu

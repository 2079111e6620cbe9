// Reductions that do not ride on an elementwise pass.
#include "ops/reduction.h"

#include <algorithm>

#include "backend/cpu/kernels/kernel.h"

namespace cnnkit::cpu {
namespace {

class Reduce final : public Kernel {
 public:
  Reduce(const Step& step, const KernelContext& context)
      : routines_(context.routines), row_(reduction_of(step.nodes[0])) {
    row_.outer /= context.batch_rows;
  }

  void run(const Call& call) const override {
    const Range own = call.team.share(row_.outer * call.rows);
    routines_.reduce({row_.reducer, own.size(), row_.length, row_.inner},
                     call.inputs[0] + own.begin * row_.length * row_.inner,
                     call.outputs[0] + own.begin * row_.inner);
  }

 private:
  const Routines& routines_;
  Reduction row_;
};

class MomentSums final : public Kernel {
 public:
  MomentSums(const Step& step, const KernelContext& context)
      : routines_(context.routines),
        channels_(step.nodes[0].shape()[1]),
        pixels_per_row_(size_of(step.inputs[0]) / channels_ / context.batch_rows) {
    sum_copies = context.threads;
  }

  void run(const Call& call) const override {
    auto* sums = reinterpret_cast<double*>(call.outputs[0]);
    if (call.is_first) std::fill_n(sums, 2 * channels_, 0.0);
    const Range own = call.team.share(pixels_per_row_ * call.rows);
    routines_.add_moments(call.inputs[0] + own.begin * channels_, own.size(), channels_, sums);
  }

 private:
  const Routines& routines_;
  int64_t channels_;
  int64_t pixels_per_row_;
};

class MomentsFromSums final : public Kernel {
 public:
  explicit MomentsFromSums(const Value& node)
      : channels_(node.shape()[1]), share_(1 / node.attributes().real("count")) {}

  void run(const Call& call) const override {
    const auto* sums = reinterpret_cast<const double*>(call.inputs[0]);
    const Range own = call.team.share(channels_);
    for (int64_t channel = own.begin; channel < own.end; ++channel) {
      const double mean = sums[channel] * share_;
      const double variance = sums[channels_ + channel] * share_ - mean * mean;
      call.outputs[0][channel] = static_cast<float>(mean);
      call.outputs[0][channels_ + channel] = variance < 0 ? 0.0F : static_cast<float>(variance);
    }
  }

 private:
  int64_t channels_;
  double share_;
};

}  // namespace

std::unique_ptr<Kernel> make_reduce(const Step& step, const KernelContext& context) {
  return std::make_unique<Reduce>(step, context);
}

std::unique_ptr<Kernel> make_moment_sums(const Step& step, const KernelContext& context) {
  return std::make_unique<MomentSums>(step, context);
}

std::unique_ptr<Kernel> make_moments_from_sums(const Step& step, const KernelContext& /*context*/) {
  return std::make_unique<MomentsFromSums>(step.nodes[0]);
}

}  // namespace cnnkit::cpu

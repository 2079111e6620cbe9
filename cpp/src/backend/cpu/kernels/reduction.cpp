// Reductions that do not ride on an elementwise pass.
#include "ops/reduction.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/kernels/kernel.h"
#include "backend/cpu/narrow_storage.h"
#include "base/conversion.h"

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

/// For whole numbers, and for an argmax whose places a float cannot hold.
template <class T>
class PlainReduce final : public Kernel {
 public:
  PlainReduce(const Value& node, const KernelContext& context)
      : row_(reduction_of(node)),
        by_rows_(is_summed(node) ? &Reduction::length : &Reduction::outer) {
    row_.*by_rows_ /= context.batch_rows;
  }

  void run(const Call& call) const override {
    Reduction all = row_;
    all.*by_rows_ *= call.rows;
    const Range own = call.team.share(all.outer);
    for (int64_t line = own.begin; line < own.end; ++line) {
      const T* x = call.inputs.as<T>(0) + line * all.length * all.inner;
      if (all.reducer == Reducer::kArgmax) {
        const auto is_below = [](T a, T b) { return a == a && !(b <= a); };  // NaN wins
        call.outputs.as<int32_t>(0)[line] =
            static_cast<int32_t>(std::max_element(x, x + all.length, is_below) - x);
      } else if constexpr (std::is_integral_v<T>) {
        T* result = call.outputs.as<T>(0) + line * all.inner;
        if (all.reducer == Reducer::kSum) fold<Function::kAdd>(all, x, result);
        if (all.reducer == Reducer::kMax) fold<Function::kMaximum>(all, x, result);
        if (all.reducer == Reducer::kProduct) fold<Function::kMultiply>(all, x, result);
      }
    }
  }

 private:
  template <Function kFunction>
  static void fold(const Reduction& shape, const T* x, T* __restrict result) {
    if (shape.inner == 1) {
      *result = std::accumulate(x + 1, x + shape.length, *x,
                                [](T a, T b) { return compute_whole<kFunction>(a, b, b); });
      return;
    }
    std::copy_n(x, shape.inner, result);
    for (int64_t at = 1; at < shape.length; ++at) {
      x += shape.inner;
      for (int64_t i = 0; i < shape.inner; ++i)
        result[i] = compute_whole<kFunction>(result[i], x[i], T{});
    }
  }

  Reduction row_;
  int64_t Reduction::* by_rows_;
};

class MomentSums final : public Kernel {
 public:
  MomentSums(const Step& step, const KernelContext& context)
      : routines_(context.routines),
        narrows_(step.nodes[0].is(opcode::narrowing_moment_sums)),
        channels_(step.nodes[0].shape().back()),
        pixels_per_row_(size_of(step.inputs[0]) / channels_ / context.batch_rows) {
    sum_copies = context.threads;
  }

  void run(const Call& call) const override {
    auto* sums = call.outputs.as<double>(narrows_ ? 1 : 0);
    if (call.is_first) std::fill_n(sums, 2 * channels_, 0.0);
    const Range own = call.team.share(pixels_per_row_ * call.rows);
    const int64_t at = own.begin * channels_;
    routines_.add_moments(call.inputs[0] + at, own.size(), channels_, sums,
                          narrows_ ? call.outputs.as<uint16_t>(0) + at : nullptr);
  }

 private:
  const Routines& routines_;
  bool narrows_;
  int64_t channels_;
  int64_t pixels_per_row_;
};

class MomentsFromSums final : public Kernel {
 public:
  explicit MomentsFromSums(const Value& node)
      : channels_(node.shape()[1]), share_(1 / node.attributes().real("count")) {}

  void run(const Call& call) const override {
    const auto* sums = call.inputs.as<const double>(0);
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

std::unique_ptr<Kernel> make_reduction(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (node.is(opcode::moment_sums) || node.is(opcode::narrowing_moment_sums))
    return std::make_unique<MomentSums>(step, context);
  if (node.is(opcode::moments_from_sums)) return std::make_unique<MomentsFromSums>(node);
  if (!node.is(opcode::reduce)) return nullptr;
  const Reduction reduction = reduction_of(node);
  if (is_floating(node.input(0).dtype())) {
    const bool is_too_long = reduction.reducer == Reducer::kArgmax && reduction.length > 1 << 24;
    if (is_too_long) return std::make_unique<PlainReduce<float>>(node, context);
    return std::make_unique<Reduce>(step, context);
  }
  return with_whole_type(node.input(0).dtype(), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<PlainReduce<T>>(node, context);
  });
}

}  // namespace cnnkit::cpu

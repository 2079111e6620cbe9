#include "backend/cuda/select.h"

#include <algorithm>

#include "graph/rewrite.h"
#include "graph/typing.h"
#include "ops/indexing.h"
#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/rules.h"

constinit const cnnkit::Op cnnkit::opcode::crop = {
    .name = "crop", .shape = given_shape, .batching = rows_of_first};

namespace cnnkit::cuda {
namespace {

constexpr Op cudnn_convolution(decltype(Op::batching) batching) {
  return {.name = "cudnn_convolution",
          .traits = Trait::kConvolution,
          .typing = first_type,
          .shape = given_shape,
          .batching = batching};
}

constexpr Op kConvolution = cudnn_convolution(rows_of_first);
constexpr Op kKernelGradient = cudnn_convolution(summed_over_all);

/// Converting the tensors takes passes of its own, which only many products for each element repay.
/// The tensor cores also want channels in eights.
bool gains_from_bfloat16(const Convolution& conv) {
  constexpr int64_t kProductsForEachElement = 512;
  const int64_t products = conv.window.taps() * conv.in_channels * conv.out_channels;
  return conv.groups == 1 && conv.in_channels % 8 == 0 && conv.out_channels % 8 == 0 &&
         products >= kProductsForEachElement * (conv.in_channels + conv.out_channels);
}

bool may_round(const Value& product, Rounding rounding) {
  return rounding.bfloat16 && product.attributes().flag("bfloat16");
}

class ConvolutionRewriter {
 public:
  ConvolutionRewriter(const Value& value, Rounding rounding) : value_(value) {
    const Convolution conv = convolution_of(value);
    const int rank = conv.window.rank;
    image_ = value.attributes().integers("image", value.input(0).shape());
    padded_ = image_;
    before_ = after_ = Integers(rank + 2);
    filter_axes_ = {rank + 1};
    Shape kernel;
    for (int i = 0; i < rank; ++i) {
      const WindowAxis& axis = conv.window.axes[3 - rank + i];
      before_[i + 1] = axis.pad_before - implicit_padding(axis);
      after_[i + 1] = axis.pad_after - implicit_padding(axis);
      padded_[i + 1] += before_[i + 1] + after_[i + 1];
      filter_axes_.push_back(i);
      kernel.push_back(axis.size);
    }
    filter_axes_.push_back(rank);
    kernel.push_back(conv.in_channels / conv.groups);
    kernel.push_back(conv.out_channels);
    for (const int64_t axis : filter_axes_) filter_.push_back(kernel[axis]);

    const bool rounds = may_round(value, rounding);
    narrows_ = rounds && gains_from_bfloat16(conv);
    const Precision wide = rounding.tf32 || rounds ? Precision::kTf32 : Precision::kFloat32;
    const auto precision = static_cast<int64_t>(narrows_ ? Precision::kBfloat16 : wide);
    attributes_ =
        with(value.attributes(), {{"image", image_}, {"kernel", kernel}, {"precision", precision}});
  }

  Value rewritten() const {
    const Value& first = value_.input(0);
    const Value& second = value_.input(1);
    if (value_.is(opcode::conv)) {
      return call(Direction::kForward, padded(first), filter(second), value_.shape());
    }
    if (value_.is(opcode::conv_kernel_gradient)) {
      return ops::transpose(call(Direction::kKernelGradient, padded(first), second, filter_),
                            inverse_permutation(filter_axes_));
    }
    Value gradient = call(Direction::kInputGradient, first, filter(second), padded_);
    if (padded_ == image_) return gradient;
    return make_op(opcode::crop, {gradient}, {{"shape", image_}, {"before", before_}});
  }

 private:
  Value padded(const Value& image) const {
    if (padded_ == image_) return image;
    return make_op(opcode::pad, {image}, {{"before", before_}, {"after", after_}});
  }

  /// (out, spatial..., in / groups), the layout that goes with channels-last images.
  Value filter(const Value& kernel) const { return ops::transpose(kernel, filter_axes_); }

  Value call(Direction direction, const Value& first, const Value& second,
             const Shape& shape) const {
    const DType stored = narrows_ ? DType::kBfloat16 : DType::kFloat32;
    const Value result = make_op(
        direction == Direction::kKernelGradient ? kKernelGradient : kConvolution,
        {ops::cast(first, stored), ops::cast(second, stored)},
        with(attributes_, {{"shape", shape}, {"direction", static_cast<int64_t>(direction)}}));
    return ops::cast(result, DType::kFloat32);
  }

  Value value_;
  Attributes attributes_;
  Shape image_;
  Shape padded_;
  Integers before_;
  Integers after_;
  Shape filter_;
  Integers filter_axes_;
  bool narrows_;
};

/// The low bits of a sum or product are the same in any width.
Value in_int64(const Value& value) {
  Values inputs = value.inputs();
  inputs[0] = ops::cast(inputs[0], DType::kInt64);
  return ops::cast(with_inputs(value, std::move(inputs)), value.dtype());
}

bool share_kernel(const Value& first, const Value& second) {
  return first.is(opcode::max_pool) && second.is(opcode::max_pool_index) &&
         first.inputs() == second.inputs() && first.attributes() == second.attributes();
}

}  // namespace

void select_kernels(LoweredGraph& graph, Rounding rounding) {
  const auto select = [rounding](const Value& value, const Uses& /*uses*/) {
    if (has_trait(value, Trait::kConvolution))
      return ConvolutionRewriter(value, rounding).rewritten();
    const bool combines = value.is(opcode::reduce) || value.is(opcode::scatter);
    return combines && !is_floating(value.input(0).dtype()) ? in_int64(value) : value;
  };
  // Merging lets the forward and backward passes share one padded image and one filter.
  graph.apply([&select](const Values& roots) { return merge_duplicates(rewrite(roots, select)); });
}

Precision precision_of_product(const Value& product, Rounding rounding) {
  if (may_round(product, rounding)) return Precision::kBfloat16;
  // The planner turns a 1x1 convolution into a dense product of images.
  const bool is_convolution = !product.is(opcode::batch_matmul) && product.input(0).rank() >= 4;
  return rounding.tf32 && is_convolution ? Precision::kTf32 : Precision::kFloat32;
}

SchedulePolicy schedule_policy() { return {.share_kernel = share_kernel}; }

}  // namespace cnnkit::cuda

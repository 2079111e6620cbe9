#include "backend/cpu/fold_strides.h"

#include <algorithm>

#include "backend/cpu/gathering_form.h"
#include "backend/cpu/own_ops.h"
#include "base/arithmetic.h"
#include "ops/rules.h"

namespace cnnkit::cpu {
namespace {

/// An image, whose spatial axes start at 1, or a kernel, where they start at 0, in both its forms.
class Foldable {
 public:
  Foldable(const Convolution& conv, const Shape& shape, bool is_image)
      : plain_(shape), folded_(shape) {
    const Convolution folded = with_strides_folded(conv);
    const int rank = conv.window.rank;
    const int first = is_image ? 1 : 0;
    Folding folding{.samples = is_image ? conv.samples : 1,
                    .channels = extent_of_axes(shape, first + rank, shape.size())};
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& axis = conv.window.axes[i];
      const WindowAxis& coarse = folded.window.axes[i];
      folding.axes[i] = is_image ? Folding::Axis{axis.image, axis.pad_before % axis.stride,
                                                 axis.stride, coarse.image}
                                 : Folding::Axis{axis.size, 0, axis.stride, coarse.size};
      if (i >= 3 - rank) folded_[first + i - (3 - rank)] = folding.axes[i].blocks;
    }
    folded_[first + rank] = folded.in_channels;
    folding_ = Parameters::of(folding);
  }

  const Shape& folded_shape() const { return folded_; }
  Value fold(const Value& x) const {
    return make_op(opcode::fold, {x}, {{"shape", folded_}}, folding_);
  }
  Value unfold(const Value& x) const {
    return make_op(opcode::unfold, {x}, {{"shape", plain_}}, folding_);
  }

 private:
  Shape plain_;
  Shape folded_;
  Parameters folding_;
};

}  // namespace

bool can_fold_strides(const Convolution& conv) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.pad_before < axis.size && axis.stride <= axis.size;
  };
  const auto& axes = conv.window.axes;
  return conv.groups == 1 && conv.window.product(&WindowAxis::stride) > 1 &&
         std::all_of(axes.begin(), axes.end(), is_plain);
}

Convolution with_strides_folded(const Convolution& conv) {
  Convolution folded = conv;
  folded.in_channels *= conv.window.product(&WindowAxis::stride);
  for (WindowAxis& axis : folded.window.axes) {
    const int64_t size = ceil_div(axis.size, axis.stride);
    const int64_t blocks = axis.positions + size - 1;
    // Blocks that are all padding stay padding.
    const Range inside{axis.pad_before / axis.stride,
                       smaller(blocks, ceil_div(axis.pad_before + axis.image, axis.stride))};
    axis = {.image = inside.size(),
            .positions = axis.positions,
            .size = size,
            .pad_before = inside.begin,
            .pad_after = blocks - inside.end};
  }
  return folded;
}

Value fold_strides(const Value& value) {
  const Convolution conv = convolution_of(value);
  const Value& first = value.input(0);
  const Value& second = value.input(1);
  const Foldable image(conv, value.attributes().integers("image", first.shape()), true);
  const Foldable kernel(conv, value.attributes().integers("kernel", second.shape()), false);
  Attributes attributes = explicit_padding(with_strides_folded(conv).window);
  const auto& [depth, height, width] = conv.window.axes;
  const Parameters origin = Parameters::of(KernelOrigin{
      .unfolded = std::array<KernelOrigin::Axis, 3>{
          {{depth.size, depth.stride}, {height.size, height.stride}, {width.size, width.stride}}}});
  if (value.is(opcode::conv))
    return make_op(opcode::conv, {image.fold(first), kernel.fold(second)}, attributes, origin);
  attributes =
      with(attributes, {{"image", image.folded_shape()}, {"kernel", kernel.folded_shape()}});
  if (value.is(opcode::conv_kernel_gradient))
    return kernel.unfold(make_op(op_of(value), {image.fold(first), second}, attributes));
  const Values inputs = {first, kernel.fold(second)};
  if (!is_forward_product(value)) return image.unfold(make_op(op_of(value), inputs, attributes));
  return image.unfold(gathering_form(make_op(op_of(value), inputs, attributes, origin)));
}

}  // namespace cnnkit::cpu

#include "backend/cpu/fold_strides.h"

#include <algorithm>

#include "backend/cpu/gathering_form.h"
#include "backend/cpu/own_ops.h"
#include "base/arithmetic.h"
#include "ops/layout.h"
#include "ops/rules.h"

namespace cnnkit::cpu {
namespace {

/// Shifts `x` by `offsets` within a box of `shape`, cutting what falls outside and adding zeros.
Value reframe(Value x, const Integers& offsets, const Shape& shape) {
  Integers before(shape.size());
  Integers after(shape.size());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t start = larger(0, -offsets[axis]);
    const int64_t stop = smaller(x.shape()[axis], shape[axis] - offsets[axis]);
    if (stop - start < x.shape()[axis]) x = ops::slice(x, axis, start, stop);
    before[axis] = larger(0, offsets[axis]);
    after[axis] = shape[axis] - before[axis] - x.shape()[axis];
  }
  return x.shape() == shape ? x : make_op(opcode::pad, {x}, {{"before", before}, {"after", after}});
}

/// The folding of an image, whose spatial axes start at 1, or of a kernel, where they start at 0.
class Folding {
 public:
  Folding(const Convolution& conv, const Shape& shape, bool is_image)
      : original_(shape), framed_(shape), folded_(shape), offsets_(shape.size()) {
    const Convolution folded = with_strides_folded(conv);
    const int rank = conv.window.rank;
    const int first = is_image ? 1 : 0;
    split_.assign(shape.begin(), shape.begin() + first);
    order_.assign(first, 0);
    for (int i = 0; i < rank; ++i) {
      const WindowAxis& axis = conv.window.axes[3 - rank + i];
      const WindowAxis& coarse = folded.window.axes[3 - rank + i];
      const int64_t blocks = is_image ? coarse.image : coarse.size;
      offsets_[first + i] = is_image ? axis.pad_before % axis.stride : 0;
      framed_[first + i] = blocks * axis.stride;
      folded_[first + i] = blocks;
      split_.insert(split_.end(), {blocks, axis.stride});
      order_.push_back(first + 2 * i);
    }
    folded_[first + rank] = folded.in_channels;
    split_.push_back(extent_of_axes(shape, first + rank, shape.size()));
    for (int i = 0; i < rank; ++i) order_.push_back(first + 2 * i + 1);
    order_.push_back(first + 2 * rank);
  }

  const Shape& folded_shape() const { return folded_; }

  Value fold(const Value& x) const {
    return ops::reshape(permute(ops::reshape(reframe(x, offsets_, framed_), split_), order_),
                        folded_);
  }

  Value unfold(const Value& x) const {
    Shape permuted;
    for (const int64_t axis : order_) permuted.push_back(split_[axis]);
    Integers back = offsets_;
    for (int64_t& offset : back) offset = -offset;
    const Value spread = permute(ops::reshape(x, permuted), inverse_permutation(order_));
    return reframe(ops::reshape(spread, framed_), back, original_);
  }

 private:
  static Value permute(const Value& x, const Integers& axes) {
    return std::is_sorted(axes.begin(), axes.end()) ? x : ops::transpose(x, axes);
  }

  Shape original_;
  Shape framed_;
  Shape split_;
  Shape folded_;
  Integers offsets_;
  Integers order_;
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
  const Folding image(conv, value.attributes().integers("image", first.shape()), true);
  const Folding kernel(conv, value.attributes().integers("kernel", second.shape()), false);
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

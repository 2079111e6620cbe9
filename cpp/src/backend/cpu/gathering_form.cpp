#include "backend/cpu/gathering_form.h"

#include <algorithm>

#include "backend/cpu/own_ops.h"
#include "ops/layout.h"
#include "ops/rules.h"

namespace cnnkit::cpu {
namespace {

Shape swapping_channels(Shape kernel) {
  std::swap(kernel[kernel.size() - 2], kernel.back());
  return kernel;
}

/// The kernel that runs the other way.
Value flipped(const Value& kernel, const Convolution& conv) {
  Value taps = ops::reshape(kernel, {conv.window.taps(), -1, kernel.shape().back()});
  taps = make_op(opcode::slice, {taps}, {{"axis", 0}, {"step", -1}});
  if (conv.groups > 1) return ops::reshape(taps, kernel.shape());
  return ops::reshape(ops::transpose(taps, {0, 2, 1}), swapping_channels(kernel.shape()));
}

Attributes attributes_for(const Convolution& conv, const Value& replaced) {
  Attributes attributes = with(replaced.attributes(), explicit_padding(conv.window));
  attributes.erase("image");
  attributes.erase("kernel");
  return attributes;
}

}  // namespace

bool can_gather(const Convolution& conv) {
  return std::all_of(conv.window.axes.begin(), conv.window.axes.end(), [](const WindowAxis& axis) {
    return axis.stride == 1 && axis.pad_before < axis.span() && axis.pad_after < axis.span();
  });
}

Convolution gathering_form(const Convolution& conv) {
  Convolution gathering = conv;
  std::swap(gathering.in_channels, gathering.out_channels);
  for (WindowAxis& axis : gathering.window.axes) {
    std::swap(axis.image, axis.positions);
    axis.pad_before = axis.span() - 1 - axis.pad_before;
    axis.pad_after = axis.span() - 1 - axis.pad_after;
  }
  return gathering;
}

Value gathering_form(const Value& gradient) {
  const Convolution conv = gathering_form(convolution_of(gradient));
  KernelOrigin origin = origin_of(gradient);
  origin.is_flipped = true;
  return make_op(opcode::conv, {gradient.input(0), flipped(gradient.input(1), conv)},
                 attributes_for(conv, gradient), Parameters::of(origin));
}

Value mirrored(const Value& value) {
  if (value.is(opcode::conv_input_gradient)) return gathering_form(value);
  const Convolution conv = gathering_form(convolution_of(value));
  Attributes attributes = attributes_for(conv, value);
  if (value.is(opcode::conv)) {
    const Value kernel = flipped(value.input(1), conv);
    return make_op(opcode::conv_input_gradient, {value.input(0), kernel},
                   with(attributes,
                        {{"image", value.shape()}, {"kernel", kernel.shape()}, {"transposed", 1}}));
  }
  const Value& upstream = value.input(1);
  attributes =
      with(attributes, {{"image", upstream.shape()}, {"kernel", swapping_channels(value.shape())}});
  return flipped(make_op(op_of(value), {upstream, value.input(0)}, attributes), conv);
}

}  // namespace cnnkit::cpu

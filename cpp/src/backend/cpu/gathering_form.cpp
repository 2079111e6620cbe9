#include "backend/cpu/gathering_form.h"

#include <algorithm>

#include "backend/cpu/own_ops.h"
#include "ops/layout.h"
#include "ops/rules.h"

namespace cnnkit::cpu {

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
  Shape shape = gradient.input(1).shape();
  Value taps = ops::reshape(gradient.input(1), {conv.window.taps(), -1, shape.back()});
  taps = make_op(opcode::slice, {taps}, {{"axis", 0}, {"step", -1}});
  if (conv.groups == 1) {
    taps = ops::transpose(taps, {0, 2, 1});
    std::swap(shape[shape.size() - 2], shape.back());
  }
  Attributes attributes = with(gradient.attributes(), explicit_padding(conv.window));
  attributes.erase("image");
  attributes.erase("kernel");
  KernelOrigin origin = origin_of(gradient);
  origin.is_flipped = true;
  return make_op(opcode::conv, {gradient.input(0), ops::reshape(taps, shape)}, attributes,
                 Parameters::of(origin));
}

}  // namespace cnnkit::cpu

// Convolution in 1 to 3 dimensions. A transposed convolution is its input gradient.
#include "base/arithmetic.h"
#include "ops/rules.h"
#include "ops/window.h"

namespace cnnkit {
namespace {

Integers window_size(const Shape& kernel) {
  check(kernel.size() >= 3 && element_count(kernel) != kUnknown,
        "a kernel is (spatial axes, in, out), but got the shape ", kernel);
  return {kernel.begin(), kernel.end() - 2};
}

Shape conv_shape(const Values& inputs, const Attributes& attributes) {
  const Shape& image = inputs[0].shape();
  const Shape& kernel = inputs[1].shape();
  const Window window(image, window_size(kernel), attributes);
  const int64_t groups = attributes.integer("groups", 1);
  check(groups > 0 && kernel.back() % groups == 0, "groups (", groups,
        ") must divide the number of filters (", kernel.back(), ")");
  merge_extents(image.back(), scale_extent(kernel[kernel.size() - 2], groups),
                "the channels of the input and of the kernel");
  return window.output_shape(image[0], kernel.back());
}

/// The gradient ops remember the shapes of the forward convolution.
Attributes geometry(const Attributes& options, const Shape& image, const Shape& kernel) {
  return with(options, {{"image", image}, {"kernel", kernel}});
}

Values conv_gradient(const Value& self, const Value& g) {
  const Value& x = self.input(0);
  const Value& kernel = self.input(1);
  const Attributes attributes = geometry(self.attributes(), x.shape(), kernel.shape());
  return {make_op("conv_input_gradient", {g, kernel}, attributes),
          make_op("conv_kernel_gradient", {x, g}, attributes)};
}

Values input_gradient_gradient(const Value& self, const Value& g) {
  return {make_op("conv", {g, self.input(1)}, self.attributes()),
          make_op("conv_kernel_gradient", {g, self.input(0)}, self.attributes())};
}

Values kernel_gradient_gradient(const Value& self, const Value& g) {
  return {make_op("conv_input_gradient", {self.input(1), g}, self.attributes()),
          make_op("conv", {self.input(0), g}, self.attributes())};
}

/// The convolution whose input gradient this transposed convolution is.
Attributes forward_geometry(const Values& inputs, const Attributes& attributes) {
  const Shape& kernel = inputs[1].shape();
  const Integers size = window_size(kernel);
  const size_t rank = size.size();
  const std::string padding = attributes.text("padding", "valid");
  check(padding == "valid" || padding == "same", "padding must be valid or same, but got '",
        padding, "'");
  Shape image = inputs[0].shape();
  const Window window(image, size, with(attributes, {{"padding", "same"}}));
  merge_extents(image.back(), kernel.back(), "the channels of the input and of the kernel");
  image.back() = kernel[rank];

  const bool has_extra = !attributes.integers("output_padding", Integers{}).empty();
  const Integers extra = spatial_option(attributes, "output_padding", rank, 0);
  Integers pads(2 * rank);
  for (size_t i = 0; i < rank; ++i) {
    const WindowAxis& axis = window.axes[3 - rank + i];
    check(extra[i] < axis.stride, "output_padding ", extra, " must be less than the strides");
    // How far the output reaches past the start of the last window.
    int64_t tail = padding == "same" ? axis.stride : larger(axis.span(), axis.stride);
    if (has_extra) tail = (padding == "same" ? axis.span() % 2 : axis.span()) + extra[i];
    image[i + 1] = scale_extent(image[i + 1], axis.stride, tail - axis.stride);
    const int64_t cropped = larger(0, axis.span() - tail);
    pads[i] = cropped / 2;
    pads[rank + i] = cropped - pads[i];
  }
  return geometry(with(attributes, {{"padding", "explicit"}, {"pads", pads}}), image, kernel);
}

Shape transposed_shape(const Values& inputs, const Attributes& attributes) {
  return forward_geometry(inputs, attributes).integers("image");
}

Value lower_transposed(const Value& self) {
  return make_op("conv_input_gradient", self.inputs(),
                 with(forward_geometry(self.inputs(), self.attributes()), {{"transposed", 1}}));
}

constexpr Op kOps[] = {
    {.name = "conv",
     .min_inputs = 2,
     .options = "strides dilations groups padding pads bfloat16",
     .traits = Trait::kConvolution,
     .shape = conv_shape,
     .batching = rows_of_first,
     .gradient = conv_gradient},
    {.name = "conv_transpose",
     .min_inputs = 2,
     .options = "strides dilations padding output_padding bfloat16",
     .shape = transposed_shape,
     .batching = rows_of_first,
     .lower = lower_transposed},
    // (upstream, kernel)
    {.name = "conv_input_gradient",
     .traits = Trait::kConvolution,
     .shape = [](const Values&, const Attributes& options) { return options.integers("image"); },
     .batching = rows_of_first,
     .gradient = input_gradient_gradient,
     .internal = true},
    // (x, upstream)
    {.name = "conv_kernel_gradient",
     .traits = Trait::kConvolution | Trait::kAccumulates,
     .shape = [](const Values&, const Attributes& options) { return options.integers("kernel"); },
     .batching = summed_over_all,
     .gradient = kernel_gradient_gradient,
     .internal = true},
};

}  // namespace

constinit const Op& opcode::conv = op_in(kOps, "conv");
constinit const Op& opcode::conv_transpose = op_in(kOps, "conv_transpose");
constinit const Op& opcode::conv_input_gradient = op_in(kOps, "conv_input_gradient");
constinit const Op& opcode::conv_kernel_gradient = op_in(kOps, "conv_kernel_gradient");

std::span<const Op> conv_ops() { return kOps; }

bool is_forward_product(const Value& value) {
  return value.is(opcode::conv) ||
         (value.is(opcode::conv_input_gradient) && value.attributes().flag("transposed"));
}

Convolution convolution_of(const Value& value) {
  const Attributes& attributes = value.attributes();
  const Shape image = attributes.integers("image", value.input(0).shape());
  const Shape kernel =
      attributes.contains("kernel") ? attributes.integers("kernel") : value.input(1).shape();
  return {Window(image, window_size(kernel), attributes), image[0], image.back(), kernel.back(),
          attributes.integer("groups", 1)};
}

}  // namespace cnnkit

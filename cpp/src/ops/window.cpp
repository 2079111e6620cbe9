#include "ops/window.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/check.h"

namespace cnnkit {
namespace {

constexpr int64_t kMaxOption = 1 << 20;

void check_range(const Integers& values, std::string_view name, size_t count, int64_t least) {
  const auto fits = [least](int64_t value) { return value >= least && value <= kMaxOption; };
  if (values.size() == count && std::all_of(values.begin(), values.end(), fits)) return;
  std::string given;
  for (const int64_t value : values) given += join_text(given.empty() ? "" : ", ", value);
  fail(name, " needs ", count, " numbers from ", least, " to 2^20, but got (", given, ")");
}

}  // namespace

Integers spatial_option(const Attributes& attributes, std::string_view name, size_t rank,
                        int64_t fallback) {
  Integers values = attributes.integers(name, Integers{});
  if (values.empty()) values.assign(rank, fallback);
  check_range(values, name, rank, fallback);
  return values;
}

Attributes explicit_padding(const Window& window) {
  Integers pads;
  for (const auto side : {&WindowAxis::pad_before, &WindowAxis::pad_after}) {
    for (int i = 3 - window.rank; i < 3; ++i) pads.push_back(window.axes[i].*side);
  }
  return {{"padding", "explicit"}, {"pads", pads}};
}

Window::Window(const Shape& image, const Integers& size, const Attributes& attributes)
    : rank(static_cast<int>(size.size())) {
  check(rank >= 1 && rank <= 3, "a window has 1 to 3 axes, but got ", rank);
  check(image.size() == size.size() + 2, "expected an input with ", rank + 2,
        " axes (batch, spatial axes, channels), but got the shape ", image);
  check_range(size, "the window", rank, 1);
  const Integers strides = spatial_option(attributes, "strides", rank, 1);
  const Integers dilations = spatial_option(attributes, "dilations", rank, 1);
  const Integers pads = spatial_option(attributes, "pads", 2 * size.size(), 0);
  const std::string padding = attributes.text("padding", "valid");
  check(padding == "valid" || padding == "same" || padding == "causal" || padding == "explicit",
        "padding must be valid, same, causal or explicit, but got '", padding, "'");

  for (int i = 0; i < rank; ++i) {
    WindowAxis& axis = axes[3 - rank + i];
    axis = {image[i + 1], kUnknown, size[i], strides[i], dilations[i]};
    if (axis.image == kUnknown) continue;
    if (padding == "same") {
      const int64_t reach = (ceil_div(axis.image, axis.stride) - 1) * axis.stride + axis.span();
      const int64_t total = larger(0, reach - axis.image);
      axis.pad_before = total / 2;
      axis.pad_after = total - axis.pad_before;
    } else if (padding == "causal") {
      axis.pad_before = axis.span() - 1;
    } else if (padding == "explicit") {
      axis.pad_before = pads[i];
      axis.pad_after = pads[rank + i];
    }
    check(axis.padded() >= axis.span(), "the window ", size, " is larger than the input ", image,
          ". Use padding=\"same\", a smaller window or a larger input");
    axis.positions = (axis.padded() - axis.span()) / axis.stride + 1;
  }
}

bool Window::is_padded() const {
  return std::any_of(axes.begin(), axes.end(),
                     [](const WindowAxis& axis) { return axis.padded() != axis.image; });
}

Shape Window::output_shape(int64_t batch, int64_t channels) const {
  Shape shape = {batch};
  for (int i = 3 - rank; i < 3; ++i) shape.push_back(axes[i].positions);
  shape.push_back(channels);
  return shape;
}

}  // namespace cnnkit

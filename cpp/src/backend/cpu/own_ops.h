// The ops that only the CPU has. Whoever makes one gives its shape, as the attribute "shape".
#pragma once

#include <array>

#include "backend/cpu/activation.h"
#include "graph/node.h"

namespace cnnkit::opcode {

extern const Op pack, packed_dense, direct_conv, direct_input_gradient;
/// A "dense" of which each thread takes part of the depth. Its weights may be packed.
extern const Op partial_dense;
extern const Op winograd_filter, winograd_conv, winograd_input_gradient, winograd_kernel_gradient;
/// See kernels/small_tiles.h.
extern const Op small_tile_conv, small_tile_input_gradient, small_tile_kernel_gradient;
/// See kernels/clipped_conv.h.
extern const Op clipped_conv, clipped_input_gradient, clipped_kernel_gradient;
/// Their parameters are a Folding.
extern const Op fold, unfold;
extern const Op moment_sums, moments_from_sums;
/// See strided_products.h.
extern const Op strided_matmul;
/// A "scatter" (updates, indices; size) into the first axis, with few of its zeros. Its results are
/// the lines that have updates, among zeros in the shape of the updates, and for each line of the
/// table its int32 place there, or -1.
extern const Op sum_lines;

}  // namespace cnnkit::opcode

namespace cnnkit::cpu {

/// What a product or convolution applies after its bias. Winograd's have only ReLU, and
/// small tiles that and ReLU6.
inline Activation activation_of(const Value& product) {
  return static_cast<Activation>(product.attributes().integer("activation", 0));
}

/// A Winograd convolution or one of its gradients.
inline bool is_winograd(const Value& value) {
  return value.is(opcode::winograd_conv) || value.is(opcode::winograd_input_gradient) ||
         value.is(opcode::winograd_kernel_gradient);
}

inline bool has_small_tiles(const Value& value) {
  return value.is(opcode::small_tile_conv) || value.is(opcode::small_tile_input_gradient) ||
         value.is(opcode::small_tile_kernel_gradient);
}

inline bool is_clipped(const Value& value) {
  return value.is(opcode::clipped_conv) || value.is(opcode::clipped_input_gradient) ||
         value.is(opcode::clipped_kernel_gradient);
}

/// (samples, depth, height, width, channels), cut into blocks whose pixels become channels. What
/// lies outside the blocks is dropped, and what the blocks lack is zero.
struct Folding {
  struct Axis {
    int64_t extent;
    /// Where the first pixel lies in the first block.
    int64_t offset;
    int64_t stride;
    int64_t blocks;
    bool operator==(const Axis&) const = default;
  };
  int64_t samples;
  std::array<Axis, 3> axes;
  int64_t channels;

  bool operator==(const Folding&) const = default;
};

/// The parameters of a convolution whose kernel the CPU has rearranged. By them, Winograd's guard
/// knows the true windows.
struct KernelOrigin {
  struct Axis {
    int64_t size;
    int64_t stride;
    bool operator==(const Axis&) const = default;
  };
  /// The window before its strides were folded, if they were.
  std::optional<std::array<Axis, 3>> unfolded = {};
  bool is_flipped = false;

  bool operator==(const KernelOrigin&) const = default;
};

inline KernelOrigin origin_of(const Value& convolution) {
  const auto* origin = parameters_of(convolution).find<KernelOrigin>();
  return origin != nullptr ? *origin : KernelOrigin{};
}

}  // namespace cnnkit::cpu

// A dense layer or 1x1 convolution with fixed weights, a block of pixels at a time. It may scale
// the channels of each block first, and add a residual. A block is fetched during the one before
// it.
#include <algorithm>
#include <array>

#include "backend/cpu/kernels/pointwise.h"
#include "backend/cpu/kernels/tiling.h"
#include "backend/cpu/machine.h"

namespace cnnkit::cpu {
namespace {

/// Whether a thread's input and result overflow its cache.
bool is_streamed(const Value& node, const KernelContext& context) {
  const int64_t floats_per_row = (size_of(node.input(0)) + size_of(node)) / context.batch_rows;
  return floats_per_row * context.most_rows / context.threads > cache_floats() / 2;
}

FusedDense fused_form_of(const Value& node) {
  if (node.is(opcode::fused_dense)) return parameters_of(node).get<FusedDense>();
  return {{.weights = {1},
           .bias = {node.inputs().size() > 2 ? 2 : -1},
           .activation = activation_of(node),
           .rounds = node.attributes().flag("bfloat16")},
          {Operand{0}}};
}

class FusedDenseKernel final : public Kernel {
 public:
  FusedDenseKernel(const Step& step, const KernelContext& context)
      : routines_(context.routines),
        fused_(fused_form_of(step.nodes[0])),
        product_(fused_.product, step.nodes[0].input(0).shape().back(),
                 step.nodes[0].shape().back(), routines_),
        depth_(product_.panels().depth),
        pixels_per_row_(size_of(step.nodes[0]) / product_.panels().columns / context.batch_rows),
        block_stride_(spread_stride(depth_)),
        is_streamed_(is_streamed(step.nodes[0], context)) {
    const Operand addend = fused_.product.addend;
    if (addend && std::ranges::count(step.inputs, step.inputs[addend.index]) == 1)
      replaceable_ = addend.index;
    // Weights that do not stay in the cache are read again for each block.
    const bool has_many_weights = product_.weight_floats() > cache_floats() / 2;
    block_pixels_ =
        smaller(pixels_per_row_ * context.most_rows,
                has_many_weights ? 224 : larger(56, cache_floats() / 32 / block_stride_));
    fetches_blocks_ = is_streamed_ && block_pixels_ * depth_ <= cache_floats() / 4;
    scratch_floats = rounded_floats_ = product_.scratch_floats(block_pixels_);
    if (product_.rounds()) details = fused_.scale ? "in bfloat16, " : "in bfloat16";
    if (!fused_.scale) {
      widths_ = {depth_};
      return;
    }
    const Value& node = step.nodes[0];
    for (const Operand part : fused_.parts) widths_.push_back(part.of(node).shape().back());
    if (has_rows(fused_.scale.of(node)))
      pixels_per_gate_ = size_of(node) / product_.panels().columns / node.shape()[0];
    scratch_floats += block_pixels_ * block_stride_;
    details += "of scaled channels";
  }

  void run(const Call& call) const override {
    constexpr int64_t kScalingCost = 12;
    const Product whole = product_.product(call, {0, pixels_per_row_ * call.rows});
    const Rectangle own =
        rectangle_of(whole, fused_.scale || product_.rounds() ? kScalingCost : 0, call.team);
    if (own.panels.size() == 0) return;
    const int64_t blocks = ceil_div(own.rows.size(), block_pixels_);
    const auto pixels_of = [&](int64_t block) {
      const Range part = share_of(own.rows.size(), block, blocks);
      return Range{own.rows.begin + part.begin, own.rows.begin + part.end};
    };
    for (int64_t block = 0; block < blocks; ++block)
      run_block(call, {pixels_of(block), own.panels},
                block + 1 < blocks ? pixels_of(block + 1) : Range{});
  }

  bool can_overwrite(int64_t input, int64_t /*output*/) const override {
    return input == replaceable_;
  }

 private:
  static constexpr size_t kMostPartsAhead = 32;

  void run_block(const Call& call, const Rectangle& block, Range next_pixels) const {
    const Range pixels = block.rows;
    Product product = part_of(product_.product(call, pixels), {{0, pixels.size()}, block.panels});
    if (fused_.scale) {
      scale(call, pixels);
      product.a = call.scratch + rounded_floats_;
      product.a_rows = {block_stride_};
    } else {
      product.a = address_of(call, fused_.parts[0], pixels.begin * depth_);
    }
    if (next_pixels.size() > 0) product.next_b = product.b;

    std::array<Lookahead::Span, kMostPartsAhead> spans;
    Lookahead lookahead{.next = spans.data(), .last = spans.data()};
    if (fetches_blocks_ && next_pixels.size() > 0) {
      for (size_t i = 0; i < std::min(widths_.size(), spans.size()); ++i, ++lookahead.last) {
        const float* part = address_of(call, fused_.parts[i]);
        spans[i] = {part + next_pixels.begin * widths_[i], part + next_pixels.end * widths_[i]};
      }
    }
    if (is_streamed_) product.lookahead = &lookahead;
    product.is_streamed = is_streamed_;
    product_.multiply(product, call.scratch);
  }

  /// Into the scratch.
  void scale(const Call& call, Range pixels) const {
    for (int64_t first = pixels.begin, count = 0; first < pixels.end; first += count) {
      count = smaller(pixels.end - first, pixels_per_gate_ - first % pixels_per_gate_);
      const int64_t gate = first / pixels_per_gate_ * depth_;
      int64_t channel = 0;
      for (size_t i = 0; i < widths_.size(); channel += widths_[i++]) {
        routines_.scale_channels({.source = address_of(call, fused_.parts[i], first * widths_[i]),
                                  .target = call.scratch + rounded_floats_ +
                                            (first - pixels.begin) * block_stride_ + channel,
                                  .target_stride = block_stride_,
                                  .pixels = count,
                                  .channels = widths_[i],
                                  .center = address_of(call, fused_.center, channel),
                                  .scale = address_of(call, fused_.scale, gate + channel),
                                  .shift = address_of(call, fused_.shift, channel),
                                  .activation = fused_.before});
      }
    }
  }

  const Routines& routines_;
  FusedDense fused_;
  PointwiseProduct product_;
  int64_t depth_;
  int64_t pixels_per_row_;
  int64_t block_stride_;
  bool is_streamed_;
  bool fetches_blocks_;
  int64_t block_pixels_;
  /// What the product takes of the scratch. The scaled block comes after it.
  int64_t rounded_floats_;
  int64_t pixels_per_gate_ = INT64_MAX;
  Integers widths_;
  int64_t replaceable_ = -1;
};

}  // namespace

std::unique_ptr<Kernel> make_fused_dense(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  const bool is_large =
      node.is(opcode::packed_dense) && node.rank() > 2 && is_streamed(node, context);
  if (!is_large && !node.is(opcode::fused_dense)) return nullptr;
  return std::make_unique<FusedDenseKernel>(step, context);
}

}  // namespace cnnkit::cpu

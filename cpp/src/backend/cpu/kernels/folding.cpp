// Moves blocks of pixels into channels and back, in one pass that also pads and crops.
#include <algorithm>

#include "backend/cpu/kernels/kernel.h"

namespace cnnkit::cpu {
namespace {

class Fold final : public Kernel {
 public:
  Fold(const Value& node, const KernelContext& context)
      : copy_(context.routines.map[static_cast<int>(Function::kCopy)]),
        folding_(parameters_of(node).get<Folding>()),
        folds_(node.is(opcode::fold)),
        samples_per_row_(folding_.samples / context.batch_rows) {}

  /// Walks the lines of pixels of whichever side it writes.
  void run(const Call& call) const override {
    const auto& [depth, height, width] = folding_.axes;
    const Range planes = written(depth);
    const Range lines = written(height);
    const int64_t channels = folding_.channels;
    const int64_t block = depth.stride * height.stride * width.stride * channels;
    float* plain = folds_ ? call.inputs[0] : call.outputs[0];
    float* folded = folds_ ? call.outputs[0] : call.inputs[0];
    const Range own = call.team.share(samples_per_row_ * call.rows * planes.size() * lines.size());
    for (int64_t number = own.begin; number < own.end; ++number) {
      const int64_t sample = number / lines.size() / planes.size();
      const int64_t z = planes.begin + number / lines.size() % planes.size();
      const int64_t y = lines.begin + number % lines.size();
      const int64_t plain_line =
          (sample * depth.extent + z - depth.offset) * height.extent + y - height.offset;
      const int64_t folded_line =
          (sample * depth.blocks + z / depth.stride) * height.blocks + y / height.stride;
      const int64_t phase = z % depth.stride * height.stride + y % height.stride;
      const bool is_on_both = is_shared(depth, z) && is_shared(height, y);
      move_line(plain, plain_line * width.extent * channels, folded,
                folded_line * width.blocks * block + phase * width.stride * channels, block,
                is_on_both);
    }
  }

 private:
  /// Places count from the start of the first block.
  Range written(const Folding::Axis& axis) const {
    return folds_ ? Range{0, axis.blocks * axis.stride}
                  : Range{axis.offset, axis.offset + axis.extent};
  }

  static bool is_shared(const Folding::Axis& axis, int64_t place) {
    return place >= axis.offset &&
           place < smaller(axis.offset + axis.extent, axis.blocks * axis.stride);
  }

  /// The pixels of one block lie together on both sides.
  void move_line(float* plain, int64_t plain_at, float* folded, int64_t folded_at, int64_t block,
                 bool is_on_both) const {
    const Folding::Axis& width = folding_.axes[2];
    const int64_t run = width.stride * folding_.channels;
    const int64_t length = width.extent * folding_.channels;
    int64_t start = -width.offset * folding_.channels;
    for (int64_t x = 0; x < width.blocks && (folds_ || is_on_both);
         ++x, start += run, folded_at += block) {
      const int64_t first = larger(start, 0);
      const int64_t count = is_on_both ? smaller(start + run, length) - first : 0;
      if (folds_ && count < run) std::fill_n(folded + folded_at, run, 0.0F);
      if (count <= 0) continue;
      float* in_plain = plain + plain_at + first;
      float* in_folded = folded + folded_at + first - start;
      copy_(folds_ ? in_folded : in_plain, folds_ ? in_plain : in_folded, nullptr, nullptr, count);
    }
    start = std::clamp<int64_t>(start, 0, length);
    if (!folds_) std::fill_n(plain + plain_at + start, length - start, 0.0F);
  }

  Routines::Map copy_;
  Folding folding_;
  bool folds_;
  int64_t samples_per_row_;
};

}  // namespace

std::unique_ptr<Kernel> make_fold(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (!node.is(opcode::fold) && !node.is(opcode::unfold)) return nullptr;
  return std::make_unique<Fold>(node, context);
}

}  // namespace cnnkit::cpu

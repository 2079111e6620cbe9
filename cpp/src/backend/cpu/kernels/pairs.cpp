#include "backend/cpu/kernels/pairs.h"

#include <bit>

#include "backend/cpu/kernels/tiling.h"
#include "base/memory.h"

namespace cnnkit::cpu {
namespace {

class PackPairs final : public Kernel {
 public:
  PackPairs(const Value& node, const Routines& routines)
      : weights_(node, parameters_of(node).get<PairPacking>(), routines) {}

  void run(const Call& call) const override {
    weights_.pack(call.inputs[0], call.team.share(weights_.panels().count()), call.outputs[0]);
  }

 private:
  PairedWeights weights_;
};

}  // namespace

const PairRoutines* pair_routines(const Value& product, const Routines& routines) {
  return product.attributes().flag("bfloat16") ? pair_routines(routines) : nullptr;
}

int64_t pairs_for(int64_t depth, const PairRoutines& pairs) {
  const int64_t needed = ceil_div(depth, 2);
  if (!pairs.has_tiles) return needed;
  return needed >= kTileSide ? round_up(needed, kTileSide)
                             : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(needed)));
}

int64_t run_within(int64_t consecutive) {
  int64_t run = kTileSide;
  while (consecutive % run != 0) --run;
  return run;
}

int64_t tile_slack(int64_t pitch, const PairRoutines& pairs) {
  return pairs.has_tiles ? (kTileSide - 1) * pitch : 0;
}

int64_t stride_of_pairs(int64_t pairs) {
  return pairs < kLineFloats ? pairs : spread_stride(pairs);
}

int64_t pair_panel_width(int64_t columns, const Routines& routines) {
  if (!pair_routines(routines)->has_tiles) return panel_width(columns, routines);
  return columns > kTileSide ? 2 * kTileSide : kTileSide;
}

void round_matrix(const float* source, const Matrix& matrix, const PairedMatrix& target,
                  const PairRoutines& pairs) {
  if (matrix.depth_stride == 1) {
    return pairs.round_along({.source = source,
                              .limit = matrix.columns * matrix.column_stride,
                              .lines = {matrix.column_stride},
                              .count = matrix.columns,
                              .length = matrix.depth,
                              .target = target.start,
                              .width = target.pairs,
                              .line_stride = target.column_stride,
                              .pair_stride = target.pair_stride});
  }
  const Places even_lines{2 * matrix.depth_stride};
  pairs.round_across({.source = source,
                      .limit = matrix.depth * matrix.depth_stride,
                      .lines = even_lines,
                      .count = target.pairs,
                      .length = matrix.columns,
                      .target = target.start,
                      .width = matrix.columns,
                      .line_stride = target.pair_stride,
                      .pair_stride = target.column_stride},
                     even_lines, matrix.depth_stride);
}

void multiply_pairs(const Product& product, const Lines& lines, const TileAccess& access,
                    const PairRoutines& pairs) {
  if (pairs.multiply_lines != nullptr && suits_lines(product, lines))
    return pairs.multiply_lines(product, lines);
  pairs.multiply(product, access);
}

Rectangle share_of_filter(int64_t channels, int64_t panels, const Team& team) {
  const Rectangle own = rectangle_of(round_up(channels, kTileSide), panels, team);
  const auto channel = [channels](int64_t row) {
    return smaller(round_up(row, kTileSide), channels);
  };
  return {{channel(own.rows.begin), channel(own.rows.end)}, own.panels};
}

Panels PairPacking::panels(const Routines& routines) const {
  return {std::ssize(starts) * pairs_for(matrix.depth, *pair_routines(routines)), matrix.columns,
          routines, width > 0 ? width : pair_panel_width(matrix.columns, routines)};
}

PairedWeights::PairedWeights(const Value& weights, PairPacking packing, const Routines& routines)
    : pairs_(*pair_routines(routines)),
      packing_(std::move(packing)),
      panels_(packing_.panels(routines)),
      is_prepared_(weights.is(opcode::pack)) {}

const float* PairedWeights::of(const Call& call, Range panels) const {
  if (is_prepared_) return call.inputs[1];
  if (call.is_first) pack(call.inputs[1], panels, call.state);
  return call.state;
}

void PairedWeights::pack(const float* weights, Range panels, float* packed) const {
  const int64_t pairs = pairs_for(packing_.matrix.depth, pairs_);
  Matrix part = packing_.matrix;
  for (int64_t group = 0; group < packing_.groups; ++group, packed += panels_.size()) {
    int64_t depth = 0;
    for (const int64_t start : packing_.starts) {
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const int64_t column = panel * panels_.width;
        part.columns = smaller(panels_.width, panels_.columns - column);
        round_matrix(
            weights + start + group * packing_.group_stride + column * part.column_stride, part,
            {packed + (panel * panels_.depth + depth) * panels_.width, pairs, panels_.width, 1},
            pairs_);
      }
      depth += pairs;
    }
  }
}

std::unique_ptr<Kernel> make_rounded(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  if (node.is(opcode::pack) && parameters_of(node).find<PairPacking>() != nullptr)
    return std::make_unique<PackPairs>(node, context.routines);
  if (pair_routines(node, context.routines) == nullptr) return nullptr;
  if (has_trait(node, Trait::kDense)) return make_rounded_dense(step, context);
  if (node.is(opcode::conv_kernel_gradient)) return make_rounded_filter_gradient(step, context);
  if (node.is(opcode::direct_conv) || node.is(opcode::direct_input_gradient))
    return make_rounded_conv(step, context);
  return nullptr;
}

}  // namespace cnnkit::cpu

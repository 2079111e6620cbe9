// A dense layer or either of its gradients in bfloat16, which rounds its operands block by block.
#include "backend/cpu/kernels/pairs.h"
#include "backend/cpu/kernels/tiling.h"
#include "backend/cpu/machine.h"
#include "base/memory.h"
#include "ops/matmul.h"
#include "ops/rules.h"

namespace cnnkit::cpu {
namespace {

/// Both as right-hand matrices, so the columns of `a` are the product's rows.
struct Factors {
  Matrix a;
  Matrix b;
};

Factors factors_of(const Value& node, int64_t vectors) {
  const int64_t inputs = node.input(0).shape().back();
  const int64_t columns = node.shape().back();
  if (node.is(opcode::dense_kernel_gradient))
    return {matrix_of({vectors, inputs}, false), matrix_of({vectors, columns}, false)};
  const Matrix b = node.is(opcode::dense_input_gradient) ? Matrix{inputs, columns, 1, inputs}
                                                         : Matrix{inputs, columns, columns, 1};
  return {{inputs, vectors, 1, inputs}, b};
}

int64_t vectors_per_row(const Value& node, const KernelContext& context) {
  return size_of(node.input(0)) / node.input(0).shape().back() / context.batch_rows;
}

bool is_worth_rounding(int64_t rows, const Matrix& b, const PairRoutines& pairs) {
  // Each rounded element must be used often enough.
  const int64_t uses = pairs.has_tiles ? 16 : 32;
  return rows >= uses && b.columns >= uses && b.depth >= 24;
}

class RoundedDense final : public Kernel {
 public:
  RoundedDense(const Value& node, const KernelContext& context)
      : pairs_(*pair_routines(context.routines)),
        sums_rows_(node.is(opcode::dense_kernel_gradient)),
        has_bias_(node.inputs().size() > 2),
        activation_(activation_of(node)),
        vectors_per_row_(vectors_per_row(node, context)),
        factors_(factors_of(node, vectors_per_row_ * context.most_rows)),
        panel_(pair_panel_width(factors_.b.columns, context.routines)) {
    const auto& [a, b] = factors_;
    const int64_t block_pairs = pairs_for(smaller(a.depth, kRoundedDepth), pairs_);
    const bool is_called_often = context.is_depth_first && !sums_rows_;
    if (node.input(1).is(opcode::pack) || is_called_often) {
      weights_.emplace(node.input(1), PairPacking{b}, context.routines);
      state_floats = weights_->state_floats();
    }
    // B is fetched, and maybe rounded, again for each block of rows.
    const bool is_cheap_to_fetch = weights_ && b.depth * b.columns < cache_floats();
    const int64_t most_rows = is_cheap_to_fetch ? 192 : cache_floats() / 4 / block_pairs;
    block_rows_ = round_up(ceil_div(a.columns, ceil_div(a.columns, most_rows)), 2 * kTileSide);

    // Only tiles need the depth of A to be consecutive.
    const bool is_by_rows = a.depth_stride == 1 || pairs_.has_tiles;
    row_stride_ = is_by_rows ? stride_of_pairs(block_pairs) : 1;
    pair_stride_ = is_by_rows ? 1 : spread_stride(block_rows_);
    a_floats_ =
        round_up(is_by_rows ? block_rows_ * row_stride_ : block_pairs * pair_stride_, kLineFloats);
    scratch_floats = a_floats_ + (weights_ ? 0 : block_pairs * panel_);
    details = "in bfloat16";
    if (node.is(opcode::partial_dense)) {
      sum_copies = context.threads;
      details += ", in partial sums";
    }
  }

  void run(const Call& call) const override {
    const int64_t vectors = vectors_per_row_ * call.rows;
    const int64_t rows = sums_rows_ ? factors_.a.columns : vectors;
    const int64_t panels = ceil_div(factors_.b.columns, panel_);
    Range depths{0, sums_rows_ ? vectors : factors_.a.depth};
    if (sum_copies > 1) depths = call.team.share(depths.end, kDepthGrain);
    const Rectangle own = rectangle_of(rows, panels, sum_copies > 1 ? Team{} : call.team);
    // Even with no share now, since a loop's later blocks may be divided otherwise.
    const float* packed = weights_ ? weights_->of(call, {0, panels}) : nullptr;
    if (own.panels.size() == 0) return;

    for (int64_t row = own.rows.begin; row < own.rows.end; row += block_rows_) {
      for (int64_t depth = depths.begin; depth < depths.end; depth += kRoundedDepth) {
        const Range block{depth, smaller(depth + kRoundedDepth, depths.end)};
        const Product product{
            .rows = smaller(block_rows_, own.rows.end - row),
            .columns = factors_.b.columns,
            .depth = pairs_for(block.size(), pairs_),
            .a = call.scratch,
            .a_rows = {row_stride_},
            .a_depths = {pair_stride_},
            .b_stride = panel_,
            .panel = panel_,
            .c = call.outputs[0] + row * factors_.b.columns,
            .c_rows = {factors_.b.columns},
            .accumulate = depth > depths.begin || (sums_rows_ && !call.is_first),
            .bias = has_bias_ && depth == 0 ? call.inputs[2] : nullptr,
            .activation = block.end == depths.end ? activation_ : Activation::kNone,
            .lookahead = call.lookahead};
        round_block(call.inputs[0], factors_.a, block, {row, row + product.rows},
                    {call.scratch, product.depth, pair_stride_, row_stride_});
        multiply_block(product, block, own.panels, packed, call);
      }
    }
  }

 private:
  void round_block(const float* source, const Matrix& matrix, Range depths, Range columns,
                   const PairedMatrix& target) const {
    round_matrix(source + depths.begin * matrix.depth_stride + columns.begin * matrix.column_stride,
                 {depths.size(), columns.size(), matrix.depth_stride, matrix.column_stride}, target,
                 pairs_);
  }

  void multiply_block(Product product, Range depths, Range panels, const float* packed,
                      const Call& call) const {
    float* panel_of_b = call.scratch + a_floats_;
    const TileAccess access{run_within(product.depth), row_stride_, panel_of_b};
    if (weights_) {
      product.b = packed + depths.begin / 2 * panel_;
      product.b_panel_stride = weights_->panels().depth * panel_;
      product.fetches_b =
          weights_->is_prepared() && weights_->panels().size() > cache_floats() / 16;
      return pairs_.multiply(part_of(product, {{0, product.rows}, panels}), access);
    }
    product.b = panel_of_b;
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Product part = part_of(product, {{0, product.rows}, {panel, panel + 1}});
      round_block(call.inputs[1], factors_.b, depths,
                  {panel * panel_, panel * panel_ + part.columns},
                  {panel_of_b, product.depth, panel_, 1});
      pairs_.multiply(part, access);
    }
  }

  const PairRoutines& pairs_;
  bool sums_rows_;
  bool has_bias_;
  Activation activation_;
  int64_t vectors_per_row_;
  Factors factors_;
  int64_t panel_;
  std::optional<PairedWeights> weights_;
  /// Of the rounded block of A.
  int64_t block_rows_;
  int64_t row_stride_;
  int64_t pair_stride_;
  int64_t a_floats_;
};

}  // namespace

bool is_worth_preparing_in_pairs(const Matrix& b) {
  return b.columns >= kTileSide && b.depth >= kTileSide;
}

std::unique_ptr<Kernel> make_rounded_dense(const Step& step, const KernelContext& context) {
  const Value& node = step.nodes[0];
  const Value& weights = node.input(1);
  const auto [a, b] = factors_of(node, vectors_per_row(node, context) * context.most_rows);
  const bool rounds = weights.is(opcode::pack)
                          ? parameters_of(weights).find<PairPacking>() != nullptr
                          : is_worth_rounding(a.columns, b, *pair_routines(context.routines));
  return rounds ? std::make_unique<RoundedDense>(node, context) : nullptr;
}

}  // namespace cnnkit::cpu

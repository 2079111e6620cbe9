#include "backend/cpu/kernels/pointwise.h"

#include "backend/cpu/kernels/tiling.h"
#include "base/memory.h"

namespace cnnkit::cpu {

PointwiseProduct::PointwiseProduct(const Pointwise& pointwise, int64_t depth, int64_t columns,
                                   const Routines& routines)
    : routines_(routines),
      pairs_(pointwise.rounds ? pair_routines(routines) : nullptr),
      pointwise_(pointwise),
      panels_(depth, columns, routines, rounds() ? pair_panel_width(columns, routines) : 0),
      panel_floats_((rounds() ? pairs_for(depth, *pairs_) : depth) * panels_.width) {}

bool PointwiseProduct::can_cut_at(int64_t depth) const {
  return !rounds() || depth % (pairs_->has_tiles ? kDepthGrain : 2) == 0;
}

int64_t PointwiseProduct::scratch_floats(int64_t most_pixels) const {
  if (!rounds()) return 0;
  const int64_t stride = stride_of_pairs(pairs_for(smaller(panels_.depth, kRoundedDepth), *pairs_));
  return round_up(most_pixels * stride + tile_slack(stride, *pairs_), kLineFloats);
}

Product PointwiseProduct::product(const Call& call, Range pixels) const {
  const int64_t start = pixels.begin * panels_.columns;
  Product product = panels_.product(pixels.size(), nullptr, {panels_.depth}, {1},
                                    address_of(call, pointwise_.weights), call.outputs[0] + start,
                                    {panels_.columns});
  // One step along the depth is half a row of pairs.
  if (rounds()) product.b_stride /= 2;
  product.b_panel_stride = panel_floats_;
  product.bias = address_of(call, pointwise_.bias);
  product.addend = address_of(call, pointwise_.addend, start);
  product.activation = pointwise_.activation;
  product.lookahead = call.lookahead;
  product.fetches_b = true;
  return product;
}

void PointwiseProduct::multiply(const Product& product, float* scratch) const {
  if (!rounds()) return routines_.multiply(product);
  for (int64_t first = 0; first < product.depth; first += kRoundedDepth) {
    const Range depths{first, smaller(first + kRoundedDepth, product.depth)};
    Product block = depths_of(product, depths);
    if (depths.end < product.depth) block.next_b = product.b + depths.end * product.b_stride;
    block.depth = pairs_for(depths.size(), *pairs_);
    const int64_t stride = stride_of_pairs(block.depth);
    round_matrix(block.a, {depths.size(), block.rows, 1, product.a_rows.stride},
                 {scratch, block.depth, 1, stride}, *pairs_);
    block.a = scratch;
    block.a_rows = {stride};
    block.b_stride = block.panel;
    pairs_->multiply(block,
                     {run_within(block.depth), stride, scratch + scratch_floats(block.rows)});
  }
}

}  // namespace cnnkit::cpu

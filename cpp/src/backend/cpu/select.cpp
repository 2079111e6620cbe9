#include "backend/cpu/select.h"

#include <algorithm>
#include <set>

#include "backend/cpu/conv_cost.h"
#include "backend/cpu/fewer_pixels.h"
#include "backend/cpu/fold_strides.h"
#include "backend/cpu/fused_normalization.h"
#include "backend/cpu/fusion.h"
#include "backend/cpu/gathering_form.h"
#include "backend/cpu/kernels/clipped_conv.h"
#include "backend/cpu/kernels/pairs.h"
#include "backend/cpu/kernels/small_tiles.h"
#include "backend/cpu/kernels/winograd_filter.h"
#include "backend/cpu/loops.h"
#include "backend/cpu/narrow_storage.h"
#include "backend/cpu/own_ops.h"
#include "backend/cpu/policy.h"
#include "backend/cpu/sparse_gradients.h"
#include "backend/cpu/strided_products.h"
#include "base/memory.h"
#include "base/settings.h"
#include "graph/rewrite.h"
#include "ops/effects.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/rules.h"
#include "plan/loops.h"
#include "plan/passes.h"

namespace cnnkit::cpu {
namespace {

Value make(const Op& op, Values inputs, const Attributes& attributes, const Shape& shape,
           Parameters parameters = {}) {
  return make_op(op, std::move(inputs), with(attributes, {{"shape", shape}}),
                 std::move(parameters));
}

/// The same op and operands under another name, reading `weights` as its second input.
Value with_weights(const Op& op, const Value& value, const Value& weights,
                   const Attributes& attributes, Parameters parameters = {}) {
  Values inputs = value.inputs();
  inputs[1] = weights;
  return make(op, std::move(inputs), attributes, value.shape(), std::move(parameters));
}

bool is_transposed(const Value& value) {
  return !value.is(opcode::conv) && is_forward_product(value);
}

class Selector {
 public:
  Selector(const LoweredGraph& graph, const Routines& routines, int threads)
      : varying_(varying_values(graph)), routines_(routines), threads_(threads) {
    for (const Value& value : topological_order(graph.roots())) {
      if (value.is(opcode::conv_input_gradient) && !is_forward_product(value))
        input_gradients_.insert(value.attributes());
      if (value.is(opcode::conv_kernel_gradient)) kernel_gradients_.insert(value.attributes());
    }
  }

  /// The choices that put other ops in a value's place.
  Value restructure(const Value& value) const {
    if (divides_depth(value, threads_for(value)) && !has_work_for_all(value))
      return make(opcode::partial_dense, value.inputs(), value.attributes(), value.shape());
    if (!has_trait(value, Trait::kConvolution)) return value;
    const Convolution conv = convolution_of(value);
    if (is_enabled(Optimization::kAlgebra) && is_enabled(Optimization::kCostModel)) {
      if (!is_transposed(value) && is_cheaper_mirrored(conv, work_of(value), routines_))
        return mirrored(value);
      if (is_cheaper_clipped(conv, work_of(value), routines_)) return clipped(value, conv);
    }
    const bool folds = can_fold_strides(conv);
    // Winograd's guard watches over "conv" alone, so a transposed convolution must become one.
    const bool gathers = is_transposed(value);
    Convolution plain = folds ? with_strides_folded(conv) : conv;
    if (gathers ? conv.groups > 1 || !can_gather(plain) : !folds) return value;
    ConvolutionWork work = work_of(value);
    const double as_it_is = direct_cycles(conv, work, routines_);
    const double folding = folds ? folding_cycles(conv, work) : 0;
    // A folded convolution is in float32. Any other is rewritten only for Winograd, since the
    // direct kernel would be no faster in the other form.
    if (folds) work.pairs = nullptr;
    work.is_folded |= folds;
    if (gathers) {
      plain = gathering_form(plain);
      std::swap(work.forward, work.input_gradient);
    }
    const ConvolutionMethod method = cheapest_method(plain, work, routines_);
    const bool pays = method.cycles + folding < as_it_is || !is_enabled(Optimization::kCostModel);
    if ((!method.tiling && !method.gathers_small_tiles) || !pays) return value;
    return folds ? fold_strides(value) : gathering_form(value);
  }

  Value select(const Value& value) const {
    if (has_trait(value, Trait::kDense) && !value.is(opcode::dense_kernel_gradient))
      return dense(value);
    if (has_trait(value, Trait::kConvolution) && !is_clipped(value)) return convolution(value);
    if (value.is(opcode::measure)) {
      // A row for each thread, and no cache line that two of them write.
      const int64_t stride = round_up(value.shape()[1], kLineBytes / sizeof(double));
      return make(op_of(value), value.inputs(), value.attributes(), {threads_, stride});
    }
    if (!value.is(opcode::moments)) return value;
    const Value sums =
        make(opcode::moment_sums, value.inputs(), value.attributes(), {2, value.shape()[1]});
    const int64_t count = size_of(value.input(0)) / value.shape()[1];
    return make(opcode::moments_from_sums, {sums}, {{"count", count}}, value.shape());
  }

  /// Returns `value`, which takes the place of `old`.
  Value like(const Value& old, Value value) {
    if (changes(old)) varying_.insert(value);
    return value;
  }

 private:
  /// In a loop's body, each thread works by itself.
  int threads_for(const Value& value) const { return is_in_loop(value) ? 1 : threads_; }
  bool changes(const Value& weights) const { return varying_.contains(weights); }

  /// With fixed weights, a dense layer's rows, or the pixels and filters of a 1x1 convolution, may
  /// be work for all threads.
  bool has_work_for_all(const Value& dense) const {
    constexpr int64_t kRowsOfTile = 12;
    if (changes(dense.input(1))) return false;
    if (dense.rank() == 2) return meets_many_vectors(dense, threads_);
    const int64_t columns = dense.shape().back();
    const int64_t tiles =
        size_of(dense) / columns / kRowsOfTile * ceil_div(columns, panel_width(columns, routines_));
    return tiles >= int64_t{4} * threads_;
  }

  /// Weights that change are left to the kernel.
  template <class AnyPacking>
  Value packed(const Value& weights, const AnyPacking& packing) const {
    return changes(weights) ? weights
                            : make(opcode::pack, {weights}, {}, {packing.size(routines_)},
                                   Parameters::of(packing));
  }

  Value dense(const Value& value) const {
    const Value& weights = value.input(1);
    if (!has_rows(value) || changes(weights)) return value;
    const Packing packing{.matrix =
                              matrix_of(weights.shape(), value.is(opcode::dense_input_gradient))};
    const Op& op = value.is(opcode::partial_dense) ? opcode::partial_dense : opcode::packed_dense;
    if (pair_routines(value, routines_) != nullptr && is_worth_preparing_in_pairs(packing.matrix))
      return with_weights(op, value, packed(weights, PairPacking{packing.matrix}),
                          value.attributes());
    Attributes unrounded = value.attributes();
    unrounded.erase("bfloat16");
    return with_weights(op, value, packed(weights, packing), unrounded);
  }

  ConvolutionWork work_of(const Value& value) const {
    const bool forward = value.is(opcode::conv);
    const bool kernel_gradient =
        !is_forward_product(value) && kernel_gradients_.contains(value.attributes());
    return {.forward = forward,
            .input_gradient = value.is(opcode::conv_input_gradient) ||
                              (!forward && input_gradients_.contains(value.attributes())),
            .kernel_gradient = kernel_gradient,
            .weights_change = kernel_gradient || changes(value.input(1)),
            .threads = threads_for(value),
            .pairs = pair_routines(value, routines_),
            .is_folded = origin_of(value).unfolded.has_value()};
  }

  Value clipped(const Value& value, const Convolution& conv) const {
    if (value.is(opcode::conv_kernel_gradient))
      return make(opcode::clipped_kernel_gradient, value.inputs(), value.attributes(),
                  value.shape());
    const bool forward = value.is(opcode::conv);
    return with_weights(forward ? opcode::clipped_conv : opcode::clipped_input_gradient, value,
                        packed(value.input(1), packing_by_tap(conv, forward)),
                        with(value.attributes(), {{"kernel", value.input(1).shape()}}));
  }

  Value in_small_tiles(const Value& value, const Convolution& conv, Attributes attributes,
                       bool rounds) const {
    const bool forward = value.is(opcode::conv);
    Value weights = small_tile_weights(value.input(1), conv, forward);
    if (!changes(value.input(1)))
      weights = rounds ? packed(weights, small_tile_pair_packing(conv, forward, routines_))
                       : packed(weights, small_tile_packing(conv, forward, routines_));
    if (!rounds) attributes.erase("bfloat16");
    return with_weights(forward ? opcode::small_tile_conv : opcode::small_tile_input_gradient,
                        value, weights, attributes);
  }

  Value convolution(const Value& value) const {
    const Convolution conv = convolution_of(value);
    if (conv.is_depthwise())
      return value.is(opcode::conv_input_gradient) && can_gather(conv) ? gathering_form(value)
                                                                       : value;
    ConvolutionWork work = work_of(value);
    const bool sums_kernel = value.is(opcode::conv_kernel_gradient);
    Value weights = value.input(1);
    Attributes attributes = value.attributes();
    if (work.forward)
      attributes =
          with(attributes, {{"image", value.input(0).shape()}, {"kernel", weights.shape()}});
    const auto [tiling, cycles, gathers_small_tiles, sums_small_tiles] =
        cheapest_method(conv, work, routines_);
    if (sums_small_tiles && sums_kernel)
      return make(opcode::small_tile_kernel_gradient, value.inputs(), attributes, value.shape());
    if (gathers_small_tiles && !sums_kernel)
      return in_small_tiles(value, conv, attributes, work.pairs != nullptr);
    if (gathers_small_tiles) work.input_gradient = false;
    if (!tiling || is_transposed(value)) {
      // From here on, a direct convolution that may round does.
      const bool rounds = is_cheaper_rounded(conv, work, routines_);
      if (!rounds) attributes.erase("bfloat16");
      if (sums_kernel) return make_op(op_of(value), value.inputs(), attributes);
      weights = rounds ? packed(weights, pair_packing(conv, work.forward))
                       : packed(weights, work.forward ? forward_packing(conv)
                                                      : backward_packing(conv, routines_));
      return with_weights(work.forward ? opcode::direct_conv : opcode::direct_input_gradient, value,
                          weights, attributes);
    }

    const auto parameters = Parameters::of(WinogradParameters{tiling->choice(), origin_of(value)});
    if (sums_kernel)
      return make(opcode::winograd_kernel_gradient, value.inputs(), attributes, value.shape(),
                  parameters);
    if (!changes(weights)) {
      weights =
          make(opcode::winograd_filter, {weights}, {},
               {tiling->slices, FilterTransform(*tiling, work.forward, routines_).slice_floats()},
               Parameters::of(FilterParameters{tiling->choice(), work.forward}));
    }
    if (!work.forward)
      return with_weights(opcode::winograd_input_gradient, value, weights, attributes, parameters);
    Values inputs = value.inputs();
    inputs.insert(inputs.begin() + 1, weights);
    return make(opcode::winograd_conv, std::move(inputs), attributes, value.shape(), parameters);
  }

  std::unordered_set<Value> varying_;
  const Routines& routines_;
  int threads_;
  std::set<Attributes> input_gradients_;
  std::set<Attributes> kernel_gradients_;
};

}  // namespace

void select_kernels(LoweredGraph& graph, const Routines& routines, int threads) {
  const auto apply = [&](Value (Selector::*rule)(const Value&) const) {
    Selector selector(graph, routines, threads);
    graph.apply([&](const Values& roots) {
      return map_graph(roots, [&](const Value& old, Values inputs) {
        return selector.like(old, (selector.*rule)(with_inputs(old, std::move(inputs))));
      });
    });
  };
  if (!is_enabled(Optimization::kFusedKernels)) expand_fused_ops(graph);
  if (!is_enabled(Optimization::kLoops)) graph.apply(unroll_loops);
  if (is_enabled(Optimization::kAlgebra)) compute_fewer_pixels(graph);
  if (routines.stores_narrow && is_enabled(Optimization::kNarrowStorage))
    graph.apply(mark_rounded_moments);
  apply(&Selector::restructure);
  graph.apply(merge_duplicates);
  if (is_enabled(Optimization::kFusedKernels))
    graph.apply([&](const Values& roots) { return fuse_normalization(roots, routines.lanes); });
  if (is_enabled(Optimization::kAlgebra)) {
    graph.apply([](const Values& roots) { return rewrite(roots, absorb_transposes); });
    graph.apply(keep_gradients_sparse);
  }
  apply(&Selector::select);
  // Weights that several ops read are packed once, as PreparedValues requires.
  graph.apply(merge_duplicates);
  if (is_enabled(Optimization::kEpilogue)) graph.apply(fuse_into_products);
  if (is_enabled(Optimization::kBands))
    graph.apply([threads](const Values& roots) { return fuse_depthwise_blocks(roots, threads); });
  graph.apply(narrow_normalized_images);
  graph.apply([threads](const Values& roots) { return close_loops(roots, threads); });
}

}  // namespace cnnkit::cpu

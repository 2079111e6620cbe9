#include "backend/cpu/select.h"

#include <algorithm>
#include <set>

#include "backend/cpu/kernels/matrix.h"
#include "backend/cpu/kernels/tiling.h"
#include "backend/cpu/machine.h"
#include "base/settings.h"
#include "cnnkit/config.h"
#include "ops/rules.h"
#include "plan/passes.h"
#include "plan/rewrite.h"

namespace cnnkit::cpu {
namespace {

constexpr Op of_weights(std::string_view name) { return {.name = name, .shape = given_shape}; }

constexpr Op of_rows(std::string_view name) {
  return {.name = name, .shape = given_shape, .batching = rows_of_first};
}

constexpr Op of_sums(std::string_view name) {
  return {.name = name, .shape = given_shape, .batching = summed_over_all};
}

constexpr Op kPack = of_weights("pack");
constexpr Op kPackedDense = of_rows("packed_dense");
constexpr Op kDirectConv = of_rows("direct_conv");
constexpr Op kDirectInputGradient = of_rows("direct_input_gradient");
constexpr Op kWinogradFilter = of_weights("winograd_filter");
constexpr Op kWinogradFilterGradient = of_weights("winograd_filter_gradient");
constexpr Op kWinogradConv = of_rows("winograd_conv");
constexpr Op kWinogradInputGradient = of_rows("winograd_input_gradient");
constexpr Op kWinogradKernelGradient = of_sums("winograd_kernel_gradient");
constexpr Op kMomentSums = of_sums("moment_sums");
constexpr Op kMomentsFromSums = of_weights("moments_from_sums");

Value make(const Op& op, Values inputs, const Attributes& attributes, const Shape& shape) {
  return make_op(op, std::move(inputs), with(attributes, {{"shape", shape}}));
}

/// The same op and operands under another name, reading `weights` as its second input.
Value with_weights(const Op& op, const Value& value, const Value& weights,
                   const Attributes& attributes) {
  Values inputs = value.inputs();
  inputs[1] = weights;
  return make(op, std::move(inputs), attributes, value.shape());
}

bool is_dense(const Value& value) { return value.op().find("dense") != std::string_view::npos; }

bool is_convolution(const Value& value) {
  return value.op() == "conv" ||
         (value.attributes().contains("image") && value.inputs().size() > 1);
}

int64_t dense_weights(const Value& value) {
  if (value.op() == "dense_kernel_gradient") return size_of(value);
  return value.input(0).shape().back() * value.shape().back();
}

/// How many vectors (pixels, for a 1x1 convolution) one row of the batch puts through a product.
int64_t dense_vectors_per_row(const Value& value) {
  const Value& x = value.input(0);
  return size_of(x) / x.shape().back() / value.node()->batch.rows;
}

/// Depth first, each thread streams all the weights for every few rows, and owns a copy of their
/// gradient. That pays only if they are few, or fit in its cache and meet many vectors.
bool dense_suits_depth_first(const Value& value, int threads) {
  const int64_t weights = dense_weights(value);
  if (weights <= cache_floats() / 16) return true;
  const int64_t vectors = dense_vectors_per_row(value) * value.node()->batch.rows;
  return weights <= cache_floats() / 2 && vectors >= int64_t{32} * threads;
}

Value fuse_epilogue(const Value& value, const Uses& uses) {
  const bool adds_bias = value.op() == "add" && is_per_channel(value.input(1), value.input(0));
  if (!adds_bias && value.op() != "relu") return value;
  const Value& product = value.input(0);
  if ((product.op() != "conv" && product.op() != "dense") || !uses.is_read_once(product) ||
      product.attributes().flag("relu") || (adds_bias && product.inputs().size() > 2)) {
    return value;
  }
  Values inputs = product.inputs();
  if (adds_bias) inputs.push_back(value.input(1));
  return make_op(product.op(), std::move(inputs),
                 with(product.attributes(), {{"relu", adds_bias ? 0 : 1}}));
}

class Selector {
 public:
  Selector(const LoweredGraph& graph, const Routines& routines, int threads)
      : graph_(graph), routines_(routines), threads_(threads) {
    for (const Value& value : topological_order(graph.roots())) {
      if (value.op() == "conv_input_gradient") input_gradients_.insert(value.attributes());
      if (value.op() == "conv_kernel_gradient") kernel_gradients_.insert(value.attributes());
    }
  }

  Value operator()(const Value& value, const Uses& /*uses*/) const {
    if (value.op() == "dense" || value.op() == "dense_input_gradient") return dense(value);
    if (is_convolution(value)) return convolution(value);
    if (value.op() != "moments") return value;
    // Two float64 sums for each channel.
    const Value sums = make(kMomentSums, value.inputs(), {}, {4, value.shape()[1]});
    const int64_t count = size_of(value.input(0)) / value.shape()[1];
    return make(kMomentsFromSums, {sums}, {{"count", count}}, value.shape());
  }

 private:
  bool changes(const Value& weights) const {
    const Values sources = topological_order({weights});
    return std::any_of(sources.begin(), sources.end(), [this](const Value& source) {
      const std::vector<Variable>& changing = graph_.changing;
      return has_rows(source) ||
             (source.variable() != nullptr &&
              std::find(changing.begin(), changing.end(), *source.variable()) != changing.end());
    });
  }

  Value pack(const Value& weights, const Packing& packing) const {
    return make(kPack, {weights}, packing.attributes(), {packing.size(routines_)});
  }

  /// Weights that change are read in place, or packed by the kernel as it goes. Only a transposed
  /// matrix that serves many small groups of rows is worth a pass of its own.
  Value dense(const Value& value) const {
    const Value& weights = value.input(1);
    const bool transposed = value.op() != "dense";
    const bool reused = has_rows(value) && dense_suits_depth_first(value, threads_) && transposed;
    if (!has_rows(value) || (!reused && changes(weights))) return value;
    const Packing packing{.matrix = matrix_of(weights.shape(), transposed)};
    return with_weights(kPackedDense, value, pack(weights, packing), value.attributes());
  }

  Value convolution(const Value& value) const {
    const Convolution conv = convolution_of(value);
    if (conv.is_depthwise()) return value;
    const bool forward = value.op() == "conv";
    const bool sums_kernel = value.op() == "conv_kernel_gradient";
    Attributes attributes = value.attributes();
    const ConvolutionWork work{
        .forward = forward,
        .input_gradient = !forward && input_gradients_.contains(attributes),
        .kernel_gradient = !forward && kernel_gradients_.contains(attributes),
        .weights_change =
            sums_kernel || kernel_gradients_.contains(attributes) || changes(value.input(1))};
    if (forward) {
      attributes =
          with(attributes, {{"image", value.input(0).shape()}, {"kernel", value.input(1).shape()}});
    }
    const std::optional<Integers> tile_shapes = is_enabled(Optimization::kWinograd)
                                                    ? choose_tile_shapes(conv, work, routines_)
                                                    : std::nullopt;
    if (!tile_shapes) {
      if (sums_kernel) return value;
      const Value packed =
          pack(value.input(1), forward ? forward_packing(conv) : backward_packing(conv));
      return with_weights(forward ? kDirectConv : kDirectInputGradient, value, packed, attributes);
    }

    attributes["tile_shapes"] = *tile_shapes;
    const Tiling tiling(conv, *tile_shapes);
    if (sums_kernel) {
      const Value sums = make(kWinogradKernelGradient, value.inputs(), attributes,
                              {tiling.points, tiling.gradient_stride()});
      return make(kWinogradFilterGradient, {sums}, attributes, value.shape());
    }
    const Value filter =
        make(kWinogradFilter, {value.input(1)}, with(attributes, {{"transposed", forward ? 0 : 1}}),
             {tiling.points, tiling.filter_stride(!forward, routines_)});
    return with_weights(forward ? kWinogradConv : kWinogradInputGradient, value, filter,
                        attributes);
  }

  const LoweredGraph& graph_;
  const Routines& routines_;
  int threads_;
  std::set<Attributes> input_gradients_;
  std::set<Attributes> kernel_gradients_;
};

/// The weights as this convolution's kernel reads them, and how many products share each one.
struct WeightUse {
  int64_t weights;
  int64_t uses_per_sample;
};

WeightUse weight_use(const Value& value) {
  const Convolution conv = convolution_of(value);
  const int64_t pairs = conv.in_channels * conv.out_channels / conv.groups;
  if (!value.attributes().contains("tile_shapes"))
    return {pairs * conv.window.taps(), conv.window.positions()};
  const Tiling tiling(value);
  return {pairs * tiling.points, tiling.tiles_per_sample};
}

bool share_kernel(const Value& first, const Value& second) {
  if (first.op() == "max_pool" && second.op() == "max_pool_index") {
    return first.inputs() == second.inputs() && first.attributes() == second.attributes();
  }
  return first.op() == "winograd_input_gradient" && second.op() == "winograd_kernel_gradient" &&
         first.input(0) == second.input(1) && has_rows(first) == is_summed(second) &&
         with(first.attributes(), {{"shape", second.shape()}}) == second.attributes();
}

}  // namespace

void select_kernels(LoweredGraph& graph, const Routines& routines, int threads) {
  if (is_enabled(Optimization::kEpilogue)) {
    graph.apply([](const Values& roots) { return rewrite(roots, fuse_epilogue); });
  }
  const Selector selector(graph, routines, threads);
  graph.apply([&selector](const Values& roots) { return rewrite(roots, std::cref(selector)); });
}

SchedulePolicy schedule_policy(int64_t batch_rows, int threads) {
  SchedulePolicy policy{.share_kernel = share_kernel};
  // Splitting inside each op is better than leaving a fifth of the threads' time idle.
  const bool balances = 4 * round_up(batch_rows, threads) <= 5 * batch_rows;
  if (!balances || !is_enabled(Optimization::kDepthFirst)) return policy;
  policy.is_depth_first = [threads](const Value& value) {
    if (is_dense(value)) return dense_suits_depth_first(value, threads);
    if (!is_convolution(value)) return true;
    const WeightUse use = weight_use(value);
    const int64_t uses = use.uses_per_sample * convolution_of(value).samples;
    return use.weights <= cache_floats() / 4 ||
           (use.weights <= 2 * cache_floats() && uses >= int64_t{64} * threads);
  };
  return policy;
}

int64_t preferred_rows(const Value& value) {
  // Enough products for each weight to hide fetching it, which costs more once it leaves the cache.
  const auto uses_for = [](int64_t weights) -> int64_t {
    if (weights > cache_floats() / 4) return 64;
    return weights > cache_floats() / 16 ? 24 : 1;
  };
  if (is_dense(value))
    return ceil_div(uses_for(dense_weights(value)), dense_vectors_per_row(value));
  if (!is_convolution(value)) return 1;
  const WeightUse use = weight_use(value);
  return ceil_div(larger(uses_for(use.weights), 24), use.uses_per_sample);
}

double estimated_cycles(const Value& value) {
  if (value.inputs().empty() && value.op() != "input") return 0;
  double cycles = static_cast<double>(size_of(value)) / 8;
  if (!value.inputs().empty())
    cycles = std::max(cycles, static_cast<double>(size_of(value.input(0))) / 8);
  constexpr double kProductsPerCycle = 24;
  if (is_dense(value) || value.op() == "batch_matmul") {
    const Value& x = value.input(0);
    const auto products =
        static_cast<double>(size_of(x)) * static_cast<double>(larger(16, value.shape().back()));
    cycles += products / kProductsPerCycle + static_cast<double>(size_of(value.input(1))) / 8;
  } else if (is_convolution(value)) {
    const WeightUse use = weight_use(value);
    const auto uses = static_cast<double>(use.uses_per_sample * convolution_of(value).samples);
    cycles += static_cast<double>(use.weights) * (uses + 3) / kProductsPerCycle;
  }
  return cycles;
}

int useful_threads(const LoweredGraph& graph) {
  if (!is_enabled(Optimization::kFewerThreads)) return num_threads();
  // Below this much for each thread, barriers and moving data between caches cost more than they
  // save.
  constexpr double kCyclesPerThread = 40'000;
  double cycles = 0;
  for (const Value& value : topological_order(graph.roots())) cycles += estimated_cycles(value);
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, num_threads()));
}

}  // namespace cnnkit::cpu

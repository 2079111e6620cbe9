#include "backend/cpu/fused_normalization.h"

#include <algorithm>
#include <unordered_map>

#include "backend/cpu/pooled_normalization.h"
#include "graph/rewrite.h"
#include "graph/typing.h"
#include "ops/elementwise.h"
#include "ops/loop.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/window.h"
#include "plan/passes.h"

namespace cnnkit {
namespace {

std::vector<ResultType> gradient_and_sums(const Values& inputs, const Attributes& attributes) {
  const ResultType sum{.shape = {inputs[0].shape().back()}, .batching = Batching::kSummed};
  return {{inputs[0].shape(), attributes.flag("narrows") ? DType::kBfloat16 : DType::kFloat32},
          sum,
          sum};
}

std::vector<ResultType> depthwise_results(const Values& inputs, const Attributes& attributes) {
  std::vector<ResultType> results = gradient_and_sums(inputs, attributes);
  if (!attributes.contains("function")) results.resize(1);
  results.push_back({.shape = attributes.integers("kernel"), .batching = Batching::kSummed});
  return results;
}

}  // namespace

// Their typing casts no operand, so that the kernels can read bfloat16.
constinit const Op opcode::normalize = {.name = "normalize",
                                        .typing = fixed_type<DType::kFloat32>,
                                        .shape = same_shape,
                                        .batching = always_rows};
constinit const Op opcode::deactivate = {.name = "deactivate",
                                         .typing = fixed_type<DType::kFloat32>,
                                         .results = gradient_and_sums,
                                         .batching = always_rows};
constinit const Op opcode::denormalize = {.name = "denormalize",
                                          .typing = fixed_type<DType::kFloat32>,
                                          .shape = same_shape,
                                          .batching = always_rows};
constinit const Op opcode::normalized_depthwise = {.name = "normalized_depthwise",
                                                   .typing = fixed_type<DType::kFloat32>,
                                                   .shape = given_shape,
                                                   .batching = always_rows};
constinit const Op opcode::depthwise_gradients = {.name = "depthwise_gradients",
                                                  .typing = fixed_type<DType::kFloat32>,
                                                  .results = depthwise_results,
                                                  .batching = always_rows};

namespace cpu {
namespace {

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Attributes applying(Function activation) {
  return {{"function", static_cast<int64_t>(activation)}};
}

bool is_like(const Value& image, const Value& x) {
  return has_rows(image) && image.shape() == x.shape() && image.dtype() == DType::kFloat32;
}

/// (x - mean) * factor
bool is_centered(const Value& value) {
  return function_of(value) == Function::kScaleDifference && is_like(value.input(0), value) &&
         is_per_channel(value.input(1), value);
}

/// Finds the three passes among the elementwise ops that "normalize_batch" is lowered to.
class Matcher {
 public:
  explicit Matcher(int64_t lanes) : lanes_(lanes) {}

  Value operator()(const Value& value, const Uses& /*uses*/) const {
    if (is_in_loop(value)) return value;
    if (is_column_sum(value)) return column_sum(value);
    if (value.rank() == 0 || value.shape().back() < lanes_) return value;
    switch (const Function function = function_of(value).value_or(Function::kCopy)) {
      case Function::kRelu:
      case Function::kRelu6:
      case Function::kSilu:
        return activation(value, function);
      case Function::kReluGradient:
        return rectifier_gradient(value, Function::kRelu);
      case Function::kRelu6Gradient:
        return rectifier_gradient(value, Function::kRelu6);
      case Function::kSiluGradient:
        return deactivated(value, normalizer_of(value.input(1)), Function::kSilu, {});
      case Function::kAdd:
        return input_gradient(value);
      default:
        return value;
    }
  }

 private:
  static Value activation(const Value& value, Function function) {
    const Value& sum = value.input(0);
    Values operands = normalizer_of(sum);
    // SiLU's gradient reads the sum, which would then be computed twice.
    for (const int side : {0, 1}) {
      if (!operands.empty() || !sum.is(opcode::add) || function == Function::kSilu) break;
      if (!is_like(sum.input(1 - side), sum.input(side))) break;
      operands = normalizer_of(sum.input(side));
      if (!operands.empty()) operands.push_back(sum.input(1 - side));
    }
    return operands.empty() ? value : make_op(opcode::normalize, operands, applying(function));
  }

  static Value rectifier_gradient(const Value& value, Function function) {
    const Value& output = value.input(1);
    if (!output.is(opcode::normalize) || activation_after_normalizing(output) != function)
      return value;
    Values normalizer = output.inputs();
    const bool has_residual = normalizer.size() > kNormalizerOperands;
    normalizer.resize(kNormalizerOperands);
    return deactivated(value, normalizer, function, has_residual ? Values{output} : Values{});
  }

  static Value deactivated(const Value& value, const Values& normalizer, Function function,
                           const Values& output) {
    if (normalizer.empty() || !is_like(value.input(0), normalizer[0])) return value;
    const Values operands = joined(joined(normalizer, {value.input(0)}), output);
    return result_of(make_op(opcode::deactivate, operands, applying(function)), 0);
  }

  static Value column_sum(const Value& sum) {
    const auto [gradient, x, mean] = gradient_terms_of(sum);
    if (!gradient.is(opcode::result) || !has_rows(gradient)) return sum;
    const Value& pass = gradient.input(0);
    if (!pass.is(opcode::deactivate) || size_of(sum) != gradient.shape().back()) return sum;
    if (x && (x != pass.input(0) || mean != pass.input(1))) return sum;
    return ops::reshape(result_of(pass, x ? 2 : 1), sum.shape());
  }

  static Value input_gradient(const Value& sum) {
    const Value &direct = sum.input(0), &centered = sum.input(1);
    if (function_of(direct) != Function::kMultiplyAdd || !is_centered(centered) ||
        !is_like(direct.input(0), centered))
      return sum;
    const Values factors = {centered.input(1), direct.input(1), direct.input(2), centered.input(2)};
    const auto fits = [&sum](const Value& factor) { return is_per_channel(factor, sum); };
    if (!std::ranges::all_of(factors, fits)) return sum;
    return make_op(opcode::denormalize, joined({direct.input(0), centered.input(0)}, factors));
  }

  int64_t lanes_;
};

bool is_recomputable(const Value& value) {
  return value.is(opcode::normalize) && value.inputs().size() == kNormalizerOperands;
}

bool is_depthwise(const Value& value, const Op& op) {
  return value.is(op) && works_by_rows(value) && !is_in_loop(value) &&
         convolution_of(value).is_depthwise();
}

/// Gives both gradients of a depthwise convolution one op, which takes in the passes around them.
class DepthwiseFusion {
 public:
  explicit DepthwiseFusion(const Values& roots) : roots_(roots) {
    const Values order = topological_order(roots);
    for (const Value& root : roots) readers_[root].emplace_back();
    for (const Value& value : order) {
      for (const Value& operand : value.inputs()) readers_[operand].push_back(value);
    }
    for (const Value& value : order) {
      if (is_depthwise(value, opcode::conv_kernel_gradient)) find_pair(value);
    }
  }

  Values fused() {
    // Each gradient needs an operand of the other, so those are rebuilt first.
    Values first;
    for (const Pair& pair : pairs_)
      first.insert(first.end(), {pair.kernel_gradient.input(0), pair.input_gradient.input(1)});
    Values all = map_graph(joined(first, roots_), [this](const Value& old, Values inputs) {
      return rebuilt_[old] = rebuild(old, std::move(inputs));
    });
    return {all.end() - std::ssize(roots_), all.end()};
  }

 private:
  struct Pair {
    Value input_gradient;
    Value kernel_gradient;
    /// The "deactivate" that alone reads the input's gradient, if there is one.
    Value ending = {};
    bool is_decided = false;
    Value fused = {};
  };

  void find_pair(const Value& kernel_gradient) {
    const Value& y = kernel_gradient.input(0);
    for (const Value& reader : readers_[kernel_gradient.input(1)]) {
      if (!reader || !is_depthwise(reader, opcode::conv_input_gradient) ||
          reader.attributes() != kernel_gradient.attributes() || pair_of_.contains(reader))
        continue;
      Pair pair{reader, kernel_gradient};
      const Values& next = readers_[reader];
      if (is_recomputable(y) && next.size() == 1 && next[0] && next[0].is(opcode::deactivate) &&
          next[0].inputs() == joined(y.inputs(), {reader}) &&
          next[0].attributes() == y.attributes())
        pair.ending = next[0];
      for (const Value& member : {reader, kernel_gradient, pair.ending}) {
        if (member) pair_of_.emplace(member, pairs_.size());
      }
      return pairs_.push_back(pair);
    }
  }

  /// In a second derivative, one gradient may lead to an operand of the other. They then stay
  /// apart.
  void decide(Pair& pair) {
    pair.is_decided = true;
    const Value& upstream = pair.input_gradient.input(0);
    const Value &y = pair.kernel_gradient.input(0), &kernel = pair.input_gradient.input(1);
    if (!rebuilt_.contains(y) || !rebuilt_.contains(kernel)) return;
    const auto operands_for = [this](const Value& old, bool is_taken_in) {
      return is_taken_in ? rebuilt_.at(old).inputs() : Values{rebuilt_.at(old)};
    };
    const bool spreads = upstream.is(opcode::denormalize) && readers_[upstream].size() == 2;
    const Values operands =
        joined(joined(operands_for(y, static_cast<bool>(pair.ending)), {rebuilt_.at(kernel)}),
               operands_for(upstream, spreads));
    pair.fused = make_op(
        opcode::depthwise_gradients, operands,
        with(pair.kernel_gradient.attributes(), pair.ending ? y.attributes() : Attributes{}));
  }

  /// Whether nothing but `conv` needs `y` in memory.
  bool is_only_for(const Value& y, const Value& conv) {
    return std::ranges::all_of(readers_[y], [&](const Value& reader) {
      const auto found = pair_of_.find(reader);
      return reader == conv || (found != pair_of_.end() && pairs_[found->second].ending);
    });
  }

  Value rebuild(const Value& old, Values inputs) {
    if (is_depthwise(old, opcode::conv) && is_recomputable(old.input(0)) &&
        is_only_for(old.input(0), old)) {
      return make_op(opcode::normalized_depthwise, joined(inputs[0].inputs(), {inputs[1]}),
                     with(with(old.attributes(), inputs[0].attributes()),
                          {{"kernel", inputs[1].shape()}, {"shape", old.shape()}}));
    }
    const auto found = pair_of_.find(old);
    if (found == pair_of_.end()) return with_inputs(old, std::move(inputs));
    Pair& pair = pairs_[found->second];
    if (!pair.is_decided) decide(pair);
    if (!pair.fused) return with_inputs(old, std::move(inputs));
    if (old == pair.ending) return pair.fused;
    return old == pair.input_gradient ? result_of(pair.fused, 0) : pair.fused.results().back();
  }

  const Values& roots_;
  /// An empty reader stands for the caller, who reads the roots.
  std::unordered_map<Value, Values> readers_;
  std::vector<Pair> pairs_;
  std::unordered_map<Value, size_t> pair_of_;
  std::unordered_map<Value, Value> rebuilt_;
};

/// `y` once more, after `upstream`, or empty if it is not made from a normalizer in a pass or two.
Value recomputed(const Value& y, const Value& upstream) {
  if (is_recomputable(y)) {
    return make_op(opcode::normalize, joined(y.inputs(), {upstream}),
                   with(y.attributes(), {{"recomputed", 1}}));
  }
  // As in squeeze-and-excite, which scales each channel of each sample.
  if (!y.is(opcode::multiply) || !is_recomputable(y.input(0)) || size_of(y.input(1)) == size_of(y))
    return {};
  return recomputed(y.input(0), upstream) * y.input(1);
}

/// The backward pass makes a layer's input afresh, from the x that its stage reads anyway.
Value recompute_input(const Value& value, const Uses& /*uses*/) {
  if (is_in_loop(value) || !works_by_rows(value)) return value;
  if (value.is(opcode::dense_kernel_gradient) || value.is(opcode::conv_kernel_gradient)) {
    const Value fresh = recomputed(value.input(0), value.input(1));
    return fresh ? with_inputs(value, {fresh, value.input(1)}) : value;
  }
  // The gradient of such scales. It waits for what the kernel's gradient does, so the two share.
  if (function_of(value) != Function::kWeigh || !value.input(0).is(opcode::dense_input_gradient))
    return value;
  const Value fresh = recomputed(value.input(1), value.input(0).input(0));
  return fresh ? with_inputs(value, {value.input(0), fresh}) : value;
}

/// A "denormalize" takes in the gradients of a pool behind the layer, and of a ReLU before it.
Value extend_denormalize(const Value& value, const Uses& uses) {
  if (value.is(opcode::denormalize)) return fuse_unpooling(value);
  if (function_of(value) != Function::kReluGradient) return value;
  const Value& pass = value.input(0);
  if (!(pass.is(opcode::denormalize) || pass.is(opcode::unpooling_denormalize)) ||
      pass.input(1) != value.input(1) || !uses.is_read_once(pass))
    return value;
  return make_op(op_of(pass), pass.inputs(), with(pass.attributes(), {{"rectified", 1}}));
}

}  // namespace

GradientTerms gradient_terms_of(const Value& column_sum) {
  const Value& terms = column_sum.input(0);
  return is_centered(terms) ? GradientTerms{terms.input(2), terms.input(0), terms.input(1)}
                            : GradientTerms{terms};
}

Values normalizer_of(const Value& value) {
  if (!value.is(opcode::add) || !is_centered(value.input(0))) return {};
  const Values operands = joined(value.input(0).inputs(), {value.input(1)});
  const bool fits = is_per_channel(operands[2], value) && is_per_channel(operands[3], value);
  return fits ? operands : Values{};
}

Function activation_after_normalizing(const Value& value) {
  return static_cast<Function>(
      value.attributes().integer("function", static_cast<int64_t>(Function::kCopy)));
}

DepthwiseUpstream upstream_of(const Value& gradients) {
  const bool deactivates = activation_after_normalizing(gradients) != Function::kCopy;
  const size_t first = (deactivates ? kNormalizerOperands : 1) + 1;
  return {first, gradients.inputs().size() > first + 1};
}

Values fuse_normalization(const Values& roots, int64_t lanes) {
  const Values matched = rewrite(pool_before_normalizing(roots), Matcher(lanes));
  const Values fused = rewrite(DepthwiseFusion(matched).fused(), extend_denormalize);
  return merge_duplicates(rewrite(fused, recompute_input));
}

}  // namespace cpu
}  // namespace cnnkit

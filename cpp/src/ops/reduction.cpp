// Sums, extremes and class indices. All lower to "reduce", which takes one run of axes.
#include "ops/reduction.h"

#include <algorithm>
#include <numeric>

#include "graph/typing.h"
#include "ops/logits.h"
#include "ops/rules.h"

namespace cnnkit {
namespace {

using namespace ops;

std::vector<bool> reduced_axes(const Value& x, const Attributes& attributes) {
  std::vector<bool> reduced(x.shape().size());
  for (const int64_t axis : attributes.integers("axes")) {
    const size_t resolved = resolve_axis(axis, reduced.size());
    check(!reduced[resolved], "axis ", axis, " is listed twice");
    reduced[resolved] = true;
  }
  return reduced;
}

Shape reduced_shape(const Values& inputs, const Attributes& attributes) {
  const std::vector<bool> reduced = reduced_axes(inputs[0], attributes);
  Shape shape;
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    if (!reduced[axis]) {
      shape.push_back(inputs[0].shape()[axis]);
    } else if (attributes.flag("keepdims")) {
      shape.push_back(1);
    }
  }
  return shape;
}

Batching reduced_batching(const Node& node) {
  return reduced_axes(node.inputs[0], node.attributes)[0] ? Batching::kWhole : Batching::kRows;
}

/// `value`, which has the shape of the reduction `self`, with the reduced axes back as ones.
Value keeping_axes(const Value& self, const Value& value) {
  return reshape(value, reduced_shape(self.inputs(), with(self.attributes(), {{"keepdims", 1}})));
}

Value reduce(const Value& x, Reducer reducer, int64_t first, int64_t last) {
  return make_op("reduce", {x},
                 {{"reducer", static_cast<int64_t>(reducer)}, {"first", first}, {"last", last}});
}

/// Inner runs go first, so that as much as possible is done row by row.
template <Reducer kReducer>
Value lower_to_runs(const Value& self) {
  Value x = self.input(0);
  const std::vector<bool> reduced = reduced_axes(x, self.attributes());
  for (int last = x.rank(); last > 0; --last) {
    if (!reduced[last - 1]) continue;
    int first = last - 1;
    while (first > 0 && reduced[first - 1]) --first;
    if (extent_of_axes(x.shape(), first, last) > 1 || (first == 0 && has_rows(x))) {
      x = reduce(x, kReducer, first, last);
    }
    last = first + 1;
  }
  return reshape(x, self.shape());
}

Value lower_mean(const Value& self) {
  const double count = count_along(self.input(0), self.attributes().integers("axes"));
  // Times the rounded reciprocal, the mean of 41 ones would not be 1.
  return make_op("sum", self.inputs(), self.attributes()) / count;
}

Values sum_gradient(const Value& self, const Value& g) {
  return {broadcast_like(keeping_axes(self, g), self.input(0))};
}

/// Ties share the gradient.
Values max_gradient(const Value& self, const Value& g) {
  const Value is_largest = equal(self.input(0), keeping_axes(self, self));
  const Value ties = sum(is_largest, self.attributes().integers("axes"), true);
  return {where(is_largest, keeping_axes(self, g) / ties, 0.0)};
}

/// The product of the other factors, found without dividing by zero.
Values prod_gradient(const Value& self, const Value& g) {
  const Value is_zero = equal(self.input(0), 0.0);
  const Value nonzero = self.input(0) + is_zero;
  const Value zeros = sum(is_zero, self.attributes().integers("axes"), true);
  const Value product = keeping_axes(self, make_op("prod", {nonzero}, self.attributes()));
  return {where(equal(zeros, is_zero), weigh(keeping_axes(self, g), product / nonzero), 0.0)};
}

Value define_min(const Values& in, const Attributes& options) {
  // Unlike negation, -1 - x reverses the order of all whole numbers, with a sign or without.
  const auto reversed = [](const Value& x) {
    return is_floating(x.dtype()) ? -x : number_in(x.dtype(), -1) - x;
  };
  return reversed(make_op(opcode::max, {reversed(in[0])}, options));
}

DType argmax_type(Values& inputs, const Attributes& attributes) {
  arithmetic_type(inputs, attributes);
  return DType::kInt32;
}

Shape argmax_shape(const Values& inputs, const Attributes& /*attributes*/) {
  return reduced_shape(inputs, {{"axes", Integers{-1}}});
}

Batching argmax_batching(const Node& node) {
  return node.shape.empty() ? Batching::kWhole : Batching::kRows;
}

Value lower_argmax(const Value& self) {
  Value x = self.input(0);
  if (x.is(opcode::softmax) || x.is(opcode::log_softmax)) x = x.input(0);
  return reshape(reduce(x, Reducer::kArgmax, x.rank() - 1, x.rank()), self.shape());
}

Shape one_hot_shape(const Values& inputs, const Attributes& attributes) {
  const int64_t classes = attributes.integer("classes");
  check(classes > 0 && classes <= 1 << 23, "the number of classes must be from 1 to 2^23, but got ",
        classes);
  Shape shape = inputs[0].shape();
  shape.push_back(classes);
  return shape;
}

Value lower_one_hot(const Value& self) {
  Tensor classes = Tensor::uninitialized({self.shape().back()});
  std::iota(classes.values().begin(), classes.values().end(), 0.0F);
  return cast(equal(expand_dims(self.input(0), -1), constant(classes)), DType::kFloat32);
}

DType run_type(Values& inputs, const Attributes& attributes) {
  const auto reducer = static_cast<Reducer>(attributes.integer("reducer"));
  return reducer == Reducer::kArgmax ? DType::kInt32 : inputs[0].dtype();
}

Shape run_shape(const Values& inputs, const Attributes& attributes) {
  Shape shape = inputs[0].shape();
  std::fill(shape.begin() + attributes.integer("first"), shape.begin() + attributes.integer("last"),
            1);
  return shape;
}

Batching run_batching(const Node& node) {
  if (node.attributes.integer("first") > 0) return Batching::kRows;
  const bool adds = static_cast<Reducer>(node.attributes.integer("reducer")) == Reducer::kSum;
  return adds ? Batching::kSummed : Batching::kWhole;
}

constexpr Op over_axes(std::string_view name, decltype(Op::gradient) gradient,
                       decltype(Op::lower) lower, decltype(Op::typing) typing = arithmetic_type) {
  return {.name = name,
          .options = "axes keepdims",
          .typing = typing,
          .shape = reduced_shape,
          .batching = reduced_batching,
          .gradient = gradient,
          .lower = lower};
}

constexpr Op kOps[] = {
    over_axes("sum", sum_gradient, lower_to_runs<Reducer::kSum>),
    over_axes("max", max_gradient, lower_to_runs<Reducer::kMax>),
    over_axes("prod", prod_gradient, lower_to_runs<Reducer::kProduct>),
    over_axes("mean", nullptr, lower_mean, nullptr),
    {.name = "min", .options = "axes keepdims", .typing = arithmetic_type, .define = define_min},
    {.name = "argmax",
     .typing = argmax_type,
     .shape = argmax_shape,
     .batching = argmax_batching,
     .gradient = no_gradient,
     .lower = lower_argmax},
    {.name = "one_hot",
     .options = "classes",
     .typing =
         [](Values& in, const Attributes&) {
           cast_all(in, DType::kFloat32);
           return DType::kFloat32;
         },
     .shape = one_hot_shape,
     .batching = rows_of_first,
     .gradient = no_gradient,
     .lower = lower_one_hot},
    {.name = "reduce",
     .typing = run_type,
     .shape = run_shape,
     .batching = run_batching,
     .internal = true},
};

}  // namespace

constinit const Op& opcode::sum = op_in(kOps, "sum");
constinit const Op& opcode::mean = op_in(kOps, "mean");
constinit const Op& opcode::max = op_in(kOps, "max");
constinit const Op& opcode::one_hot = op_in(kOps, "one_hot");
constinit const Op& opcode::reduce = op_in(kOps, "reduce");

std::span<const Op> reduction_ops() { return kOps; }

Reduction reduction_of(const Value& reduce) {
  const Shape& shape = reduce.input(0).shape();
  const size_t first = reduce.attributes().integer("first");
  const size_t last = reduce.attributes().integer("last");
  return {static_cast<Reducer>(reduce.attributes().integer("reducer")),
          extent_of_axes(shape, 0, first), extent_of_axes(shape, first, last),
          extent_of_axes(shape, last, shape.size())};
}

bool is_column_sum(const Value& value) {
  if (!value.is(opcode::reduce) || has_rows(value) || !is_floating(value.dtype())) return false;
  const Reduction reduction = reduction_of(value);
  return reduction.reducer == Reducer::kSum && reduction.outer == 1;
}

}  // namespace cnnkit

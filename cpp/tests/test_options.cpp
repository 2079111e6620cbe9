// A file may give an op any numbers. Each is refused with an Error or is safe to run; under the
// sanitizers, that rules out overflow too.
#include <cmath>
#include <limits>

#include "harness.h"

namespace cnnkit::testing {
namespace {

struct Call {
  std::string op;
  std::vector<Shape> operands;
  Attributes options;
};

std::vector<Call> valid_calls() {
  const Shape series = {2, 5, 2};
  const Shape image = {2, 3, 4, 1};
  const Integers one = {1};
  const Attributes pool = {
      {"window", Integers{2}}, {"strides", one}, {"padding", "explicit"}, {"pads", Integers{1, 1}}};
  return {
      {"conv",
       {series, {3, 2, 2}},
       {{"strides", one},
        {"dilations", one},
        {"groups", 1},
        {"bfloat16", 1},
        {"padding", "explicit"},
        {"pads", Integers{1, 1}}}},
      {"conv_transpose",
       {series, {3, 2, 2}},
       {{"strides", Integers{2}}, {"dilations", one}, {"output_padding", one}}},
      {"max_pool", {series}, pool},
      {"average_pool", {series}, pool},
      {"resample", {image, {1, 6}}, {{"size", Integers{2, 2}}, {"fill_value", 0.0}}},
      {"resize", {image}, {{"size", Integers{2, 2}}}},
      {"resize", {image}, {{"scale", Integers{2, 2}}}},
      {"reshape", {series}, {{"shape", Integers{0, 2, -1}}}},
      {"expand_dims", {series}, {{"axis", 1}}},
      {"squeeze", {image}, {{"axis", 3}}},
      {"transpose", {series}, {{"axes", Integers{0, 2, 1}}}},
      {"slice", {series}, {{"axis", 1}, {"start", 1}, {"stop", 4}, {"step", 2}}},
      {"slice", {series}, {{"axis", 1}, {"step", -1}}},
      {"pad", {{2, 3}}, {{"before", Integers{0, 1}}, {"after", Integers{0, 1}}, {"value", 0.0}}},
      {"concatenate", {series, series}, {{"axis", 1}}},
      {"repeat", {series}, {{"repeats", Integers{1, 2, 1}}}},
      {"broadcast", {{2, 1}, series}, {{"shape", Integers{-1, 3}}}},
      {"sum", {series}, {{"axes", Integers{1, 2}}, {"keepdims", 1}}},
      {"max", {series}, {{"axes", one}}},
      {"one_hot", {{2}}, {{"classes", 3}}},
      {"dropout", {series}, {{"rate", 0.5}, {"seed", 1}}},
      {"random_uniform", {series}, {{"seed", 1}}},
  };
}

/// The option with one number replaced, in every way, and with a list's length changed.
std::vector<Attribute> variations(const Attribute& option) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  const Integers extremes = {-kMost - 1, -kMost, -2, -1, 0, 7, 1 << 20, int64_t{1} << 32, kMost};
  std::vector<Attribute> found = {"text", Integers{}, double{NAN}, -1.0, 1e300};
  found.insert(found.end(), extremes.begin(), extremes.end());
  if (const auto* list = std::get_if<Integers>(&option)) {
    found.emplace_back(Integers(list->size() + 1, 1));
    for (const int64_t extreme : extremes) {
      for (size_t i = 0; i < list->size(); ++i) {
        std::get<Integers>(found.emplace_back(*list))[i] = extreme;
      }
    }
  }
  return found;
}

/// Runs the op and its gradient, unless the result is large.
void run(const Call& call) {
  const Tensor x(call.operands[0], 1.0F);
  Values operands = {input(x.shape())};
  for (size_t i = 1; i < call.operands.size(); ++i) {
    operands.push_back(constant(random_tensor(call.operands[i])));
  }
  const Value y = apply_op(call.op, operands, call.options);
  if (element_count(y.shape()) > 1000) return;
  const Value gradient = apply_op("gradient", {y, operands[0]});
  const std::vector<Tensor> outputs = Model({operands[0]}, {y, gradient}).predict_all(x);
  EXPECT_THAT(outputs[0].shape() == y.shape(), call.op + " gave another shape than it declared");
}

TEST(extreme_options_are_refused_or_safe) {
  set_num_threads(1);
  for (const Call& valid : valid_calls()) {
    run(valid);
    for (const auto& [name, option] : valid.options) {
      for (const Attribute& variation : variations(option)) {
        Call call = valid;
        call.options[name] = variation;
        error_of([&call] { run(call); });
      }
    }
  }
}

}  // namespace
}  // namespace cnnkit::testing

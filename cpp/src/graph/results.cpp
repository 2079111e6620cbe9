// How an op has several results: a "result" picks one of them, and a "tuple" gathers any values.
#include "base/check.h"
#include "graph/node.h"
#include "graph/typing.h"

namespace cnnkit {
namespace {

const ResultType& picked(const Values& inputs, const Attributes& attributes) {
  const std::vector<ResultType>& results = inputs[0].node()->results;
  const int64_t index = attributes.integer("index");
  check(index >= 0 && index < std::ssize(results), "'", inputs[0].op(), "' has no result ", index);
  return results[index];
}

std::vector<ResultType> types_of_all(const Values& inputs, const Attributes& /*attributes*/) {
  std::vector<ResultType> types;
  for (const Value& value : inputs) types.push_back({value.shape(), value.dtype()});
  return types;
}

constexpr Op kOps[] = {
    {.name = "result",
     .options = "index",
     .traits = Trait::kConverts,
     .typing = [](Values& in, const Attributes& options) { return picked(in, options).dtype; },
     .shape = [](const Values& in,
                 const Attributes& options) { return picked(in, options).shape; }},
    // Its results are its inputs themselves, so no graph ever reaches it.
    {.name = "tuple", .typing = first_type, .results = types_of_all, .internal = true},
};

}  // namespace

constinit const Op& opcode::result = op_in(kOps, "result");
constinit const Op& opcode::tuple = op_in(kOps, "tuple");

std::span<const Op> result_ops() { return kOps; }

Value make_tuple(Values results) { return make_op(opcode::tuple, std::move(results)); }

Value result_of(const Value& bundle, int64_t index) {
  if (bundle.is(opcode::tuple)) return bundle.input(index);
  const auto& [shape, dtype, batching, batch] = bundle.node()->results.at(index);
  return make_value({&opcode::result, {bundle}, {{"index", index}}, shape, dtype, batching, batch});
}

}  // namespace cnnkit

// How an op has several results: a "result" picks one of them, and a "tuple" gathers any values.
#include "base/check.h"
#include "graph/node.h"
#include "graph/typing.h"

namespace cnnkit {
namespace {

std::vector<ResultType> types_of_all(const Values& inputs, const Attributes& /*attributes*/) {
  std::vector<ResultType> types;
  for (const Value& value : inputs) types.push_back({value.shape(), value.dtype()});
  return types;
}

constexpr Op kOps[] = {
    // Made only by result_of().
    {.name = "result", .options = "index"},
    // Its results are its inputs themselves, so no graph ever reaches it.
    {.name = "tuple", .typing = first_type, .results = types_of_all, .internal = true},
};

}  // namespace

constinit const Op& opcode::result = op_in(kOps, "result");
constinit const Op& opcode::tuple = op_in(kOps, "tuple");

std::span<const Op> result_ops() { return kOps; }

Value make_tuple(Values results) { return make_op(opcode::tuple, std::move(results)); }

Value result_of(const Value& bundle, int64_t index) {
  const bool is_tuple = bundle.is(opcode::tuple);
  const std::vector<ResultType>& results = bundle.node()->results;
  check(index >= 0 && index < std::ssize(results), "'", bundle.op(), "' has no result ", index);
  if (is_tuple) return bundle.input(index);
  const auto& [shape, dtype, batching, batch] = results[index];
  return make_value({&opcode::result, {bundle}, {{"index", index}}, shape, dtype, batching, batch});
}

}  // namespace cnnkit

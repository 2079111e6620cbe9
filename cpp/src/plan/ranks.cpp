#include <map>
#include <unordered_map>

#include "base/check.h"
#include "cnnkit/ops.h"
#include "plan/passes.h"
#include "plan/rewrite.h"

namespace cnnkit {
namespace {

/// The sums of the graph, grouped by the longest chain of other sums that each waits for.
std::map<int, Values> sums_by_depth(const Values& roots) {
  std::map<int, Values> sums;
  std::unordered_map<Value, int> depths;
  for (const Value& value : topological_order(roots)) {
    int depth = 0;
    for (const Value& operand : value.inputs()) {
      check(!has_rows(operand) || works_by_rows(value), "'", value.op(),
            "' mixes the rows of a batch in a way that cannot be shared among ranks. "
            "Only sums and means may cross rows");
      depth = std::max(depth, depths.at(operand));
    }
    if (is_summed(value)) sums[depth++].push_back(value);
    depths.emplace(value, depth);
  }
  return sums;
}

}  // namespace

Values sum_over_ranks(const Values& roots) {
  // An exchange needs all the sums of its depth, so the graph is rebuilt one depth at a time.
  std::unordered_map<Value, Value> rebuilt;
  const auto rebuild = [&rebuilt](const Values& values) {
    return map_graph(values, [&rebuilt](const Value& old, Values inputs) {
      const auto found = rebuilt.find(old);
      if (found != rebuilt.end()) return found->second;
      Value value = with_inputs(old, std::move(inputs));
      if (!is_summed(old)) rebuilt.emplace(old, value);
      return value;
    });
  };
  for (const auto& [depth, sums] : sums_by_depth(roots)) {
    Values flat;
    for (const Value& local : rebuild(sums)) flat.push_back(ops::reshape(local, {-1}));
    const Value all = make_op("all_reduce", {ops::concatenate(flat, 0)});
    int64_t start = 0;
    for (const Value& sum : sums) {
      const Value part = ops::slice(all, 0, start, start + size_of(sum));
      rebuilt.emplace(sum, ops::reshape(part, sum.shape()));
      start += size_of(sum);
    }
  }
  return rebuild(roots);
}

}  // namespace cnnkit

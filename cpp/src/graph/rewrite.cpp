#include "graph/rewrite.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "base/random.h"

namespace cnnkit {
namespace {

using Rebuild = std::function<Value(const Value&, Values)>;

Values map_in_order(const Values& roots, const Values& order, const Rebuild& rebuild) {
  std::unordered_map<const Node*, Value> mapped(order.size());
  const auto look_up = [&mapped](const Values& values) {
    Values found;
    found.reserve(values.size());
    for (const Value& value : values) found.push_back(mapped.at(value.node()));
    return found;
  };
  for (const Value& old : order) mapped.emplace(old.node(), rebuild(old, look_up(old.inputs())));
  return look_up(roots);
}

struct ExpressionHash {
  size_t operator()(const Value& value) const {
    uint64_t hash = hash_of_op(value);
    for (const Value& operand : value.inputs()) hash = scramble(hash) + std::hash<Value>{}(operand);
    return hash;
  }
};

struct SameExpression {
  bool operator()(const Value& first, const Value& second) const {
    return first.inputs() == second.inputs() && is_same_op(first, second);
  }
};

}  // namespace

size_t hash_of_op(const Value& value) {
  size_t hash = std::hash<const void*>{}(value.node()->op);
  if (const Variable* variable = value.variable()) hash += std::hash<const void*>{}(variable->id());
  if (const Tensor* elements = value.constant())
    hash += std::hash<std::string_view>{}({reinterpret_cast<const char*>(elements->bytes().data()),
                                           std::min<size_t>(elements->bytes().size(), 8)});
  return hash;
}

bool is_same_op(const Value& first, const Value& second) {
  if (first == second) return true;
  const Node& a = *first.node();
  const Node& b = *second.node();
  if (a.op != b.op || a.shape != b.shape || a.dtype != b.dtype || a.parameters != b.parameters ||
      a.batching != b.batching || a.variable != b.variable || a.attributes != b.attributes) {
    return false;
  }
  return !a.constant || !b.constant ||
         std::memcmp(a.constant->bytes().data(), b.constant->bytes().data(), bytes_of(first)) == 0;
}

Values map_graph(const Values& roots, const Rebuild& rebuild) {
  return map_in_order(roots, topological_order(roots), rebuild);
}

Values rewrite(const Values& roots, const Rule& rule) {
  const Values order = topological_order(roots);
  std::unordered_map<const Node*, int> readers(order.size());
  for (const Value& root : roots) ++readers[root.node()];
  for (const Value& value : order) {
    for (const Value& operand : value.inputs()) ++readers[operand.node()];
  }
  Uses uses;
  return map_in_order(roots, order, [&](const Value& old, Values inputs) {
    Value result = rule(with_inputs(old, std::move(inputs)), uses);
    uses.add(result, readers[old.node()]);
    return result;
  });
}

Values merge_duplicates(const Values& roots) {
  std::unordered_set<Value, ExpressionHash, SameExpression> known;
  return map_graph(roots, [&known](const Value& old, Values inputs) {
    return *known.insert(with_inputs(old, std::move(inputs))).first;
  });
}

}  // namespace cnnkit

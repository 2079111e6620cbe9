#include "cnnkit/plan_cache.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/check.h"
#include "base/idle_list.h"
#include "graph/rewrite.h"
#include "ops/control.h"
#include "ops/effects.h"
#include "plan/passes.h"

namespace cnnkit {
namespace {

/// A plan that would keep a copy of more data than this is made anew, which is quick beside its
/// run.
constexpr int64_t kMostHeldBytes = 16 << 20;

bool is_data(const Value& value) {
  const Tensor* elements = value.constant();
  // The planner keeps an infinite factor out of the kernel before it, so it has to see one.
  return elements != nullptr && elements->size() > 1 &&
         (value.rank() > 1 || !is_infinite_somewhere(value));
}

/// All that a plan depends on, as bytes.
class Structure {
 public:
  std::string key;
  Values data;
  std::vector<const void*> variables;

  explicit Structure(Computation step) {
    for (const Values* roots : {&step.updates, &step.outputs, &step.totals, &step.finite}) {
      put(roots->size());
    }
    put(step.training);
    put(step.keeps_dtypes);
    put(step.communicator.get());
    for (const Assignment& assignment : step.assignments) put_variable(assignment.variable);
    rewrite_roots(step, [this](const Values& roots) {
      for (const Value& value : topological_order(roots)) put_node(value);
      put_references(roots);
      return roots;
    });
  }

 private:
  template <class T>
  void put(T item) {
    const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(item);
    key.append(bytes.data(), bytes.size());
  }
  template <class T>
  void put_all(std::span<const T> items) {
    put(items.size());
    key.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
  }
  void put(const std::string& text) { put_all<char>(text); }
  void put(const Integers& numbers) { put_all<int64_t>(numbers); }

  void put_variable(const Variable& variable) {
    put(variable.id());
    variables.push_back(variable.id());
  }

  void put_references(const Values& values) {
    put(values.size());
    for (const Value& value : values) put(numbers_.at(value.node()));
  }

  void put_node(const Value& value) {
    const Node& node = *value.node();
    numbers_.emplace(&node, numbers_.size());
    put(node.op);
    put(node.dtype);
    put(node.shape);
    put_references(node.inputs);
    put(node.attributes.size());
    for (const auto& [name, option] : node.attributes) {
      put(name);
      put(option.index());
      std::visit([this](const auto& held) { put(held); }, option);
    }
    if (node.variable) put_variable(*node.variable);
    if (const auto* target = node.parameters.find<UpdateTarget>()) {
      put(target->optimizer.get());
      for (const Variable& variable : target->variables) put_variable(variable);
    }
    if (is_data(value)) data.push_back(value);
    if (node.constant)
      put_all(is_data(value) ? std::span<const std::byte>() : node.constant->bytes());
  }

  std::unordered_map<const Node*, size_t> numbers_;
};

/// A program in which the data are inputs, if they seem to be a batch, and otherwise variables.
struct Entry {
  std::string key;
  std::vector<const void*> variables;
  /// For each of the data. Empty for an input.
  std::vector<std::optional<Variable>> holders = {};
  int64_t held_bytes = 0;
  std::optional<Program> program = {};

  Entry(const Structure& structure, Computation step)
      : key(structure.key), variables(structure.variables) {
    const Values& data = structure.data;
    // The results do not depend on this guess, but rows can go depth first.
    const auto largest = std::ranges::max_element(data, {}, size_of);
    std::unordered_map<Value, Value> stand_ins;
    for (const Value& value : data) {
      if (value.shape()[0] == largest->shape()[0]) {
        holders.emplace_back();
        step.inputs.push_back(stand_ins[value] = input(value.shape(), "x", value.dtype()));
      } else {
        const Variable holder(*value.constant());
        holders.emplace_back(holder);
        held_bytes += bytes_of(value);
        stand_ins[value] = read(holder);
      }
    }
    rewrite_roots(step, [&stand_ins](const Values& roots) {
      return map_graph(roots, [&stand_ins](const Value& old, Values inputs) {
        // Draws follow the layout, which must not depend on the guess or on what else is computed.
        if (has_trait(old, Trait::kRandom)) inputs[0] = make_op(opcode::identity, {inputs[0]});
        const auto found = stand_ins.find(old);
        return found != stand_ins.end() ? found->second : with_inputs(old, std::move(inputs));
      });
    });
    program.emplace(std::move(step));
  }

  std::vector<Tensor> run(const Values& data, const RunOptions& options) const {
    std::vector<ArrayView> arrays;
    for (size_t i = 0; i < data.size(); ++i) {
      if (const std::optional<Variable>& holder = holders[i]) {
        holder->assign(*data[i].constant());
      } else {
        arrays.emplace_back(*data[i].constant());
      }
    }
    return program->run(arrays, options).outputs;  // NOLINT(bugprone-unchecked-optional-access)
  }
};

}  // namespace

class PlanCache::State : public IdleList<Entry> {
 public:
  using IdleList::IdleList;
};

PlanCache::PlanCache(size_t most) : state_(std::make_shared<State>(most)) {}

std::vector<Tensor> PlanCache::run(const Computation& computation,
                                   const RunOptions& options) const {
  check(computation.inputs.empty() && !computation.optimizer,
        "a PlanCache runs graphs without inputs, whose updates come from apply_gradients()");
  check(options.batch_size == 0 && options.order.empty(),
        "a PlanCache runs one step, so it takes no batch_size or order");
  const Structure structure(computation);
  std::list<Entry> held =
      state_->take([&structure](const Entry& entry) { return entry.key == structure.key; }, 1);
  if (held.empty()) held.emplace_back(structure, computation);
  std::vector<Tensor> outputs = held.front().run(structure.data, options);
  if (held.front().held_bytes <= kMostHeldBytes) state_->put_back(held);
  return outputs;
}

void PlanCache::forget(const void* variable_id) const {
  state_->take([variable_id](const Entry& entry) {
    return std::ranges::count(entry.variables, variable_id) > 0;
  });
}

}  // namespace cnnkit

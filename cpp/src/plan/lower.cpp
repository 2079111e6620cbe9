#include "plan/lower.h"

#include <algorithm>

#include "base/settings.h"
#include "ops/logits.h"
#include "ops/normalization.h"
#include "ops/rules.h"
#include "plan/elementwise_program.h"
#include "plan/passes.h"
#include "plan/rewrite.h"

namespace cnnkit {
namespace {

template <class Graph, class Visit>
void for_each_root(Graph& graph, const Visit& visit) {
  for (auto& output : graph.outputs) visit(output);
  for (auto& total : graph.totals) visit(total);
  if (graph.loss) visit(graph.loss);
  for (auto& gradient : graph.gradients) visit(gradient.value);
  for (auto& update : graph.updates) visit(update.value);
}

Values choose_mode(const Values& roots, bool training) {
  return map_graph(roots, [training](const Value& old, Values inputs) {
    return old.op() == "if_training" ? inputs[training ? 0 : 1]
                                     : with_inputs(old, std::move(inputs));
  });
}

/// Gives every value its concrete shape, and takes out the ops that direct the planner.
class Specializer {
 public:
  Specializer(const Values& inputs, const std::vector<Shape>& shapes, BatchSize batch)
      : label_classes(shapes.size()), inputs_(inputs), shapes_(shapes), batch_(batch) {}

  // What it finds on the way.
  std::vector<Assignment> updates;
  Integers label_classes;
  bool names_batch_size = false;

  Value operator()(const Value& old, Values operands) {
    Value value = specialize(old, std::move(operands));
    // A graph that names its batch size holds for that size only.
    if (has_rows(value) && old.shape()[0] != kUnknown) names_batch_size = true;
    return value;
  }

  Value reader_of(const Variable& variable) {
    Value& reader = readers_[variable.id()];
    if (!reader) reader = read(variable);
    return reader;
  }

 private:
  Value specialize(const Value& old, Values operands) {
    const std::string_view op = old.op();
    if (op == "input") return bind(old);
    if (const Variable* variable = old.variable()) return reader_of(*variable);
    if (op == "gradient") {
      const Value found = differentiate(operands[0], {operands[1]})[0];
      return found ? found : ops::broadcast_like(0.0, operands[1]);
    }
    if (op == "with_update") {
      record_update(*operands[1].variable(), operands[2]);
      return operands[0];
    }
    if (op == "one_hot") note_labels(operands[0], old.shape().back());
    const Value value = with_inputs(old, std::move(operands));
    const Op& rules = *value.node()->op;
    return rules.lower != nullptr && rules.gradient == nullptr ? rules.lower(value) : value;
  }

  Value bind(const Value& placeholder) const {
    const auto index = std::find(inputs_.begin(), inputs_.end(), placeholder) - inputs_.begin();
    check(index < std::ssize(inputs_), "the graph reads the input '",
          placeholder.attributes().text("name"), "', which is not among its inputs");
    return batch_input(shapes_[index], batch_, index);
  }

  void note_labels(const Value& indices, int64_t classes) {
    const Value labels = before_rearranging(indices);
    if (labels.op() != "input") return;
    int64_t& limit = label_classes[labels.attributes().integer("index")];
    limit = limit == 0 ? classes : std::min(limit, classes);
  }

  Assignment* pending_update(const Variable& variable) {
    for (Assignment& update : updates) {
      if (update.variable == variable) return &update;
    }
    return nullptr;
  }

  /// A layer that is called twice updates twice, the second time from the first's result.
  void record_update(const Variable& variable, const Value& value) {
    Assignment* earlier = pending_update(variable);
    if (earlier == nullptr) {
      updates.push_back({variable, value});
      return;
    }
    earlier->value = rewrite({value}, [this](const Value& part, const Uses&) {
      const Assignment* update = part.variable() ? pending_update(*part.variable()) : nullptr;
      return update != nullptr ? update->value : part;
    })[0];
  }

  const Values& inputs_;
  const std::vector<Shape>& shapes_;
  BatchSize batch_;
  std::unordered_map<const void*, Value> readers_;
};

void add_gradients(LoweredGraph& graph, const std::vector<Variable>& variables,
                   Specializer& specializer) {
  check(size_of(graph.loss) == 1, "the loss must be one number, but has the shape ",
        graph.loss.shape());
  Values readers;
  for (const Variable& variable : variables) {
    const Value reader = specializer.reader_of(variable);
    if (std::find(readers.begin(), readers.end(), reader) == readers.end())
      readers.push_back(reader);
  }
  const Values gradients = differentiate(graph.loss, readers);
  for (size_t i = 0; i < readers.size(); ++i) {
    if (gradients[i]) graph.gradients.push_back({*readers[i].variable(), gradients[i]});
  }
}

Values lower_to_primitives(Values roots, bool distributed) {
  for (bool changed = true; changed;) {
    changed = false;
    roots = map_graph(roots, [&](const Value& old, Values operands) {
      const bool reads_shape =
          old.op() == "random_uniform" || (old.op() == "broadcast" && operands.size() == 2);
      if (reads_shape && operands.back().op() != "outline") {
        operands.back() = outline_of(operands.back());
      }
      Value value = with_inputs(old, std::move(operands));
      const auto lowering = value.node()->op->lower;
      const bool exchanges_moments = distributed && value.op() == "moments";
      if (lowering == nullptr && !exchanges_moments) return value;
      changed = true;
      return exchanges_moments ? moments_in_two_passes(value.input(0)) : lowering(value);
    });
  }
  return roots;
}

bool mixes_rows(const Value& value) {
  return !has_rows(value) && std::any_of(value.inputs().begin(), value.inputs().end(), has_rows);
}

void finish(LoweredGraph& graph, bool distributed) {
  graph.apply([](const Values& roots) { return lower_to_primitives(roots, false); });
  // Moments are taken apart last, since normalize_batch accepts nothing in their place.
  if (distributed)
    graph.apply([](const Values& roots) { return lower_to_primitives(roots, true); });
  graph.apply(merge_duplicates);
  if (is_enabled(Optimization::kAlgebra)) {
    graph.apply(simplify);
    graph.apply(merge_duplicates);
  }
  if (distributed) graph.apply(sum_over_ranks);
  graph.apply(tile_irregular_broadcasts);
  // A root is read while variables are being changed, so it may not be one.
  for_each_root(graph, [](Value& root) {
    if (storage_of(root).variable() != nullptr) root = make_op("copy", {root});
  });
  for (const Assignment& update : graph.updates) graph.changing.push_back(update.variable);
  for (const Assignment& gradient : graph.gradients) graph.changing.push_back(gradient.variable);
}

}  // namespace

Values LoweredGraph::roots() const {
  Values all;
  for_each_root(*this, [&all](const Value& root) { all.push_back(root); });
  return all;
}

void LoweredGraph::apply(const std::function<Values(const Values&)>& pass) {
  const Values rewritten = pass(roots());
  auto next = rewritten.begin();
  for_each_root(*this, [&next](Value& root) { root = *next++; });
}

LoweredGraph lower(const Computation& computation, const std::vector<Shape>& shapes,
                   BatchSize batch) {
  LoweredGraph graph{.outputs = computation.outputs,
                     .totals = computation.totals,
                     .loss = computation.optimizer ? computation.loss : Value(),

                     .batch = batch};
  graph.apply([&](const Values& roots) { return choose_mode(roots, computation.training); });
  Specializer specializer(computation.inputs, shapes, batch);
  graph.apply([&](const Values& roots) { return map_graph(roots, std::ref(specializer)); });
  graph.updates = specializer.updates;
  graph.label_classes = specializer.label_classes;

  graph.apply(cancel_transposes);
  if (is_enabled(Optimization::kAlgebra)) graph.apply(reorder_layers);
  if (graph.loss) add_gradients(graph, computation.variables, specializer);
  for (int64_t index = 0; index < std::ssize(graph.outputs); ++index) {
    graph.outputs[index] = make_op("output", {graph.outputs[index]}, {{"index", index}});
  }
  const Values all = topological_order(graph.roots());
  graph.elastic = !specializer.names_batch_size && graph.totals.empty() && !graph.loss &&
                  graph.updates.empty() && !computation.communicator &&
                  std::none_of(all.begin(), all.end(), mixes_rows);
  finish(graph, computation.communicator != nullptr);
  for (const Assignment& constraint : computation.constraints) {
    graph.changing.push_back(constraint.variable);
  }
  return graph;
}

LoweredGraph lower_constraints(const Computation& computation, const LoweredGraph& step) {
  LoweredGraph graph{.updates = computation.constraints, .changing = step.changing};

  const std::vector<Shape> no_shapes;
  const Values no_inputs;
  Specializer specializer(no_inputs, no_shapes, {});
  graph.apply([&](const Values& roots) {
    return map_graph(choose_mode(roots, true), std::ref(specializer));
  });
  for (const Assignment& update : graph.updates) {
    check(update.value.shape() == update.variable.shape(), "the constraint on '",
          update.variable.name(), "' gives the shape ", update.value.shape(), ", not ",
          update.variable.shape());
  }
  finish(graph, false);
  return graph;
}

}  // namespace cnnkit

// Turns a computation into a graph of primitive ops for one batch shape, backward pass included.
#pragma once

#include <functional>

#include "cnnkit/program.h"
#include "graph/node.h"

namespace cnnkit {

struct LoweredGraph {
  /// "output" ops, in the computation's order.
  Values outputs;
  Values totals;
  /// Empty unless the graph trains.
  Value loss;
  /// Only for the variables that the loss depends on.
  std::vector<Assignment> gradients;
  /// Committed together at the end of a finite step.
  std::vector<Assignment> updates;

  /// Variables that steps change. What depends only on the others is computed once.
  std::vector<Variable> changing;
  /// For each input, the number of classes if it holds labels, and otherwise 0.
  Integers label_classes;
  BatchSize batch;
  /// Rows never meet, so the graph serves smaller batches too.
  bool elastic = false;

  Values roots() const;
  void apply(const std::function<Values(const Values&)>& pass);
};

/// `shapes` are those of one batch of each input, on this rank.
LoweredGraph lower(const Computation& computation, const std::vector<Shape>& shapes,
                   BatchSize batch);

/// The constraints of a computation, as a graph of updates to run after `step`.
LoweredGraph lower_constraints(const Computation& computation, const LoweredGraph& step);

}  // namespace cnnkit

// The passes that lower() runs. Each takes a graph with concrete shapes.
#pragma once

#include "plan/lower.h"

namespace cnnkit {

/// Rewrites all that a step computes: first its updates, in their order, and then the rest.
void rewrite_roots(Computation& step, const Pass& pass);

struct Findings {
  /// What "with_update" ops assign.
  std::vector<Assignment> statistics = {};
  Integers label_classes;
  bool names_batch_size = false;
};

/// Makes the step's shapes concrete. It alone takes a symbolic graph.
Findings specialize(Computation& step, const std::vector<Shape>& shapes, BatchSize batch);

/// Assigns them only in a step where they are all finite.
void add_statistics(Computation& step, std::vector<Assignment> statistics);

/// Replaces each "gradients" op by a backward pass.
Values differentiate(const Values& roots);

/// Turns the step's updates, assignments, checks and totals into the graph's gate and effects.
void add_effects(Computation& step, LoweredGraph& graph);

/// Effects run side by side, so none may read a variable that another could be changing.
void copy_variables_that_effects_read(LoweredGraph& graph);

/// Moves transposes toward the outputs until they cancel, so channels_first costs two copies.
Values cancel_transposes(const Values& roots);

/// Reorders and folds layers so that both passes do less. Runs before differentiation.
Values reorder_layers(const Values& roots);

/// Folds constants and removes the broadcasts and reshapes that differentiation leaves behind.
Values simplify(const Values& roots);

/// Throws if rows meet other than in a sum.
void check_ranks_can_share(const Values& roots);
void check_keeps_rows(const Value& value);

/// Makes each sum over the batch a sum over all ranks, in as few exchanges as dependence allows.
Values sum_over_ranks(const Values& roots);

/// Whether it is a constant that holds an infinity.
bool is_infinite_somewhere(const Value& x);

/// Rank 1, one number for each channel of `x`, and the same for every row.
bool is_per_channel(const Value& operand, const Value& x);
/// Whether it adds such an operand to its first.
bool adds_bias(const Value& value);

}  // namespace cnnkit

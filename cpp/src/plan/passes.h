// The passes that lower() runs. Each takes a graph with concrete shapes.
#pragma once

#include "graph/node.h"

namespace cnnkit {

/// The gradient of the sum of `y` for each target; empty where there is no path.
Values differentiate(const Value& y, const Values& targets);

/// Moves transposes toward the outputs until they cancel, so channels_first costs two copies.
Values cancel_transposes(const Values& roots);

/// Reorders and folds layers so that both passes do less. Runs before differentiation.
Values reorder_layers(const Values& roots);

/// Folds constants and removes the broadcasts and reshapes that differentiation leaves behind.
Values simplify(const Values& roots);

/// Makes each sum over the batch a sum over all ranks, in as few exchanges as dependence allows.
Values sum_over_ranks(const Values& roots);

/// Rank 1, one number for each channel of `x`, and the same for every row.
bool is_per_channel(const Value& operand, const Value& x);

}  // namespace cnnkit

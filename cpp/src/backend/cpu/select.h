// Chooses how the CPU computes each op, from shapes and the cache's size alone.
#pragma once

#include "backend/cpu/routines.h"
#include "plan/schedule.h"

namespace cnnkit::cpu {

/// Fuses bias and ReLU into products, and replaces convolutions by direct, depthwise or Winograd
/// ops that read packed weights.
void select_kernels(LoweredGraph& graph, const Routines& routines, int threads);

SchedulePolicy schedule_policy(int64_t batch_rows, int threads);

/// The fewest rows at a time with which this op runs near its full speed.
int64_t preferred_rows(const Value& value);

/// A rough count of the cycles that one core needs.
double estimated_cycles(const Value& value);

/// As many threads as the graph has work for.
int useful_threads(const LoweredGraph& graph);

}  // namespace cnnkit::cpu

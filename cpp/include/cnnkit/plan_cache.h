// Runs graphs that are built anew each time, as eager code builds them, without planning anew.
#pragma once

#include "cnnkit/program.h"

namespace cnnkit {

/// Finds a plan by the structure of a graph: its ops, options, shapes, variables and optimizers.
/// Constants of more than one element are data, and no part of that. Many threads may use one
/// cache.
class PlanCache {
 public:
  /// Keeps the `most` plans that were used last.
  explicit PlanCache(size_t most);

  /// One step of a computation that has no inputs. Returns its outputs.
  std::vector<Tensor> run(const Computation& computation, const RunOptions& options = {}) const;
  /// Drops the plans that keep this variable alive.
  void forget(const void* variable_id) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace cnnkit

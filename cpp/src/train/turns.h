// The optimizers' part of a run: their settings, learning rates and counts of steps.
#pragma once

#include "backend/executable.h"

namespace cnnkit {

/// A turn is one application of an optimizer in a step.
class Turns {
 public:
  explicit Turns(const Computation& step);

  bool empty() const { return turns_.empty(); }

  /// What a plan is built on. It is stale once this differs.
  struct Form {
    Update rule;
    bool may_divide_by_zero;
    std::vector<Variable> undecayed;
    bool operator==(const Form&) const = default;
  };
  using Forms = std::vector<Form>;
  Forms forms() const;

  /// Checks the learning rates of a run of this many steps.
  void begin_run(const RunOptions& options, int64_t steps);
  /// Works out the factors of the job's steps, which start at this step of the run. It may shorten
  /// the job.
  void prepare(Job& job, int64_t first_step);
  /// Advances the optimizers by the steps that the job has finished.
  void advance(int64_t steps) const;

 private:
  struct Turn {
    Optimizer* optimizer;
    /// The optimizer's first turn, how many it has had before this, and how many it has in all.
    size_t first;
    int64_t earlier;
    int64_t count = 0;
    std::span<const float> rates = {};
    /// Nadam's, as the steps are worked out. The first turn holds it.
    float momentum_product = 1;
  };

  const Optimizer* shorthand_;
  std::vector<Turn> turns_;
  std::vector<UpdateSettings> settings_;
  std::vector<UpdateFactors> factors_;
};

}  // namespace cnnkit

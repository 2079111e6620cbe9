// The end of a training step: the finite check, clipping and the optimizer's rule.
#pragma once

#include "backend/cpu/pipeline.h"

namespace cnnkit::cpu {

class Updater {
 public:
  Updater(std::shared_ptr<Optimizer> optimizer, std::vector<Assignment> gradients, int threads);

  void bind(const Pipeline& pipeline);

  /// The optimizer's counters. Each thread advances a copy of its own.
  struct Progress {
    int64_t iterations;
    float momentum_product;
  };
  /// Reads the optimizer's options, which may change between jobs.
  Progress begin_job();
  void end_job(const Progress& progress);

  /// All of the team calls this, each passing false if it has seen something that is not finite.
  /// Unless all is finite, returns false to all and changes nothing. Does not end with a barrier.
  bool step(const Team& team, bool is_finite, const float* rate, Progress& progress);

 private:
  struct Target {
    Assignment gradient;
    std::vector<Variable> slots = {};
    const float* gradient_address = nullptr;
    bool decays = true;
  };
  /// A thread's part of one variable: the part whose gradient it has just added up.
  struct Piece {
    size_t target;
    Range elements;
  };

  double& squares(int thread, size_t target) { return squares_[thread * squares_stride_ + target]; }
  double total_squares(size_t target);

  std::shared_ptr<Optimizer> optimizer_;
  const Routines& routines_;
  UpdateSettings settings_ = {};
  std::vector<Target> targets_;
  std::vector<std::vector<Piece>> pieces_;
  /// For each thread, the sum of squares of its part of each gradient, and then of all of them.
  std::vector<double> squares_;
  size_t squares_stride_;
};

}  // namespace cnnkit::cpu

// All that changes from step to step. It lives on the device, so one graph serves every step.
#pragma once

#include "backend/cuda/kernels/basics.h"
#include "ops/update_rules.h"

namespace cnnkit::cuda {

/// Where steps find their data and leave their outputs: one record of each for every step.
struct Ring {
  /// A record is the learning rate, and then either the batch of each input or the rows' numbers.
  float* records;
  int64_t record_floats;
  float* results;
  int64_t result_floats;
  Index length;
  /// The rows of a batch. A plan for more gets zeros in the rest.
  Index rows;
  /// All rows of each input in turn, or null if the records hold the data.
  const float* resident;
  int64_t resident_rows;
};

/// The floats of a record that come before its data.
inline constexpr int64_t kRecordHeader = 1;

struct Control {
  Ring ring;
  Index position;  ///< in the ring
  uint64_t random_step;
  int64_t finished_steps;

  UpdateSettings settings;
  int64_t iterations;
  float momentum_product;

  UpdateFactors factors;
  double gradient_squares;
  /// This step may change variables.
  bool commits;
  /// A step was not finite. Those that were already queued behind it change nothing either.
  bool halted;

  CNNKIT_KERNEL const float* record() const { return ring.records + position * ring.record_floats; }
};

CNNKIT_KERNEL Control& control_at(float* buffer) { return *reinterpret_cast<Control*>(buffer); }

}  // namespace cnnkit::cuda

// All that changes from step to step. It lives on the device, so one graph serves every step.
#pragma once

#include "backend/cuda/kernels/basics.h"
#include "ops/update_rules.h"

namespace cnnkit::cuda {

/// What the Job gives one update of one step.
struct Turn {
  UpdateSettings settings;
  UpdateFactors factors;
};

/// Where steps find their data and leave their outputs: one record of each for every step.
struct Ring {
  /// A record is a header of Turns, and then either the batch of each input or the rows' numbers.
  std::byte* records;
  int64_t record_bytes;
  int64_t header_bytes;
  std::byte* results;
  int64_t result_bytes;
  Index length;
  /// The rows of a batch. A plan for more repeats the last of them.
  Index rows;
  /// All rows of each input in turn, or null if the records hold the data.
  const std::byte* resident;
  int64_t resident_rows;
};

struct Control {
  Ring ring;
  Index position;  ///< in the ring
  uint64_t random_step;
  int64_t finished_steps;
  /// A step was not finite, or had an index out of range. Neither it nor those that were already
  /// queued behind it change anything.
  bool halted;
  /// That step was an earlier one.
  bool is_past_halt;

  CNNKIT_KERNEL const std::byte* record() const {
    return ring.records + position * ring.record_bytes;
  }
  CNNKIT_KERNEL const Turn& turn(int number) const {
    return reinterpret_cast<const Turn*>(record())[number];
  }
};

}  // namespace cnnkit::cuda

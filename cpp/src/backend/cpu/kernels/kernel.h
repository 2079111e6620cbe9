// A kernel computes one step. It is built once for fixed shapes, and run on any number of rows.
#pragma once

#include <memory>

#include "backend/cpu/own_ops.h"
#include "backend/cpu/routines.h"
#include "backend/executable.h"
#include "base/threads/team.h"
#include "plan/schedule.h"

namespace cnnkit::cpu {

/// A step that does not work by rows counts as one row.
struct KernelContext {
  const Routines& routines;
  const Integers& label_classes;
  Communicator* communicator;
  /// The rows that the step's shapes stand for, and the most that one call gets.
  int64_t batch_rows = 1;
  int64_t most_rows = 1;
  /// The size of the team that makes each call.
  int threads = 1;
  bool is_depth_first = false;
};

/// The addresses of a call's inputs, or of its outputs.
struct Operands {
  std::byte* const* addresses;

  template <class T>
  T* as(size_t index) const {
    return reinterpret_cast<T*>(addresses[index]);
  }
  float* operator[](size_t index) const { return as<float>(index); }
};

/// Every thread of the team makes the same call, and takes its own share of the work.
struct Call {
  Operands inputs;
  Operands outputs;
  float* scratch;
  /// Like the scratch, but it keeps its contents from the first call of a batch to the last.
  float* state;
  int64_t rows;
  /// Among this thread's calls for one batch. The first starts the sums, and the others add to
  /// them.
  bool is_first;
  bool is_last;
  Team team;

  /// Where the rows are in the run. Steps that are prepared ahead have no job.
  const Job* job;
  int64_t step;
  int64_t first_row;
  /// For products to pass on. May be null.
  Lookahead* lookahead;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const Call& call) const = 0;
  /// For a call that is a whole piece. A long one may return false when the piece should pause, and
  /// is then made again to go on from the piece's progress.
  virtual bool run_or_pause(const Call& call, Piece& /*piece*/) const {
    run(call);
    return true;
  }
  /// Whether that input and that output may be the same memory.
  virtual bool can_overwrite(int64_t /*input*/, int64_t /*output*/) const { return false; }

  int64_t scratch_floats = 0;
  int64_t state_floats = 0;
  /// A team sums into this many copies of an output, each shared by consecutive threads.
  int sum_copies = 1;
  /// Shown after the step in a plan's description.
  std::string details;
};

using KernelFactory = std::unique_ptr<Kernel>(const Step& step, const KernelContext& context);

/// Picks among the others.
KernelFactory make_kernel;

// One for each file in kernels/. Each returns null for a step that is not its own.
KernelFactory make_attention, make_clipped_conv, make_small_tiles, make_standardize;
KernelFactory make_depthwise_block, make_fused_dense;
KernelFactory make_dense, make_direct_conv, make_effect, make_elementwise, make_fold, make_indexing,
    make_loop, make_movement, make_ordering, make_pack, make_per_channel, make_reduction,
    make_resample, make_winograd_conv, make_winograd_filter;
KernelFactory make_normalizing, make_staged_depthwise;

}  // namespace cnnkit::cpu

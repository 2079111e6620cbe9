// A scheduled graph with its kernels and the place of every buffer. Running it allocates nothing.
#pragma once

#include <memory>
#include <unordered_map>

#include "backend/cpu/kernels/kernel.h"
#include "backend/cpu/prepared.h"
#include "ops/effects.h"
#include "plan/arena.h"

namespace cnnkit::cpu {

class Pipeline {
 public:
  /// Rewrites `graph` for the CPU's kernels.
  Pipeline(LoweredGraph& graph, int threads, Communicator* communicator);

  /// A run that has values to prepare may need more.
  int64_t workspace_bytes(bool prepares) const;
  PreparedValues& prepared_values() { return prepared_; }
  /// Call under a lease of the prepared values, before run(). It computes those that are missing.
  void prepare(std::byte* workspace);

  /// All of the team calls this. It ends with a barrier.
  /// Returns false to all, having changed nothing, unless the graph's gate is finite.
  bool run(const Team& team, const Job& job, int64_t step);

  void start_timing() { timed_ = true; }
  std::string describe(bool timed) const;

 private:
  enum class Region : uint8_t { kOutside, kPrepared, kPreparing, kShared, kLocal };

  /// Thread t finds the rows from r on at base + t * thread_stride + r * row_stride, in bytes.
  struct Address {
    std::byte* base = nullptr;
    int64_t thread_stride = 0;
    int64_t row_stride = 0;
  };

  struct Buffer {
    Region region = Region::kOutside;
    int index = 0;
    Address address = {};
  };

  /// A sum of which threads keep several copies. The first copy ends up with the total.
  struct PrivateSum {
    size_t operand;
    int64_t bytes;
    bool is_float64;
    int copies;
    int64_t copy_stride;
  };

  struct Launch {
    Step step;
    std::unique_ptr<Kernel> kernel = {};
    bool by_rows = false;
    /// Too small to share, so the first thread runs it.
    bool alone = false;
    /// In the kPrepare stage, when no missing value depends on it.
    bool is_skipped = false;
    std::vector<PrivateSum> sums = {};
    /// Inputs, outputs, and the thread's scratch and state.
    std::vector<Buffer> buffers = {};
    std::vector<Address> addresses = {};
    /// Their bases: the pointers of the first thread's first call, which in a tiny step is the only
    /// one.
    std::vector<std::byte*> bases = {};
    /// How many of the pass's streams have been touched once this launch has begun.
    size_t streams_begun = 0;
    /// The variable whose gradient this is. It is about to be updated, and no longer read.
    std::optional<Variable> updated = {};
    double seconds = 0;
  };

  struct Pass {
    StageKind kind;
    int64_t chunk_rows;
    std::vector<Launch> launches = {};
    bool has_sums = false;
    /// The shared buffers whose rows are worth fetching ahead, in the order of first use.
    std::vector<Address> streams = {};
    double seconds = 0;
  };

  struct Verdict {
    Value measure;
    MeasureLayout layout;
    const double* address = nullptr;
  };

  struct Worker;
  static constexpr size_t kMaxStreams = 16;

  void add_pass(Stage stage, const KernelContext& plan_context);
  void note_updates(const Values& effects);
  void place_buffers(const Values& gate);
  Buffer place_output(const Pass& pass, Launch& launch, const Value& value, bool stays_in_pass,
                      Range lifetime);
  Buffer buffer_of(const Value& value) const;
  std::optional<Buffer> take_over_input(const Launch& launch, const Value& output, Region region,
                                        Range lifetime, Values& dying);
  int64_t local_start(bool prepares) const;
  void bind(std::byte* workspace);
  void find_streams(Pass& pass);
  std::byte* base_of(const Buffer& buffer) const;

  std::vector<std::shared_ptr<std::byte>> aim_at_missing_values();
  void launch(Launch& launch, const Worker& worker, Range rows, Range own, Lookahead* lookahead,
              const Team& team) const;
  int copy_of(const PrivateSum& sum, int thread) const {
    return sum.copies == threads_ ? thread : thread * sum.copies / threads_;
  }
  void clear_sums(const Launch& launch, int thread) const;
  void add_up_sums(const Launch& launch, const Team& team) const;
  void run_whole(Pass& pass, const Worker& worker) const;
  bool commit(Pass& pass, const Worker& worker) const;
  void run_depth_first(Pass& pass, const Worker& worker) const;

  const Routines& routines_;
  int threads_;
  int64_t batch_rows_;
  std::vector<Verdict> gate_;
  std::vector<Pass> passes_;
  std::unordered_map<Value, Buffer> buffers_;
  PreparedValues prepared_;
  /// The kPrepare stage's own buffers lie where the shared ones will.
  ArenaLayout preparing_layout_;
  ArenaLayout shared_layout_;
  ArenaLayout local_layout_;
  std::byte* workspace_ = nullptr;
  bool is_bound_to_prepare_ = false;
  /// Room for each thread to write out a launch's pointers.
  std::vector<std::byte*> pointers_;
  size_t pointers_per_thread_ = 0;
  bool timed_ = false;
  int64_t timed_batches_ = 0;
};

}  // namespace cnnkit::cpu

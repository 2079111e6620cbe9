// A scheduled graph with its kernels and the place of every buffer. Running it allocates nothing.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>

#include "backend/cpu/kernels/kernel.h"
#include "backend/cpu/policy.h"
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

  /// Stops at a step whose gate is not finite, which changes nothing.
  void run(const Job& job);

  void start_timing();
  std::string describe(bool timed) const;

 private:
  enum class Region : uint8_t { kOutside, kPrepared, kPreparing, kShared, kLocal };

  /// Piece p finds the rows from r on at base + p * piece_stride + r * row_stride, in bytes.
  struct Address {
    std::byte* base = nullptr;
    int64_t piece_stride = 0;
    int64_t row_stride = 0;
  };

  struct Buffer {
    Region region = Region::kOutside;
    int index = 0;
    Address address = {};
  };

  /// A sum of which pieces keep several copies. The first copy ends up with the total.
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
    Split split = {};
    /// An estimate, for the whole batch on one core.
    double cycles = 0;
    /// In the kPrepare stage, when no missing value depends on it.
    bool is_skipped = false;
    std::vector<PrivateSum> sums = {};
    /// Inputs, outputs, and the piece's scratch and state.
    std::vector<Buffer> buffers = {};
    std::vector<Address> addresses = {};
    /// Their bases: the pointers of the first piece's first call, which in a tiny step is the only
    /// one.
    std::vector<std::byte*> bases = {};
    /// How many of the pass's streams have been touched once this launch has begun.
    size_t streams_begun = 0;
    /// The variable whose gradient this is. It is about to be updated, and no longer read.
    std::optional<Variable> updated = {};
    /// For each piece, once timing has started.
    std::vector<double> seconds = {};
  };

  struct Pass {
    StageKind kind;
    int64_t chunk_rows;
    /// Of each row. Kernels, addresses and `chunk_rows` count these as rows.
    int64_t slices = 1;
    std::vector<Launch> launches = {};
    /// The shared buffers whose rows are worth fetching ahead, in the order of first use.
    std::vector<Address> streams = {};
    double seconds = 0;
  };

  struct Verdict {
    Value measure;
    MeasureLayout layout;
    const double* address = nullptr;
  };

  /// Consecutive launches of a pass, or the adding up of their sums. Threads meet after each.
  struct Task {
    enum class Kind : uint8_t { kWhole, kDepthFirst, kSums, kCommit };

    Kind kind;
    Pass* pass;
    std::span<Launch> launches;
    int pieces;
    /// By the thread that ends the task before, which saves a meeting.
    bool is_done_in_passing;
  };

  class Run;
  static constexpr size_t kMaxStreams = 16;

  void add_pass(Stage stage, int64_t chunk_rows, const KernelContext& plan_context);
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
  std::string describe_busiest_thread() const;
  std::vector<Task> tasks_of(std::span<Pass> passes) const;

  const Routines& routines_;
  int threads_;
  int64_t batch_rows_;
  std::vector<Verdict> gate_;
  std::vector<Pass> passes_;
  std::vector<Task> preparing_tasks_;
  std::vector<Task> step_tasks_;
  std::unordered_map<Value, Buffer> buffers_;
  PreparedValues prepared_;
  /// The kPrepare stage's own buffers lie where the shared ones will.
  ArenaLayout preparing_layout_;
  ArenaLayout shared_layout_;
  ArenaLayout local_layout_;
  std::byte* workspace_ = nullptr;
  bool is_bound_to_prepare_ = false;
  /// Room for each piece to write out a launch's pointers.
  std::vector<std::byte*> pointers_;
  size_t pointers_per_piece_ = 0;
  bool timed_ = false;
  int64_t timed_batches_ = 0;
};

}  // namespace cnnkit::cpu

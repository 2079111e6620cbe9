// The CPU's loop over batches: one parallel region for many steps.
#include "backend/executable.h"

#include "backend/cpu/pipeline.h"
#include "backend/cpu/policy.h"
#include "base/memory.h"
#include "base/per_thread.h"

namespace cnnkit {
namespace cpu {
namespace {

/// Shared by all the plans that one thread runs, so that training, a short last batch and
/// validation need only the memory of the largest. It goes when the last of those plans does.
struct Workspace {
  std::shared_ptr<std::byte> memory;
  int64_t bytes = -1;

  static std::shared_ptr<Workspace> of_this_thread(int64_t bytes_needed) {
    std::weak_ptr<Workspace> spare;
    std::weak_ptr<Workspace>& current = kept_by_thread(spare);
    std::shared_ptr<Workspace> workspace = current.lock();
    if (!workspace) current = workspace = std::make_shared<Workspace>();
    if (workspace->bytes < bytes_needed) {
      *workspace = {};
      *workspace = {allocate_bytes(bytes_needed), bytes_needed};
    }
    return workspace;
  }
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(LoweredGraph graph, Communicator* communicator)
      : graph_(std::move(graph)),
        threads_(useful_threads(graph_)),
        pipeline_(graph_, threads_, communicator) {}

  bool run(const Job& job) override {
    bind_workspace();
    const bool prepares = pipeline_.is_stale();
    const int64_t steps_before = job.result->steps;
    const auto work = [&](const Team& team) {
      if (prepares) pipeline_.prepare(team);
      for (int64_t step = 0; step < job.steps && pipeline_.run(team, job, step); ++step) {
        if (team.index == 0) ++job.result->steps;
      }
    };
    if (prepares) pipeline_.mark_prepared(true);
    // Steps before a bad label have changed the variables all the same.
    try {
      run_team(threads_, work);
    } catch (...) {
      if (prepares) pipeline_.mark_prepared(false);
      mark_changes();
      throw;
    }
    mark_changes();
    return job.result->steps - steps_before == job.steps;
  }

  std::string describe(bool timed) const override { return pipeline_.describe(timed); }
  void start_timing() override { pipeline_.start_timing(); }

 private:
  void bind_workspace() {
    workspace_ = Workspace::of_this_thread(pipeline_.workspace_bytes());
    std::byte* memory = workspace_->memory.get();
    if (memory != bound_memory_) pipeline_.bind(memory);
    bound_memory_ = memory;
  }

  void mark_changes() const {
    for (const Variable& variable : graph_.changing) variable.mark_changed();
  }

  LoweredGraph graph_;
  int threads_;
  Pipeline pipeline_;
  std::shared_ptr<Workspace> workspace_;
  const std::byte* bound_memory_ = nullptr;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Executable> compile_for_cpu(LoweredGraph graph, Communicator* communicator) {
  return std::make_unique<cpu::CpuExecutable>(std::move(graph), communicator);
}

}  // namespace cnnkit

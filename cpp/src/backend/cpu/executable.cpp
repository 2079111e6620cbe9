// The CPU's loop over batches: one parallel region for many steps.
#include "backend/executable.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/pipeline.h"
#include "backend/cpu/policy.h"
#include "backend/cpu/updater.h"
#include "base/memory.h"
#include "base/per_thread.h"

namespace cnnkit {
namespace cpu {
namespace {

/// Shared by all the plans that one thread runs, so that training, a short last batch and
/// validation need only the memory of the largest. It goes when the last of those plans does.
struct Workspace {
  std::shared_ptr<float> memory;
  int64_t floats = -1;

  static std::shared_ptr<Workspace> of_this_thread(int64_t floats_needed) {
    std::weak_ptr<Workspace> spare;
    std::weak_ptr<Workspace>& current = kept_by_thread(spare);
    std::shared_ptr<Workspace> workspace = current.lock();
    if (!workspace) current = workspace = std::make_shared<Workspace>();
    if (workspace->floats < floats_needed) {
      *workspace = {};
      *workspace = {allocate_floats(floats_needed), floats_needed};
    }
    return workspace;
  }
};

/// A root of the graph, once the pipeline has placed it.
using Result = std::span<const float>;

struct Commit {
  Variable variable;
  Result values;
};

std::vector<Commit> commits_of(const LoweredGraph& graph, const Pipeline& pipeline) {
  std::vector<Commit> commits;
  commits.reserve(graph.updates.size());
  for (const auto& [variable, value] : graph.updates) {
    commits.push_back({variable, {pipeline.address_of(value), variable.tensor().values().size()}});
  }
  return commits;
}

void commit(const std::vector<Commit>& commits, const Team& team) {
  for (const auto& [variable, values] : commits) {
    const Range share = team.share(std::ssize(values), 64 * kLineFloats);
    std::copy_n(values.data() + share.begin, share.size(), variable.mutable_data() + share.begin);
  }
}

bool is_finite(Result values) {
  return std::all_of(values.begin(), values.end(),
                     [](float value) { return std::isfinite(value); });
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Computation& computation, LoweredGraph graph)
      : graph_(std::move(graph)),
        threads_(useful_threads(graph_)),
        pipeline_(graph_, threads_, computation.communicator.get()) {
    if (!computation.optimizer) return;
    updater_.emplace(computation.optimizer, graph_.gradients, threads_);
    if (computation.constraints.empty()) return;
    constraint_graph_ = lower_constraints(computation, graph_);
    constraints_.emplace(constraint_graph_, threads_, nullptr);
  }

  bool run(const Job& job) override {
    bind_workspace();
    const bool prepares = pipeline_.is_stale() || (constraints_ && constraints_->is_stale());
    if (prepares) {
      pipeline_.mark_prepared();
      if (constraints_) constraints_->mark_prepared();
    }
    const Updater::Progress start = updater_ ? updater_->begin_job() : Updater::Progress{};
    Updater::Progress reached = start;
    const int64_t steps_before = job.result->steps;
    const auto work = [&](const Team& team) {
      if (prepares) pipeline_.prepare(team);
      if (prepares && constraints_) constraints_->prepare(team);
      Updater::Progress progress = start;
      for (int64_t step = 0; step < job.steps && run_step(team, job, step, progress); ++step) {
        if (team.index == 0) reached = progress;
      }
    };
    // Steps before a bad label have changed the variables all the same.
    try {
      run_team(threads_, work);
    } catch (...) {
      end_job(reached);
      throw;
    }
    end_job(reached);
    return job.result->steps - steps_before == job.steps;
  }

  std::string describe(bool timed) const override { return pipeline_.describe(timed); }
  void start_timing() override { pipeline_.start_timing(); }

 private:
  void bind_workspace() {
    workspace_ = Workspace::of_this_thread(
        larger(pipeline_.workspace_floats(), constraints_ ? constraints_->workspace_floats() : 0));
    float* memory = workspace_->memory.get();
    if (memory == bound_memory_) return;
    pipeline_.bind(memory);
    totals_.clear();
    for (const Value& total : graph_.totals)
      totals_.emplace_back(pipeline_.address_of(total), size_of(total));
    statistics_ = commits_of(graph_, pipeline_);
    if (updater_) {
      updater_->bind(pipeline_);
      loss_ = pipeline_.address_of(graph_.loss);
    }
    if (constraints_) {
      constraints_->bind(memory);
      constrained_ = commits_of(constraint_graph_, *constraints_);
    }
    bound_memory_ = memory;
  }

  bool run_step(const Team& team, const Job& job, int64_t step, Updater::Progress& progress) {
    pipeline_.run(team, job, step);
    const bool leads = team.index == 0;
    const auto holds_numbers = [](const Commit& update) { return is_finite(update.values); };
    const bool finite =
        !leads || ((loss_ == nullptr || std::isfinite(*loss_)) &&
                   std::all_of(statistics_.begin(), statistics_.end(), holds_numbers));
    if (updater_ &&
        !updater_->step(team, finite, job.rates ? job.rates + step : nullptr, progress)) {
      return false;
    }
    if (leads) {
      if (finite) commit(statistics_, {});
      for (size_t i = 0; i < totals_.size(); ++i) {
        double* sum = job.result->totals[i].data();
        for (const float value : totals_[i]) *sum++ += value;
      }
      ++job.result->steps;
    }
    if (updater_ || !totals_.empty() || !statistics_.empty()) team.wait();
    if (constraints_) {
      constraints_->run(team, job, step);
      commit(constrained_, team);
      team.wait();
    }
    return true;
  }

  void end_job(const Updater::Progress& progress) {
    if (updater_) updater_->end_job(progress);
    for (const Variable& variable : graph_.changing) variable.mark_changed();
  }

  LoweredGraph graph_;
  int threads_;
  Pipeline pipeline_;
  std::optional<Updater> updater_;
  LoweredGraph constraint_graph_;
  std::optional<Pipeline> constraints_;

  std::shared_ptr<Workspace> workspace_;
  const float* bound_memory_ = nullptr;
  const float* loss_ = nullptr;
  std::vector<Result> totals_;
  std::vector<Commit> statistics_;
  std::vector<Commit> constrained_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Executable> compile_for_cpu(const Computation& computation, LoweredGraph graph) {
  return std::make_unique<cpu::CpuExecutable>(computation, std::move(graph));
}

}  // namespace cnnkit

#include "backend/cuda/plan.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iomanip>
#include <unordered_set>

#include "base/check.h"
#include "cnnkit/config.h"
#include "ops/indexing.h"

namespace cnnkit::cuda {
namespace {

Rounding rounding_of(const Runtime& runtime) { return {uses_tf32(), runtime.has_bfloat16()}; }

LoweredGraph with_kernels(LoweredGraph graph, Rounding rounding) {
  select_kernels(graph, rounding);
  return graph;
}

Range share_of_rank(const LoweredGraph& graph, const Communicator* communicator) {
  if (communicator == nullptr) return {0, graph.batch.rows};
  return share_of(graph.batch.rows_of_all_ranks, communicator->rank(), communicator->size());
}

}  // namespace

Plan::Plan(Context& context, LoweredGraph graph, Communicator* communicator)
    : context_(context),
      can_be_captured_(communicator == nullptr),
      graph_(with_kernels(std::move(graph), rounding_of(context.runtime()))),
      sequence_(context),
      emitter_(context, sequence_, graph_, share_of_rank(graph_, communicator),
               rounding_of(context.runtime()), communicator),
      host_state_(layout().state_bytes) {
  for (const Stage& stage : schedule(graph_, schedule_policy())) {
    emitter_.add_stage(stage);
    if (stage.kind == StageKind::kPrepare) first_wave_ = sequence_.end_wave();
  }
  sequence_.set_label("next step");
  sequence_.add(Advance{}, 1, {.writes = {emitter_.state()}, .follows_all = true});
  end_wave_ = sequence_.end_wave();

  sequence_.arrange();
  emitter_.upload_constants();
  sort_mirrors();
}

void Plan::sort_mirrors() {
  std::unordered_set<const void*> changing;
  for (const Variable& variable : graph_.changing) changing.insert(variable.id());
  for (const std::shared_ptr<Mirror>& mirror : emitter_.mirrors()) {
    (changing.contains(mirror->variable.id()) ? changing_ : fixed_).push_back(mirror);
  }
}

void Plan::begin_job(const Job& job, std::byte* workspace, const Ring& ring) {
  if (workspace != bound_workspace_) {
    bound_workspace_ = nullptr;
    enqueue_graph_ = nullptr;
    sequence_.bind(workspace);
    bound_workspace_ = workspace;
  }
  for (const std::shared_ptr<Mirror>& mirror : emitter_.mirrors()) context_.refresh(*mirror);

  const Control control{.ring = ring, .random_step = job.random_step};
  std::fill_n(host_state_.begin(), layout().totals_offset(), std::byte{});
  std::memcpy(host_state_.data(), &control, sizeof(control));
  // Totals go on from where they were, so that their rounding does not depend on how a run is cut.
  std::byte* next = host_state_.data() + layout().totals_offset();
  for (const std::vector<double>& total : job.result->totals) {
    next = std::ranges::copy(std::as_bytes(std::span(total)), next).out;
  }
  context_.upload(sequence_.address_of(emitter_.state()), host_state_.data(),
                  std::ssize(host_state_));

  uint64_t changes = 0;
  for (const std::shared_ptr<Mirror>& mirror : fixed_) changes += mirror->changes;
  if (changes != prepared_changes_) enqueue_waves(0, first_wave_);
  prepared_changes_ = changes;
}

void Plan::enqueue_waves(int first, int end) const {
  for (int wave = first; wave < end; ++wave) sequence_.enqueue(wave);
}

void Plan::enqueue_step() {
  if (!seconds_.empty()) return enqueue_timed_step();
  const auto enqueue_all = [this] { enqueue_waves(first_wave_, end_wave_); };
  // The first step is not captured: the libraries may allocate and load code on a first call, and
  // a plan that runs once would never repay its graph.
  if (has_run_ && can_be_captured_ && !enqueue_graph_) {
    enqueue_graph_ = context_.runtime().capture(enqueue_all);
  }
  enqueue_graph_ ? enqueue_graph_() : enqueue_all();
  has_run_ = true;
}

void Plan::enqueue_timed_step() {
  using Clock = std::chrono::steady_clock;
  context_.runtime().wait_for_all();
  for (int wave = first_wave_; wave < end_wave_; ++wave) {
    const Clock::time_point start = Clock::now();
    sequence_.enqueue(wave);
    context_.runtime().wait_for_all();
    seconds_[wave] += std::chrono::duration<double>(Clock::now() - start).count();
  }
  ++timed_steps_;
}

bool Plan::end_job(const Job& job) {
  context_.download(host_state_.data(), control(), std::ssize(host_state_));
  context_.finish();
  Control control;
  std::memcpy(&control, host_state_.data(), sizeof(control));
  const std::byte* next = host_state_.data() + layout().totals_offset();
  for (std::vector<double>& total : job.result->totals) {
    std::memcpy(total.data(), next, total.size() * sizeof(double));
    next += total.size() * sizeof(double);
  }
  job.result->steps += control.finished_steps;
  // The index may have been met in preparing.
  if (control.halted) prepared_changes_.reset();
  for (const std::shared_ptr<Mirror>& mirror : changing_) {
    mirror->is_ahead = true;
    ++mirror->changes;
  }
  return !control.halted;
}

void Plan::check_indices() const {
  const Values& lookups = layout().lookups;
  for (int64_t i = 0; i < std::ssize(lookups); ++i) {
    uint64_t fault = 0;
    std::memcpy(&fault, host_state_.data() + Layout::fault_offset(i), sizeof(fault));
    if (fault != 0) fail_at_index(index_at_fault(fault), indexing_of(lookups[i]).length);
  }
}

std::string Plan::describe(bool timed) const {
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << "cuda:" << context_.gpu() << ", "
       << static_cast<double>(workspace_bytes()) / (1 << 20) << " MiB\n";
  for (int wave = 0; wave < end_wave_; ++wave) {
    if (wave == 0 && first_wave_ > 0) text << "when weights change\n";
    if (wave == first_wave_) text << (can_be_captured_ ? "one graph\n" : "each step\n");
    if (timed) {
      const double mean = seconds_[wave] / static_cast<double>(larger(1, timed_steps_));
      text << std::setw(10) << mean * 1e6 << " us";
    }
    text << "  " << sequence_.describe(wave) << "\n";
  }
  return text.str();
}

}  // namespace cnnkit::cuda

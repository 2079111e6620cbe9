#include "backend/cuda/plan.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iomanip>
#include <unordered_set>

#include "base/check.h"
#include "cnnkit/config.h"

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

int slots_of(const Optimizer& optimizer) {
  return slot_count(update_settings(optimizer.options).update);
}

Index count_of(const Value& root) { return static_cast<Index>(size_of(root)); }

int measuring_blocks(const Value& value) {
  return blocks_for(ceil_div(size_of(value), 8), kMostSummingBlocks);
}

}  // namespace

Plan::Plan(Context& context, const Computation& computation, LoweredGraph graph)
    : context_(context),
      optimizer_(computation.optimizer),
      can_be_captured_(!computation.communicator),
      graph_(with_kernels(std::move(graph), rounding_of(context.runtime()))),
      sequence_(context),
      state_(sequence_.lasting(state_floats())),
      emitter_(context, sequence_, state_, graph_,
               share_of_rank(graph_, computation.communicator.get()),
               rounding_of(context.runtime()), computation.communicator.get()),
      host_state_(state_floats()) {
  LoweredGraph constraints;
  if (optimizer_ && !computation.constraints.empty()) {
    constraints =
        with_kernels(lower_constraints(computation, graph_), rounding_of(context.runtime()));
  }
  const std::vector<Stage> stages = schedule(graph_, schedule_policy());
  const std::vector<Stage> constraint_stages = schedule(constraints, schedule_policy());
  const auto add_step_stages = [this](const std::vector<Stage>& all) {
    for (size_t i = 1; i < all.size(); ++i) emitter_.add_stage(all[i]);
  };
  emitter_.add_stage(stages[0]);
  emitter_.add_stage(constraint_stages[0]);
  first_wave_ = sequence_.end_wave();

  add_step_stages(stages);
  if (optimizer_ || !graph_.updates.empty()) {
    add_judgement();
    // Variables change only once everything has read them.
    sequence_.end_wave();
    add_updates();
    add_commits(graph_.updates);
  }
  add_totals();
  if (!constraints.updates.empty()) {
    sequence_.end_wave();
    add_step_stages(constraint_stages);
    sequence_.end_wave();
    add_commits(constraints.updates);
  }
  sequence_.set_label("next step");
  sequence_.add(Advance{}, 1, {.writes = {state_}, .follows_all = true});
  end_wave_ = sequence_.end_wave();

  sequence_.arrange();
  emitter_.upload_constants();
  sort_mirrors();
}

int64_t Plan::decays_offset() const {
  int64_t floats = kControlFloats;
  for (const Value& total : graph_.totals) floats += 2 * size_of(total);
  return floats;
}

bool Plan::is_current() const { return !optimizer_ || slots_of(*optimizer_) == slots_; }

void Plan::add_judgement() {
  Values checked;
  for (const Assignment& gradient : graph_.gradients) checked.push_back(gradient.value);
  for (const Assignment& update : graph_.updates) checked.push_back(update.value);
  if (graph_.loss) checked.push_back(graph_.loss);
  Index count = 0;
  for (const Value& value : checked) count += measuring_blocks(value);

  // Side by side in one wave: in tails, they would each hold up the backward pass.
  sequence_.end_wave();
  sequence_.set_label("norms");
  measures_ = {sequence_.temporary(count * kMeasureFloats)};
  for (size_t i = 0; i < checked.size(); ++i) {
    const int blocks = measuring_blocks(checked[i]);
    sequence_.add(Measure{count_of(checked[i]), i < graph_.gradients.size()}, blocks,
                  {{emitter_.place_of(checked[i])}, {measures_.back()}});
    measures_.push_back(measures_.back() + blocks * kMeasureFloats);
  }
  sequence_.set_label("finite check");
  sequence_.add(Judge{count, optimizer_ != nullptr}, 1, {{measures_[0]}, {state_}});
}

void Plan::add_updates() {
  if (!optimizer_) return;
  slots_ = slots_of(*optimizer_);
  sequence_.set_label("update");
  for (int64_t i = 0; i < std::ssize(graph_.gradients); ++i) {
    const auto& [variable, gradient] = graph_.gradients[i];
    Access access{{state_, emitter_.place_of(gradient), measures_[i], state_ + decays_offset() + i},
                  {emitter_.place_of(variable)}};
    for (const Variable& slot : std::span(optimizer_->slots(variable)).first(slots_)) {
      access.writes.push_back(emitter_.place_of(slot));
      graph_.changing.push_back(slot);
    }
    const UpdateWeights kernel{(count_of(gradient) + 3) / 4, measuring_blocks(gradient)};
    sequence_.add(kernel, blocks_for(kernel.quads), access);
  }
}

void Plan::add_commits(const std::vector<Assignment>& updates) {
  sequence_.set_label("assign");
  for (const auto& [variable, value] : updates) {
    const Place target = emitter_.place_of(variable);
    sequence_.add(Commit{count_of(value)}, blocks_for(size_of(value)),
                  {{state_, emitter_.place_of(value)}, {target}, {target}});
  }
}

void Plan::add_totals() {
  sequence_.set_label("totals");
  Place total = state_ + kControlFloats;
  for (const Value& value : graph_.totals) {
    // Listed as a read, since no task waits for a total.
    sequence_.add(AddToTotal{count_of(value)}, blocks_for(size_of(value)),
                  {{state_, emitter_.place_of(value), total}});
    total = total + 2 * size_of(value);
  }
}

void Plan::sort_mirrors() {
  std::unordered_set<const void*> changing;
  for (const Variable& variable : graph_.changing) changing.insert(variable.id());
  for (const std::shared_ptr<Mirror>& mirror : emitter_.mirrors()) {
    (changing.contains(mirror->variable.id()) ? changing_ : fixed_).push_back(mirror);
  }
}

void Plan::begin_job(const Job& job, float* workspace, const Ring& ring) {
  if (workspace != bound_workspace_) {
    bound_workspace_ = nullptr;
    enqueue_graph_ = nullptr;
    sequence_.bind(workspace);
    bound_workspace_ = workspace;
  }
  for (const std::shared_ptr<Mirror>& mirror : emitter_.mirrors()) context_.refresh(*mirror);

  Control control{.ring = ring, .random_step = job.random_step};
  if (optimizer_) {
    control.settings = update_settings(optimizer_->options);
    control.iterations = optimizer_->iterations;
    control.momentum_product = optimizer_->momentum_product;
  }
  std::memcpy(host_state_.data(), &control, sizeof(control));
  // Totals go on from where they were, so that their rounding does not depend on how a run is cut.
  float* next = host_state_.data() + kControlFloats;
  for (const std::vector<double>& total : job.result->totals) {
    std::memcpy(next, total.data(), total.size() * sizeof(double));
    next += 2 * total.size();
  }
  for (const Assignment& gradient : graph_.gradients) {
    *next++ = std::ranges::count(optimizer_->undecayed, gradient.variable) == 0 ? 1.0F : 0.0F;
  }
  context_.upload(sequence_.address_of(state_), host_state_.data(), std::ssize(host_state_));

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
  context_.download(host_state_.data(), control(), decays_offset());
  context_.finish();
  Control control;
  std::memcpy(&control, host_state_.data(), sizeof(control));
  const float* next = host_state_.data() + kControlFloats;
  for (std::vector<double>& total : job.result->totals) {
    std::memcpy(total.data(), next, total.size() * sizeof(double));
    next += 2 * total.size();
  }
  job.result->steps += control.finished_steps;
  if (optimizer_) {
    optimizer_->iterations = control.iterations;
    optimizer_->momentum_product = control.momentum_product;
  }
  for (const std::shared_ptr<Mirror>& mirror : changing_) {
    mirror->is_ahead = true;
    ++mirror->changes;
  }
  return !control.halted;
}

std::string Plan::describe(bool timed) const {
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << "cuda:" << context_.gpu() << ", "
       << static_cast<double>(workspace_floats()) * sizeof(float) / (1 << 20) << " MiB\n";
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

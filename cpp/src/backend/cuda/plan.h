// One step of a computation on a GPU, from the gather to the update and the totals.
#pragma once

#include "backend/cuda/emitter.h"
#include "backend/executable.h"

namespace cnnkit::cuda {

class Plan {
 public:
  /// `graph` is as lower() gives it.
  Plan(Context& context, const Computation& computation, LoweredGraph graph);

  const RecordLayout& layout() const { return emitter_.layout(); }
  int64_t workspace_floats() const { return sequence_.workspace_floats(); }
  /// False once the optimizer's options need other slots.
  bool is_current() const;

  /// Brings the device up to date with the host, for a job that uses this workspace and ring.
  void begin_job(const Job& job, float* workspace, const Ring& ring);
  void enqueue_step();
  /// On the device.
  const float* control() const { return sequence_.address_of(state_); }
  /// Waits, and adds the finished steps to the job's result. False if one was not finite.
  bool end_job(const Job& job);
  /// Writes the variables that steps have changed back to the host.
  void publish() { context_.publish(changing_); }

  void start_timing() { seconds_.assign(end_wave_, 0.0); }
  std::string describe(bool timed) const;

 private:
  /// The state is the Control, then the totals in float64, and then whether each weight decays.
  static constexpr int64_t kControlFloats = sizeof(Control) / sizeof(float);
  int64_t decays_offset() const;
  int64_t state_floats() const { return decays_offset() + std::ssize(graph_.gradients); }

  void add_judgement();
  void add_updates();
  void add_commits(const std::vector<Assignment>& updates);
  void add_totals();
  void sort_mirrors();
  void enqueue_waves(int first, int end) const;
  void enqueue_timed_step();

  Context& context_;
  std::shared_ptr<Optimizer> optimizer_;
  bool can_be_captured_;
  LoweredGraph graph_;
  Sequence sequence_;
  Place state_;
  Emitter emitter_;
  int slots_ = 0;
  /// Where the measures of each gradient start, and where the last end.
  std::vector<Place> measures_;
  /// The waves before the first of a step run only when the variables in `fixed_` change.
  int first_wave_ = 0;
  int end_wave_ = 0;

  std::vector<std::shared_ptr<Mirror>> changing_;
  std::vector<std::shared_ptr<Mirror>> fixed_;
  std::optional<uint64_t> prepared_changes_;
  std::vector<float> host_state_;
  const float* bound_workspace_ = nullptr;
  bool has_run_ = false;
  std::function<void()> enqueue_graph_;
  /// For each wave. Empty unless timing.
  std::vector<double> seconds_;
  int64_t timed_steps_ = 0;
};

}  // namespace cnnkit::cuda

#include "backend/cpu/updater.h"

#include <algorithm>
#include <cmath>

#include "base/memory.h"

namespace cnnkit::cpu {
namespace {

/// Finite if all the elements are: where floats overflow, it starts again in doubles.
double sum_of_squares(const Routines& routines, const float* x, int64_t count) {
  const float quick = routines.sum_of_squares(x, count);
  if (std::isfinite(quick)) return quick;
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(x[i]) * x[i];
  return sum;
}

}  // namespace

Updater::Updater(std::shared_ptr<Optimizer> optimizer, std::vector<Assignment> gradients,
                 int threads)
    : optimizer_(std::move(optimizer)),
      routines_(routines()),
      pieces_(threads),
      squares_stride_(gradients.size() + kLineFloats) {
  squares_.resize(squares_stride_ * threads);
  for (Assignment& gradient : gradients) {
    for (int thread = 0; thread < threads; ++thread) {
      const Range elements = share_of(size_of(gradient.value), thread, threads, kLineFloats);
      if (elements.size() > 0) pieces_[thread].push_back({targets_.size(), elements});
    }
    targets_.push_back({std::move(gradient)});
  }
}

void Updater::bind(const Pipeline& pipeline) {
  for (Target& target : targets_)
    target.gradient_address = pipeline.address_of(target.gradient.value);
}

Updater::Progress Updater::begin_job() {
  settings_ = update_settings(optimizer_->options);
  const std::vector<Variable>& undecayed = optimizer_->undecayed;
  for (Target& target : targets_) {
    const Variable& variable = target.gradient.variable;
    if (std::ssize(target.slots) < slot_count(settings_.update))
      target.slots = optimizer_->slots(variable);
    target.decays = std::find(undecayed.begin(), undecayed.end(), variable) == undecayed.end();
  }
  return {optimizer_->iterations, optimizer_->momentum_product};
}

void Updater::end_job(const Progress& progress) {
  optimizer_->iterations = progress.iterations;
  optimizer_->momentum_product = progress.momentum_product;
  for (const Target& target : targets_) {
    target.gradient.variable.mark_changed();
    for (const Variable& slot : target.slots) slot.mark_changed();
  }
}

double Updater::total_squares(size_t target) {
  double sum = 0;
  for (int thread = 0; thread < std::ssize(pieces_); ++thread) sum += squares(thread, target);
  return sum;
}

bool Updater::step(const Team& team, bool is_finite, const float* rate, Progress& progress) {
  const std::vector<Piece>& pieces = pieces_[team.index];
  const size_t all = targets_.size();
  double own_squares = is_finite ? 0 : NAN;
  for (const auto& [target, elements] : pieces) {
    own_squares += squares(team.index, target) = sum_of_squares(
        routines_, targets_[target].gradient_address + elements.begin, elements.size());
  }
  squares(team.index, all) = own_squares;
  team.wait();
  const double all_squares = total_squares(all);
  if (!std::isfinite(all_squares)) return false;

  const float step_rate =
      rate != nullptr ? *rate : static_cast<float>(optimizer_->options.learning_rate);
  const UpdateFactors common =
      factors_of_step(settings_, step_rate, progress.iterations++, progress.momentum_product);
  for (const auto& [index, elements] : pieces) {
    const Target& target = targets_[index];
    UpdateFactors factors = common;
    if (!target.decays) factors.decay = 0;
    factors.gradient_scale =
        clipping_scale(settings_, settings_.clipnorm > 0 ? total_squares(index) : 0, all_squares);
    WeightUpdate arrays{target.gradient_address + elements.begin,
                        target.gradient.variable.mutable_data() + elements.begin,
                        {},
                        elements.size()};
    for (size_t s = 0; s < target.slots.size(); ++s)
      arrays.slots[s] = target.slots[s].mutable_data() + elements.begin;
    routines_.update[static_cast<int>(settings_.update)](settings_, factors, arrays);
  }
  return true;
}

}  // namespace cnnkit::cpu

// The end of a step: the finite check, the update, and the totals. The host takes no part in it.
#pragma once

#include "backend/cuda/kernels/control.h"

namespace cnnkit::cuda {

/// A measure is a double, which holds the square of any float.
inline constexpr int64_t kMeasureFloats = 2;

/// The sum of term(thread) over the threads of a block. A phase that writes no shared memory must
/// follow, so that all have read it.
template <class Part, class Term>
CNNKIT_KERNEL double sum_over_block(const Part& part, const Term& term) {
  auto* sums = reinterpret_cast<double*>(part.shared);
  part.each([&](int thread) { sums[thread] = term(thread); });
  for (int half = kThreads / 2; half > 0; half /= 2) {
    part.each([&](int thread) {
      if (thread < half) sums[thread] += sums[thread + half];
    });
  }
  return sums[0];
}

template <class Part>
CNNKIT_KERNEL double sum_of_measures(const Part& part, const float* buffer, Index count) {
  return sum_over_block(part, [&](int thread) {
    double sum = 0;
    for (Index at = thread; at < count; at += kThreads)
      sum += reinterpret_cast<const double*>(buffer)[at];
    return sum;
  });
}

/// Each part writes the sum of the squares of its share of a gradient. Of another value it writes
/// zero, or NaN unless all are finite. Buffers: value, measures.
struct Measure {
  Index size;
  bool is_gradient;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const double sum = sum_over_block(part, [&](int thread) {
      // Doubles are slow on most cards, so they serve only where floats overflow.
      const auto quick = squares<float>(part, buffers[0], thread);
      return is_finite(quick) ? quick : squares<double>(part, buffers[0], thread);
    });
    part.each([&](int thread) {
      if (thread == 0) reinterpret_cast<double*>(buffers[1])[part.number] = sum;
    });
  }

 private:
  template <class Number, class Part>
  CNNKIT_KERNEL Number squares(const Part& part, const float* values, int thread) const {
    const Index stride = part.count * kThreads;
    Number sum = 0;
    CNNKIT_KERNEL_UNROLL
    for (Index at = part.number * kThreads + thread; at < size; at += stride) {
      const Number value = values[at];
      sum += value * (is_gradient ? value : 0);
    }
    return sum;
  }
};

/// Decides whether the step counts, and if so works out its rate. Buffers: measures, control.
struct Judge {
  Index measures;
  bool trains;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const double squares = sum_of_measures(part, buffers[0], measures);
    part.each([&](int thread) {
      if (thread > 0) return;
      Control& control = control_at(buffers[1]);
      control.commits = !control.halted && squares < INFINITY;
      control.halted = trains && !control.commits;
      if (!trains || control.halted) return;
      control.gradient_squares = squares;
      control.factors = factors_of_step(control.settings, *control.record(), control.iterations++,
                                        control.momentum_product);
    });
  }
};

/// Buffers: control, gradient, its measures, whether it decays (0 or 1), weights, slots.
struct UpdateWeights {
  Index quads;
  Index measures;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const Control& control = control_at(buffers[0]);
    const UpdateSettings settings = control.settings;
    const double squares = settings.clipnorm > 0 ? sum_of_measures(part, buffers[2], measures) : 0;
    UpdateFactors factors = control.factors;
    factors.decay *= *buffers[3];
    factors.gradient_scale = clipping_scale(settings, squares, control.gradient_squares);
    for_each_index(part, control.commits ? quads : 0, [&](Index index) {
      with_constant<kUpdateCount>(static_cast<int>(settings.update), [&]<int kNumber>() {
        update_quad<static_cast<Update>(kNumber)>(settings, factors, buffers, 4 * index);
      });
    });
  }

 private:
  template <Update kUpdate>
  CNNKIT_KERNEL static void update_quad(const UpdateSettings& settings,
                                        const UpdateFactors& factors, Buffers buffers, Index at) {
    constexpr int kSlots = slot_count(kUpdate);
    const Quad gradient = lanes_at<4>(buffers[1] + at);
    Quad weights = lanes_at<4>(buffers[4] + at);
    Quad slots[kMaxSlots] = {};
    for (int s = 0; s < kSlots; ++s) slots[s] = lanes_at<4>(buffers[5 + s] + at);
    for (int l = 0; l < 4; ++l) {
      float state[kMaxSlots];
      for (int s = 0; s < kMaxSlots; ++s) state[s] = slots[s].lane[l];
      update_weight<ScalarMath, kUpdate>(settings, factors, gradient.lane[l], weights.lane[l],
                                         state);
      for (int s = 0; s < kMaxSlots; ++s) slots[s].lane[l] = state[s];
    }
    lanes_at<4>(buffers[4] + at) = weights;
    for (int s = 0; s < kSlots; ++s) lanes_at<4>(buffers[5 + s] + at) = slots[s];
  }
};

/// Assigns a statistic or a constrained weight. Buffers: control, value, variable.
struct Commit {
  Index size;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, control_at(buffers[0]).commits ? size : 0,
                   [&](Index index) { buffers[2][index] = buffers[1][index]; });
  }
};

/// Buffers: control, value, float64 total.
struct AddToTotal {
  Index size;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    auto* total = reinterpret_cast<double*>(buffers[2]);
    for_each_index(part, control_at(buffers[0]).halted ? 0 : size,
                   [&](Index index) { total[index] += buffers[1][index]; });
  }
};

/// The last task of every step. Buffers: control.
struct Advance {
  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, 1, [&](Index /*index*/) {
      Control& control = control_at(buffers[0]);
      control.position = (control.position + 1) % control.ring.length;
      ++control.random_step;
      if (!control.halted) ++control.finished_steps;
    });
  }
};

}  // namespace cnnkit::cuda

// The kernels that judge a step, and that change variables and totals. The host takes no part.
#pragma once

#include "backend/cuda/kernels/control.h"
#include "base/conversion.h"

namespace cnnkit::cuda {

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
CNNKIT_KERNEL double sum_of_measures(const Part& part, const double* measures, Index count) {
  return sum_over_block(part, [&](int thread) {
    double sum = 0;
    for (Index at = thread; at < count; at += kThreads) sum += measures[at];
    return sum;
  });
}

/// Each part writes the sum of the squares of its share of a gradient. Of another value it writes
/// zero, or NaN unless all are finite. A double holds the square of any float. Buffers: value,
/// measures.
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
      if (thread == 0) buffers.as<double>(1)[part.number] = sum;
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

/// Halts the step unless a measure is finite. Buffers: control, measures.
struct Judge {
  Index measures;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const double squares = sum_of_measures(part, buffers.as<double>(1), measures);
    part.each([&](int thread) {
      if (thread == 0 && !(squares < INFINITY)) buffers.as<Control>(0)->halted = true;
    });
  }
};

/// Buffers: control, the measures of all gradients, gradient, weights, slots, and then the new
/// weights and slots.
struct UpdateWeights {
  Index quads;
  int turn;
  Update rule;
  bool decays;
  bool is_in_place;
  Range own_measures;
  Index measures;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    const Control& control = *buffers.as<Control>(0);
    const UpdateSettings settings = control.turn(turn).settings;
    UpdateFactors factors = control.turn(turn).factors;
    if (!decays) factors.decay = 0;
    if (settings.clipnorm > 0 || settings.global_clipnorm > 0) {
      const Range clipped = settings.clipnorm > 0 ? own_measures : Range{0, measures};
      const double squares = sum_of_measures(part, buffers.as<double>(1) + clipped.begin,
                                             static_cast<Index>(clipped.size()));
      factors.gradient_scale = clipping_scale(settings, squares, squares);
    }
    for_each_index(part, is_in_place && control.halted ? 0 : quads, [&](Index index) {
      with_constant<kUpdateCount>(static_cast<int>(rule), [&]<int kNumber>() {
        update_quad<static_cast<Update>(kNumber)>(settings, factors, buffers, 4 * index);
      });
    });
  }

 private:
  template <Update kUpdate>
  CNNKIT_KERNEL static void update_quad(const UpdateSettings& settings,
                                        const UpdateFactors& factors, Buffers buffers, Index at) {
    constexpr int kSlots = slot_count(kUpdate);
    constexpr int kOld = 3;
    constexpr int kNew = kOld + 1 + kSlots;
    const Quad gradient = lanes_at<4>(buffers[2] + at);
    Quad weights = lanes_at<4>(buffers[kOld] + at);
    Quad slots[kMaxSlots] = {};
    for (int s = 0; s < kSlots; ++s) slots[s] = lanes_at<4>(buffers[kOld + 1 + s] + at);
    for (int l = 0; l < 4; ++l) {
      float state[kMaxSlots];
      for (int s = 0; s < kMaxSlots; ++s) state[s] = slots[s].lane[l];
      update_weight<ScalarMath, kUpdate>(settings, factors, gradient.lane[l], weights.lane[l],
                                         state);
      for (int s = 0; s < kMaxSlots; ++s) slots[s].lane[l] = state[s];
    }
    lanes_at<4>(buffers[kNew] + at) = weights;
    for (int s = 0; s < kSlots; ++s) lanes_at<4>(buffers[kNew + 1 + s] + at) = slots[s];
  }
};

/// Buffers: control, value, variable.
struct Assign {
  Index quads;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, buffers.as<Control>(0)->halted ? 0 : quads, [&](Index index) {
      copy_unit(kQuadBytes, buffers.addresses[2], index, buffers.addresses[1], index);
    });
  }
};

/// Buffers: control, value, float64 total.
struct AddToTotal {
  Index size;
  DType dtype;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, buffers.as<Control>(0)->halted ? 0 : size, [&](Index index) {
      buffers.as<double>(2)[index] += with_element_type(
          dtype, [&]<class T>() { return converted<double>(buffers.as<T>(1)[index]); });
    });
  }
};

/// The last task of every step. Buffers: control.
struct Advance {
  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    for_each_index(part, 1, [&](Index /*index*/) {
      Control& control = *buffers.as<Control>(0);
      control.position = (control.position + 1) % control.ring.length;
      ++control.random_step;
      if (!control.halted) ++control.finished_steps;
      control.is_past_halt = control.halted;
    });
  }
};

}  // namespace cnnkit::cuda

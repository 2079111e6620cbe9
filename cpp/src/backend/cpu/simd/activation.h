// Activations at the end of other loops. ReLU and ReLU6 are bounds, which cost nothing while the
// sums are in registers. The others need registers of their own, so they pass over a stored tile.
#pragma once

#include "backend/cpu/simd/math.h"

namespace cnnkit::cpu::CNNKIT_SET {

/// Infinite unless the activation is ReLU or ReLU6.
struct Bounds {
  float low;
  float high;

  CNNKIT_SHARED explicit Bounds(Activation activation)
      : low(are_all_of(activation) ? 0.0F : -Math::kInfinity),
        high(activation == Activation::kRelu6 ? 6.0F : Math::kInfinity) {}
  CNNKIT_SHARED static bool are_all_of(Activation activation) {
    return activation == Activation::kRelu || activation == Activation::kRelu6;
  }
  CNNKIT_SHARED Vector operator()(Vector x) const { return clamp(x, low, high); }
};

CNNKIT_SHARED bool needs_own_pass(Activation activation) {
  return activation != Activation::kNone && !Bounds::are_all_of(activation);
}

/// Calls loop(function from vector to vector), so that each activation gets a loop of its own.
template <class Loop>
CNNKIT_SHARED void with_activation(Activation activation, Loop loop) {
  switch (activation) {
    case Activation::kSilu:
      return loop([](Vector x) CNNKIT_INLINE_LAMBDA { return x / (1.0F + Math::quick_exp(-x)); });
    case Activation::kHardSilu:
      return loop([](Vector x) CNNKIT_INLINE_LAMBDA {
        return x * (clamp(x + 3.0F, 0.0F, 6.0F) * (1.0F / 6));
      });
    case Activation::kGelu:
      return loop([](Vector x)
                      CNNKIT_INLINE_LAMBDA { return compute<Math, Function::kGelu>(x, x, x); });
    default:
      return loop(Bounds(activation));
  }
}

/// In place.
[[gnu::noinline]] inline void activate_rows(Activation activation, float* matrix, Places places,
                                            Range rows, int64_t columns) {
  with_activation(activation, [=](auto activate) CNNKIT_INLINE_LAMBDA {
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      float* row = matrix + places.of(i);
      int64_t at = 0;
      for (; at + kLanes <= columns; at += kLanes) store(row + at, activate(load(row + at)));
      if (at < columns) store_first(row + at, activate(load(row + at)), columns - at);
    }
  });
}

}  // namespace cnnkit::cpu::CNNKIT_SET

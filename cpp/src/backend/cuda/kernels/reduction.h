// Reductions along an axis, always in the same order, so that runs repeat bit for bit.
#pragma once

#include <type_traits>

#include "backend/cuda/kernels/basics.h"
#include "ops/functions.h"

namespace cnnkit::cuda {

// An accumulator is made of one Element (`of`) or of none (`empty`), takes in another (`merge`),
// and writes the Result for `count` elements (`store`). Whole numbers come as int64.

template <class T>
CNNKIT_KERNEL T lowest() {
  if constexpr (std::is_integral_v<T>) {
    return INT64_MIN;
  } else {
    return -INFINITY;
  }
}

template <Function kFunction, class T>
struct Combination {
  using Element = T;
  using Result = T;
  T value;

  CNNKIT_KERNEL static Combination empty() {
    if (kFunction == Function::kMaximum) return {lowest<T>()};
    return {kFunction == Function::kMultiply ? T{1} : T{0}};
  }
  CNNKIT_KERNEL static Combination of(T x, Index /*position*/) { return {x}; }
  CNNKIT_KERNEL void merge(const Combination& other) {
    if constexpr (std::is_integral_v<T>) {
      value = compute_whole<kFunction>(value, other.value, T{0});
    } else {
      value = compute<ScalarMath, kFunction>(value, other.value, 0.0F);
    }
  }
  CNNKIT_KERNEL void store(T* result, Index /*outputs*/, Index /*count*/) const { *result = value; }
};

template <class T>
using Sum = Combination<Function::kAdd, T>;
template <class T>
using Maximum = Combination<Function::kMaximum, T>;
template <class T>
using Product = Combination<Function::kMultiply, T>;

struct LargestMagnitude : Maximum<float> {
  CNNKIT_KERNEL static LargestMagnitude empty() { return {{0.0F}}; }
  CNNKIT_KERNEL static LargestMagnitude of(float x, Index /*position*/) { return {{fabsf(x)}}; }
};

/// The first NaN, or else the first of the largest.
template <class T>
struct Argmax {
  using Element = T;
  using Result = int32_t;
  T value;
  Index position;

  CNNKIT_KERNEL static Argmax empty() { return {lowest<T>(), INT32_MAX}; }
  CNNKIT_KERNEL static Argmax of(T x, Index at) { return {x, at}; }
  CNNKIT_KERNEL void merge(const Argmax& other) {
    const bool is_nan = value != value;
    const bool other_is_nan = other.value != other.value;
    const bool ties = other.value == value || (is_nan && other_is_nan);
    if (ties ? other.position < position : other_is_nan || other.value > value) *this = other;
  }
  CNNKIT_KERNEL void store(int32_t* result, Index /*outputs*/, Index /*count*/) const {
    *result = position;
  }
};

/// In float64, so that a mean far larger than the spread costs the variance no digits.
struct Moments {
  using Element = float;
  using Result = float;
  double sum;
  double squares;

  CNNKIT_KERNEL static Moments empty() { return {0, 0}; }
  CNNKIT_KERNEL static Moments of(double x, Index /*position*/) { return {x, x * x}; }
  CNNKIT_KERNEL void merge(const Moments& other) {
    sum += other.sum;
    squares += other.squares;
  }
  CNNKIT_KERNEL void store(float* result, Index outputs, Index count) const {
    const double mean = sum / count;
    const double variance = squares / count - mean * mean;
    result[0] = static_cast<float>(mean);
    result[outputs] = variance < 0 ? 0.0F : static_cast<float>(variance);
  }
};

/// Reduces the middle axis of (outer, length, inner). Buffers: input, result.
///
/// A long axis is cut into `pieces`. The result is then (outer, pieces, inner) accumulators, which
/// a second Reduce merges.
template <class Accumulator>
struct Reduce {
  static_assert(sizeof(Accumulator) * kThreads <= kSharedFloats * sizeof(float));

  Index results;  ///< outer * pieces * inner
  Index length;
  Divisor inner;
  Divisor pieces;
  /// How many threads share one result: a power of two.
  Index depth;
  /// The length before any piece was reduced.
  Index count;
  bool reads_accumulators;

  template <class Part>
  CNNKIT_KERNEL void run(const Part& part, Buffers buffers) const {
    auto* shared = reinterpret_cast<Accumulator*>(part.shared);
    const Index width = kThreads / depth;
    // Neighbouring threads read neighbouring elements.
    const bool along = inner.value() == 1;
    const auto level_of = [&](int thread) { return along ? thread % depth : thread / width; };
    const auto column_of = [&](int thread) { return along ? thread / depth : thread % width; };

    for (Index first = part.number * width; first < results; first += part.count * width) {
      part.each([&](int thread) {
        const Index result = first + column_of(thread);
        shared[thread] =
            result < results ? accumulate(buffers, result, level_of(thread)) : Accumulator::empty();
      });
      for (Index half = depth / 2; half > 0; half /= 2) {
        const Index distance = along ? half : half * width;
        part.each([&](int thread) {
          const bool is_lower = along ? (thread & (depth - 1)) < half : thread < distance;
          if (is_lower) shared[thread].merge(shared[thread + distance]);
        });
      }
      part.each([&](int thread) {
        const Index result = first + column_of(thread);
        if (level_of(thread) > 0 || result >= results) return;
        if (pieces.value() > 1) {
          buffers.as<Accumulator>(1)[result] = shared[thread];
        } else {
          shared[thread].store(buffers.as<typename Accumulator::Result>(1) + result, results,
                               count);
        }
      });
    }
  }

 private:
  CNNKIT_KERNEL Accumulator accumulate(Buffers buffers, Index result, Index level) const {
    const Index column = inner.split(result);
    const Index piece = pieces.split(result);
    const Index start = result * length * inner.value() + column;
    const Index stride = pieces.value() * depth;
    Accumulator total = Accumulator::empty();
    if (reads_accumulators) {
      const auto* partial = buffers.as<Accumulator>(0);
      CNNKIT_KERNEL_UNROLL
      for (Index at = piece * depth + level; at < length; at += stride) {
        total.merge(partial[start + at * inner.value()]);
      }
    } else {
      const auto* input = buffers.as<typename Accumulator::Element>(0);
      CNNKIT_KERNEL_UNROLL
      for (Index at = piece * depth + level; at < length; at += stride) {
        total.merge(Accumulator::of(input[start + at * inner.value()], at));
      }
    }
    return total;
  }
};

}  // namespace cnnkit::cuda

// What every kernel is made of.
//
// A kernel is a plain struct of parameters with a method run(part, buffers). It does its work in
// phases: part.each(f) calls f(thread) for every thread of one block, and then all of them wait.
// On a GPU that is a call and a barrier; in the tests it is a loop, so both run the same code.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"

#ifdef __CUDACC__
#define CNNKIT_KERNEL __device__ __forceinline__
/// For a rare path, which should not take registers from the common one.
#define CNNKIT_KERNEL_APART __device__ __noinline__
#define CNNKIT_KERNEL_UNROLL _Pragma("unroll 4")
#else
#define CNNKIT_KERNEL inline
#define CNNKIT_KERNEL_APART inline
#define CNNKIT_KERNEL_UNROLL
#endif

namespace cnnkit::cuda {

inline constexpr int kThreads = 512;
/// Fixed, and not taken from the card, so that every card adds in the same order.
inline constexpr int kMostBlocks = 512;
/// Fewer where each block leaves a partial result that a single block then has to read.
inline constexpr int kMostSummingBlocks = 256;
inline constexpr int kSharedFloats = 16 * kThreads;

/// 32-bit arithmetic is several times faster on a GPU. The limit leaves room for a last stride.
using Index = int32_t;
inline constexpr int64_t kMostElements = (int64_t{1} << 31) - (int64_t{1} << 23);

/// The addresses that a task is given. Most hold floats.
struct Buffers {
  std::byte* const* addresses;

  template <class T>
  CNNKIT_KERNEL T* as(int number) const {
    return reinterpret_cast<T*>(addresses[number]);
  }
  CNNKIT_KERNEL float* operator[](int number) const { return as<float>(number); }
};

inline int blocks_for(int64_t items, int most = kMostBlocks) {
  return static_cast<int>(smaller(larger(1, ceil_div(items, kThreads)), most));
}

/// Division by a multiplication (Granlund and Montgomery), for numbers from 0 to 2^31 - 1.
class Divisor {
 public:
  Divisor() = default;
  Divisor(int64_t value) : value_(static_cast<Index>(value)), shift_(0) {
    while ((int64_t{1} << shift_) < value) ++shift_;
    const uint64_t excess = (uint64_t{1} << shift_) - value;
    multiplier_ = static_cast<uint32_t>((excess << 32U) / value + 1);
  }

  CNNKIT_SHARED Index value() const { return value_; }
  CNNKIT_SHARED Index quotient(Index number) const {
    const auto bits = static_cast<uint32_t>(number);
    const auto high = static_cast<uint32_t>((uint64_t{bits} * multiplier_) >> 32U);
    return static_cast<Index>((high + bits) >> shift_);
  }
  /// Returns the remainder, and leaves the quotient in `number`.
  CNNKIT_SHARED Index split(Index& number) const {
    const Index whole = number;
    number = quotient(whole);
    return whole - number * value_;
  }

 private:
  Index value_;
  uint32_t shift_;
  uint32_t multiplier_;
};

/// The most that one instruction moves. Every buffer starts at a multiple of it.
inline constexpr int kQuadBytes = 16;

/// Adjacent elements that move together. Every buffer is padded to a whole four, and a whole Quad.
template <int kCount, class T = float>
struct alignas(smaller(kCount * sizeof(T), kQuadBytes)) Lanes {
  T lane[kCount];
};
using Quad = Lanes<4>;

template <int kCount, class T>
CNNKIT_KERNEL Lanes<kCount, T>& lanes_at(T* address) {
  return *reinterpret_cast<Lanes<kCount, T>*>(address);
}

/// target[to] = source[from], for elements of 1, 2, 4, 8 or kQuadBytes bytes.
CNNKIT_KERNEL void copy_unit(int bytes, std::byte* target, int64_t to, const std::byte* source,
                             int64_t from) {
  const auto copy = [&]<class T>() {
    reinterpret_cast<T*>(target)[to] = reinterpret_cast<const T*>(source)[from];
  };
  if (bytes == kQuadBytes) return copy.operator()<Lanes<4, uint32_t>>();
  if (bytes == 4) return copy.operator()<uint32_t>();
  if (bytes == 8) return copy.operator()<uint64_t>();
  bytes == 2 ? copy.operator()<uint16_t>() : copy.operator()<uint8_t>();
}

/// Shares the indices below `count` among all the threads of all parts.
template <class Part, class Visit>
CNNKIT_KERNEL void for_each_index(const Part& part, Index count, const Visit& visit) {
  part.each([&](int thread) {
    const Index stride = part.count * kThreads;
    for (Index index = part.number * kThreads + thread; index < count; index += stride) {
      visit(index);
    }
  });
}

/// Calls visit.operator()<number>(), which makes a constant of a number below kEnd.
template <int kEnd, int kBegin = 0, class Visit>
CNNKIT_KERNEL void with_constant(int number, const Visit& visit) {
  constexpr int kMiddle = (kBegin + kEnd) / 2;
  if constexpr (kMiddle == kBegin) {
    visit.template operator()<kBegin>();
  } else if (number < kMiddle) {
    with_constant<kMiddle, kBegin>(number, visit);
  } else {
    with_constant<kEnd, kMiddle>(number, visit);
  }
}

/// The `Math` of ops/functions.h and ops/update_rules.h for one float.
struct ScalarMath {
  using Real = float;
  CNNKIT_SHARED static float splat(float x) { return x; }
  CNNKIT_SHARED static float abs(float x) { return fabsf(x); }
  CNNKIT_SHARED static float exp(float x) { return expf(x); }
  CNNKIT_SHARED static float expm1(float x) { return expm1f(x); }
  CNNKIT_SHARED static float log(float x) { return logf(x); }
  CNNKIT_SHARED static float log1p(float x) { return log1pf(x); }
  CNNKIT_SHARED static float sqrt(float x) { return sqrtf(x); }
  CNNKIT_SHARED static float sin(float x) { return sinf(x); }
  CNNKIT_SHARED static float cos(float x) { return cosf(x); }
  CNNKIT_SHARED static float erf(float x) { return erff(x); }
  CNNKIT_SHARED static float floor(float x) { return floorf(x); }
  CNNKIT_SHARED static float round(float x) { return rintf(x); }
  CNNKIT_SHARED static float tanh(float x) { return tanhf(x); }
  CNNKIT_SHARED static float pow(float base, float exponent) { return powf(base, exponent); }
};

CNNKIT_SHARED bool is_finite(float x) { return fabsf(x) < INFINITY; }

}  // namespace cnnkit::cuda

// Small integer helpers.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define CNNKIT_SHARED __host__ __device__ __forceinline__
#else
/// Code that every back end and instruction set compiles for itself. It is always inlined, so the
/// linker can never pick an AVX-512 copy for a CPU without it.
#define CNNKIT_SHARED [[gnu::always_inline]] inline
#endif

namespace cnnkit {

CNNKIT_SHARED constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
CNNKIT_SHARED constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
CNNKIT_SHARED constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
CNNKIT_SHARED constexpr int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  CNNKIT_SHARED int64_t size() const { return end - begin; }
};

/// Part `index` of `parts` even parts of [0, count), cut at multiples of `grain`.
CNNKIT_SHARED Range share_of(int64_t count, int64_t index, int64_t parts, int64_t grain = 1) {
  if (parts == 1) return {0, count};
  const int64_t grains = ceil_div(count, grain);
  return {smaller(count, grains * index / parts * grain),
          smaller(count, grains * (index + 1) / parts * grain)};
}

}  // namespace cnnkit

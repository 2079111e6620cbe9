// The vector type of the instruction set being compiled. All intrinsics are in this file.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "backend/cpu/routines.h"

#define CNNKIT_INLINE_LAMBDA __attribute__((always_inline))
#define CNNKIT_UNROLL _Pragma("GCC unroll 16")

namespace cnnkit::cpu::CNNKIT_SET {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;
#else
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;
#endif

using Vector [[gnu::vector_size(4 * kLanes)]] = float;
using Ints [[gnu::vector_size(4 * kLanes)]] = int32_t;
using Bits [[gnu::vector_size(4 * kLanes)]] = uint32_t;
using Doubles [[gnu::vector_size(4 * kLanes)]] = double;
/// The bits of bfloat16 numbers.
using Bfloat16s [[gnu::vector_size(2 * kLanes)]] = uint16_t;
/// The channels of a pixel.
using Quad [[gnu::vector_size(16)]] = float;

/// Subtracting zero keeps the sign of -0, so the compiler drops it and leaves a broadcast.
CNNKIT_SHARED Vector splat(float value) { return value - Vector{}; }

template <class T = Vector>
CNNKIT_SHARED T load(const void* source) {
  T value;
  __builtin_memcpy(&value, source, sizeof(T));
  return value;
}

CNNKIT_SHARED void store(float* target, Vector value) {
  // A store of floats, unlike memcpy, cannot alias the pointers and counts that a loop holds.
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
  *reinterpret_cast<Unaligned*>(target) = value;
}

CNNKIT_SHARED Quad load_four_bytes(const uint8_t* source) {
#if defined(__AVX2__)
  return _mm_cvtepi32_ps(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(load<int32_t>(source))));
#else
  using Bytes [[gnu::vector_size(4)]] = uint8_t;
  using Wholes [[gnu::vector_size(16)]] = int32_t;
  return __builtin_convertvector(__builtin_convertvector(load<Bytes>(source), Wholes), Quad);
#endif
}

/// Two or four adjacent floats, again and again.
template <int kCount>
CNNKIT_SHARED Vector load_repeated(const float* source) {
  if constexpr (kCount == 2) {
    using Pairs [[gnu::vector_size(4 * kLanes)]] = uint64_t;
    return reinterpret_cast<Vector>(Pairs{} + load<uint64_t>(source));
  } else {
#if defined(__AVX512F__)
    return _mm512_maskz_broadcast_f32x4(0xFFFF, load<Quad>(source));
#elif defined(__AVX2__)
    return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(source));
#else
    return load(source);
#endif
  }
}

/// 0, 1, 2, ...
CNNKIT_SHARED Ints lane_numbers() {
  static constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(kNumbers);
}

/// Stores the first `count` lanes, or all if there are fewer.
CNNKIT_SHARED void store_first(float* target, Vector value, int64_t count) {
  if (count >= kLanes) [[likely]]
    return store(target, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(target, static_cast<__mmask16>((1U << count) - 1), value);
#else
  // AVX2's masked store is microcoded on AMD, so the lanes go out in pieces of 4, 2 and 1.
  const auto* lanes = reinterpret_cast<const char*>(&value);
  CNNKIT_UNROLL
  for (int piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    __builtin_memcpy(target, lanes, piece * sizeof(float));
    target += piece;
    lanes += piece * sizeof(float);
  }
#endif
}

/// store_first with a count that many stores share.
class LaneCount {
 public:
#if defined(__AVX512F__)
  CNNKIT_SHARED explicit LaneCount(int64_t count)
      : mask_(static_cast<__mmask16>((1U << count) - 1)) {}
  CNNKIT_SHARED void store(float* target, Vector value) const {
    _mm512_mask_storeu_ps(target, mask_, value);
  }
  CNNKIT_SHARED void store(void* target, Bfloat16s value) const {
    _mm256_mask_storeu_epi16(target, mask_, reinterpret_cast<__m256i>(value));
  }

 private:
  __mmask16 mask_;
#else
  CNNKIT_SHARED explicit LaneCount(int64_t count) : count_(count) {}
  CNNKIT_SHARED void store(float* target, Vector value) const {
    store_first(target, value, count_);
  }
  CNNKIT_SHARED void store(void* target, Bfloat16s value) const {
    __builtin_memcpy(target, &value, count_ * sizeof(uint16_t));
  }

 private:
  int64_t count_;
#endif
};

/// With shorter vectors, rounding and widening take as long as the memory that they save.
inline constexpr bool kStoresNarrow = kLanes == 16;

CNNKIT_SHARED Vector widen(Bfloat16s numbers) {
#if defined(__AVX512F__)
  const auto bits = reinterpret_cast<Bits>(
      _mm512_maskz_cvtepu16_epi32(0xFFFF, reinterpret_cast<__m256i>(numbers)));
#else
  const auto bits = __builtin_convertvector(numbers, Bits);
#endif
  return reinterpret_cast<Vector>(bits << 16U);
}

/// To the nearest bfloat16, and ties to even. A NaN must be quiet, as those of arithmetic are.
CNNKIT_SHARED Vector round_to_bfloat16(Vector x) {
  const auto bits = reinterpret_cast<Bits>(x);
  const Bits raised = x == x ? bits + 0x7FFFU + (bits >> 16U & 1U) : bits;
  return reinterpret_cast<Vector>(raised & 0xFFFF0000U);
}

/// For numbers that are rounded already.
CNNKIT_SHARED Bfloat16s narrow(Vector x) {
  return __builtin_convertvector(reinterpret_cast<Bits>(x) >> 16U, Bfloat16s);
}

/// The same pointer, with all that the compiler knew of it forgotten.
template <class T>
CNNKIT_SHARED T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// Into a register. Left alone, the compiler may load it again for each use.
CNNKIT_SHARED Vector load_once(const float* source) {
  Vector value = load(source);
#ifdef __x86_64__
  asm("" : "+v"(value));
#endif
  return value;
}

/// `value` in the first `count` lanes, and `rest` in the others.
CNNKIT_SHARED Vector keep_first(Vector value, int64_t count, float rest = 0.0F) {
  return lane_numbers() < static_cast<int32_t>(smaller(count, kLanes)) ? value : splat(rest);
}

/// A bit for each lane of a comparison that holds.
CNNKIT_SHARED uint32_t lane_bits(Ints holds) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(reinterpret_cast<__m512i>(holds));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(reinterpret_cast<Vector>(holds));
#else
  const Ints bits = holds & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

/// Lane i of the result is lane `from[i]` of x. Only the low bits of an index count.
CNNKIT_SHARED Vector permute(Vector x, Ints from) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xFFFF, reinterpret_cast<__m512i>(from), x);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(x, reinterpret_cast<__m256i>(from));
#else
  from &= kLanes - 1;
  return Vector{x[from[0]], x[from[1]], x[from[2]], x[from[3]]};
#endif
}

CNNKIT_SHARED Vector square_root(Vector x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xFFFF, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__x86_64__)
  return _mm_sqrt_ps(x);
#elif defined(__aarch64__)
  return vsqrtq_f32(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

/// NaN passes through.
CNNKIT_SHARED Vector clamp(Vector x, float low, float high) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xFFFF, splat(high), _mm512_maskz_max_ps(0xFFFF, splat(low), x));
#elif defined(__AVX2__)
  return _mm256_min_ps(splat(high), _mm256_max_ps(splat(low), x));
#else
  return x < low ? splat(low) : (x > high ? splat(high) : x);
#endif
}

/// 2^x, given a function that computes it from 0 to 1.
template <class Fraction>
CNNKIT_SHARED Vector two_to_the(Vector x, Fraction of_fraction) {
#if defined(__AVX512F__)
  constexpr int kDown = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
  return _mm512_maskz_scalef_ps(0xFFFF, of_fraction(_mm512_maskz_reduce_ps(0xFFFF, x, kDown)), x);
#else
  // A sum with it holds a whole number in its low bits, there with the bias of an exponent.
  constexpr float kRounder = 0x1.8p23F + 127;
  x = clamp(x, -126.75F, 128.5F);
  const Vector rounded = (x - 0.5F) + kRounder;
  return of_fraction(x - (rounded - kRounder)) *
         reinterpret_cast<Vector>(reinterpret_cast<Bits>(rounded) << 23U);
#endif
}

CNNKIT_SHARED Vector power_of_two(Ints exponent) {
  return reinterpret_cast<Vector>((reinterpret_cast<Bits>(exponent) + 127U) << 23U);
}

/// The exponent comes in both forms, and may lie beyond that of any float.
CNNKIT_SHARED Vector times_power_of_two(Vector x, [[maybe_unused]] Vector whole,
                                        [[maybe_unused]] Ints exponent) {
#if defined(__AVX512F__)
  return _mm512_maskz_scalef_ps(0xFFFF, x, whole);
#else
  const Ints half = exponent >> 1;
  return x * power_of_two(half) * power_of_two(exponent - half);
#endif
}

#ifdef CNNKIT_BFLOAT16_PAIRS
inline constexpr bool kHasNarrowProduct = false;

// Here each "float" that a product reads holds two bfloat16 numbers, neighbours along the depth.
inline constexpr int kNumbersInFactor = 2;

CNNKIT_SHARED Vector load_factor(const void* source) {
  return reinterpret_cast<Vector>(Bits{} + load<uint32_t>(source));
}

CNNKIT_SHARED Vector add_products(Vector sum, Vector a, Vector b) {
  return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}

/// The lanes of `low`, and then those of `high`.
CNNKIT_SHARED Vector round_in_sequence(Vector low, Vector high) {
  return reinterpret_cast<Vector>(_mm512_cvtne2ps_pbh(high, low));
}

/// One after the other, as a product reads them.
CNNKIT_SHARED void store_factors(float* target, Vector first, Vector second) {
  store(target, round_in_sequence(first, second));
}

/// Each lane of `even` with that of `odd`.
CNNKIT_SHARED Vector round_in_pairs(Vector even, Vector odd) {
  const Ints order = lane_numbers() * 0x10001 + (kLanes << 16);
  return reinterpret_cast<Vector>(_mm512_permutexvar_epi16(
      reinterpret_cast<__m512i>(order), reinterpret_cast<__m512i>(round_in_sequence(even, odd))));
}

/// The lower (kHalf = 0) or upper numbers of two vectors that are rounded in sequence.
template <int kHalf>
CNNKIT_SHARED Vector pair_up(Vector even, Vector odd) {
  const Ints order = (lane_numbers() + kHalf * kLanes) * 0x10001 + (2 * kLanes << 16);
  return reinterpret_cast<Vector>(_mm512_permutex2var_epi16(reinterpret_cast<__m512i>(even),
                                                            reinterpret_cast<__m512i>(order),
                                                            reinterpret_cast<__m512i>(odd)));
}
#else
inline constexpr bool kHasNarrowProduct = kLanes >= 8;
inline constexpr int kNumbersInFactor = 1;

CNNKIT_SHARED Vector load_factor(const void* source) { return splat(load<float>(source)); }
CNNKIT_SHARED Vector add_products(Vector sum, Vector a, Vector b) { return sum + a * b; }
CNNKIT_SHARED void store_factors(float* target, Vector first, Vector second) {
  store(target, first);
  store(target + kLanes, second);
}
#endif

CNNKIT_SHARED Vector rectify(Vector x) { return x < 0.0F ? Vector{} : x; }

template <int... kIndices>
struct Indices {};

template <int kCount, int... kIndices>
constexpr auto count_to() {
  if constexpr (kCount == 0) {
    return Indices<kIndices...>{};
  } else {
    return count_to<kCount - 1, kCount - 1, kIndices...>();
  }
}

/// The lower (kHalf = 0) or upper halves of two vectors, lane by lane in turn.
template <int kHalf, int... kLane>
CNNKIT_SHARED Vector interleave(Vector a, Vector b, Indices<kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
}

CNNKIT_SHARED void transpose(Vector (&rows)[kLanes]) {
  CNNKIT_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Vector mixed[kLanes];
    CNNKIT_UNROLL
    for (int i = 0; i < kLanes; i += 2) {
      mixed[i] = interleave<0>(rows[i / 2], rows[i / 2 + kLanes / 2], count_to<kLanes>());
      mixed[i + 1] = interleave<1>(rows[i / 2], rows[i / 2 + kLanes / 2], count_to<kLanes>());
    }
    CNNKIT_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

template <int kDistance, int... kLane>
CNNKIT_SHARED Vector swap_lanes(Vector x, Indices<kLane...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (kLane ^ kDistance)...);
}

/// Combines all the lanes pairwise.
template <int kDistance = kLanes / 2, class Combine>
CNNKIT_SHARED float fold_lanes(Vector x, Combine combine) {
  if constexpr (kDistance == 0) {
    return x[0];
  } else {
    return fold_lanes<kDistance / 2>(combine(x, swap_lanes<kDistance>(x, count_to<kLanes>())),
                                     combine);
  }
}

/// The columns from `first_column` on, over some of the rows and of the depth.
struct NarrowBlock {
  Range rows;
  Range depth;
  int64_t first_column;
  const float* b;
};
using NarrowLoop = void (*)(const Product&, const NarrowBlock&);

/// A product's last columns that take several lanes each, which may be none.
struct NarrowPart {
  int64_t columns = 0;
  NarrowLoop loop = nullptr;
};

NarrowPart narrow_part(const Product& product);
void multiply(const Product& product);
void multiply_lines(const Product& product, const Lines& lines);
SmallTileRoutines small_tile_routines();
void pair_tiles(const TilePairing& pairing);

// Each file of this folder fills in its part of the table.
void add_attention(Routines& routines);
void add_standardizing(Routines& routines);
void add_normalizing(Routines& routines);
void add_staged_depthwise(Routines& routines);
void add_product(Routines& routines);
void add_winograd(Routines& routines);
void add_survey(Routines& routines);
void add_elementwise(Routines& routines);
void add_reductions(Routines& routines);
void add_resampling(Routines& routines);
void add_windows(Routines& routines);
void add_window_lines(Routines& routines);
void add_channel_scaling(Routines& routines);

}  // namespace cnnkit::cpu::CNNKIT_SET

// Elementary functions on vectors: range reduction, then a Taylor series. Errors are near 1e-7.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace cnnkit::cpu::CNNKIT_SET {

struct Math {
  using Real = Vector;

  static constexpr float kInfinity = __builtin_inff();
  static constexpr float kNaN = __builtin_nanf("");
  // ln 2 in two parts, the first so short that its multiples are exact.
  static constexpr float kLog2High = 0x1.62p-1F;
  static constexpr float kLog2Low = static_cast<float>(0.6931471805599453 - 0x1.62p-1);

  CNNKIT_SHARED static Vector splat(float value) { return CNNKIT_SET::splat(value); }
  CNNKIT_SHARED static Vector sqrt(Vector x) { return square_root(x); }
  CNNKIT_SHARED static Vector abs(Vector x) { return as_floats(as_bits(x) & 0x7FFFFFFFU); }

  /// Ties go to the even neighbour. Floats from 2^23 up are whole already.
  CNNKIT_SHARED static Vector round(Vector x) {
    return abs(x) < 0x1p23F ? with_sign_of(x, (abs(x) + 0x1p23F) - 0x1p23F) : x;
  }

  CNNKIT_SHARED static Vector floor(Vector x) {
    const Vector nearest = round(x);
    return nearest > x ? nearest - 1.0F : nearest;
  }

  CNNKIT_SHARED static Vector exp(Vector x) {
    const Exponential parts = split_exponential(clamp(x, -104.0F, 89.0F));
    return times_power_of_two(1.0F + parts.rest, parts.whole, parts.exponent);
  }

  /// e^x with less work. Its relative error grows with |x|, by 1e-7 for each unit.
  CNNKIT_SHARED static Vector quick_exp(Vector x) {
    return two_to_the(x * 1.44269504F, [](Vector fraction) CNNKIT_INLINE_LAMBDA {
      return polynomial(fraction, 1.0F, 0.693151312F, 0.24016445F, 0.0557999139F, 0.00901702925F,
                        0.00186713057F);
    });
  }

  CNNKIT_SHARED static Vector sigmoid(Vector x) { return 1.0F / (1.0F + quick_exp(-x)); }

  CNNKIT_SHARED static Vector expm1(Vector x) { return 2.0F * half_expm1(clamp(x, -20.0F, 89.0F)); }

  CNNKIT_SHARED static Vector tanh(Vector x) {
    const Vector grown = half_expm1(clamp(x + x, -20.0F, 20.0F));
    return grown / (grown + 1.0F);
  }

  CNNKIT_SHARED static Vector log(Vector x) {
    // x = 2^exponent * mantissa, with the mantissa between 1/sqrt(2) and sqrt(2).
    constexpr uint32_t kRootHalfBits = 0x3F3504F3U;
    const Bits shifted = as_bits(x) - kRootHalfBits;
    const Vector exponent = __builtin_convertvector(reinterpret_cast<Ints>(shifted) >> 23, Vector);
    const Vector mantissa = as_floats((shifted & 0x007FFFFFU) + kRootHalfBits);
    const Vector s = (mantissa - 1.0F) / (mantissa + 1.0F);
    const Vector series = s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
    const Vector finite = exponent * kLog2High + (series + exponent * kLog2Low);
    const Vector positive = x < kInfinity ? finite : x;
    return x > 0.0F ? positive : (x == 0.0F ? splat(-kInfinity) : splat(kNaN));
  }

  /// The second term restores what rounding 1 + x lost.
  CNNKIT_SHARED static Vector log1p(Vector x) {
    const Vector sum = 1.0F + x;
    return log(sum) + (abs(x) < 0.5F ? (x - (sum - 1.0F)) / sum : Vector{});
  }

  CNNKIT_SHARED static Vector pow(Vector base, Vector exponent) {
    const Vector magnitude = abs(base) == 1.0F ? abs(base) : exp(exponent * log(abs(base)));
    const Vector half = exponent * 0.5F;
    const Vector of_fraction =
        base == -kInfinity ? magnitude : (base == 0.0F ? magnitude : splat(kNaN));
    const Vector of_negative =
        round(exponent) != exponent ? of_fraction : (round(half) == half ? magnitude : -magnitude);
    return exponent == 0.0F ? splat(1.0F)
                            : (reinterpret_cast<Ints>(base) < 0 ? of_negative : magnitude);
  }

  CNNKIT_SHARED static Vector sin(Vector x) {
    const Vector half_turns = round(x * kInversePi);
    return with_large_angles(x, signed_sine(x, half_turns, half_turns),
                             [](float angle) { return __builtin_sinf(angle); });
  }

  CNNKIT_SHARED static Vector cos(Vector x) {
    const Vector half_turns = round(x * kInversePi + 0.5F);
    return with_large_angles(x, signed_sine(x, half_turns - 0.5F, half_turns),
                             [](float angle) { return __builtin_cosf(angle); });
  }

  /// Abramowitz and Stegun's formula 7.1.26, with the series where its absolute error would show.
  CNNKIT_SHARED static Vector erf(Vector x) {
    const Vector square = x * x;
    const Vector t = 1.0F / (1.0F + 0.3275911F * abs(x));
    const Vector tail =
        t * exp(-square) *
        polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F);
    const Vector series =
        1.128379167F * x *
        polynomial(square, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
    return square < 0.25F ? series : with_sign_of(x, 1.0F - tail);
  }

 private:
  static constexpr float kInversePi = 0.318309886F;

  CNNKIT_SHARED static Bits as_bits(Vector x) { return reinterpret_cast<Bits>(x); }
  CNNKIT_SHARED static Vector as_floats(Bits x) { return reinterpret_cast<Vector>(x); }

  CNNKIT_SHARED static Vector with_sign_of(Vector sign, Vector magnitude) {
    return as_floats(as_bits(magnitude) | (as_bits(sign) & 0x80000000U));
  }

  /// Coefficients from the constant term up.
  template <class... Higher>
  CNNKIT_SHARED static Vector polynomial([[maybe_unused]] Vector x, float lowest,
                                         Higher... higher) {
    if constexpr (sizeof...(higher) == 0) {
      return splat(lowest);
    } else {
      return polynomial(x, higher...) * x + lowest;
    }
  }

  /// e^x = 2^exponent * (1 + rest)
  struct Exponential {
    Ints exponent;
    /// The exponent as floats.
    Vector whole;
    Vector rest;
  };

  CNNKIT_SHARED static Exponential split_exponential(Vector x) {
    constexpr float kRounder = 0x1.8p23F;  // a sum with it holds a whole number in its low bits
    const Vector rounded = x * 1.44269504F + kRounder;
    const Vector whole = rounded - kRounder;
    const Vector r = (x - whole * kLog2High) - whole * kLog2Low;
    const Vector higher =
        polynomial(r, 0.5F, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040);
    return {reinterpret_cast<Ints>(as_bits(rounded) - as_bits(splat(kRounder))), whole,
            r + r * r * higher};
  }

  /// Half, since the power of two may overflow where e^x does not.
  CNNKIT_SHARED static Vector half_expm1(Vector x) {
    const Exponential parts = split_exponential(x);
    const Vector scale = power_of_two(parts.exponent - 1);
    return scale * parts.rest + (scale - 0.5F);
  }

  /// Three floats hold too little of pi for large angles, so the C library takes those lanes.
  template <class Exact>
  CNNKIT_SHARED static Vector with_large_angles(Vector x, Vector result, Exact exact) {
    const Vector is_large = abs(x) > 1e4F ? splat(1.0F) : Vector{};
    if (fold_lanes(is_large, [](Vector a, Vector b) { return a + b; }) == 0) return result;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (is_large[lane] != 0) result[lane] = exact(x[lane]);
    }
    return result;
  }

  /// sin(x - pi * removed), negated where `parity` is odd.
  CNNKIT_SHARED static Vector signed_sine(Vector x, Vector removed, Vector parity) {
    constexpr float kPiHigh = 0x1.92p1F;
    constexpr float kPiMiddle = 0x1.fb4p-11F;
    constexpr auto kPiLow = static_cast<float>(3.141592653589793 - 0x1.92p1 - 0x1.fb4p-11);
    const Vector r = ((x - removed * kPiHigh) - removed * kPiMiddle) - removed * kPiLow;
    const Vector sine = r * polynomial(r * r, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040,
                                       1.0F / 362880, -1.0F / 39916800.0F);
    const Vector bounded = clamp(sine, -1.0F, 1.0F);
    return round(parity * 0.5F) == parity * 0.5F ? bounded : -bounded;
  }
};

}  // namespace cnnkit::cpu::CNNKIT_SET

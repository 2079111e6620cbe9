// The arithmetic of the elementwise ops, written once for SIMD vectors and for GPU threads.
#pragma once

#include <cstdint>

#include "base/arithmetic.h"

namespace cnnkit {

enum class Function : uint8_t {
  // One operand.
  kCopy,
  kNegative,
  kAbs,
  kSign,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSqrt,
  kRsqrt,
  kSquare,
  kSin,
  kCos,
  kErf,
  kFloor,
  kCeil,
  kRound,
  kRelu,
  kRelu6,
  kTanh,
  kSigmoid,
  kSoftplus,
  kUnitElu,
  kSilu,
  kGelu,
  // Two. A gradient takes the upstream gradient, then the output (the input, for SiLU and GELU).
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kQuotient,  // 0 where the dividend is, whatever the divisor
  kFloorDivide,
  kMod,
  kPower,
  kMaximum,
  kMinimum,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kLeakyRelu,
  kWeigh,
  kLogisticLoss,
  kReluGradient,
  kRelu6Gradient,
  kTanhGradient,
  kSigmoidGradient,
  kUnitEluGradient,
  kSiluGradient,
  kGeluGradient,
  // Three.
  kWhere,
  kClip,
  kMultiplyAdd,
  kScaleDifference,
  kLeakyReluGradient,  // as the other gradients, and then the slope
  // These draw random bits, so each back end runs them through the two functions at the end.
  kDropout,
  kRandomUniform,
};

inline constexpr int kPureFunctionCount = static_cast<int>(Function::kDropout);

CNNKIT_SHARED constexpr int operand_count(Function function) {
  if (function == Function::kRandomUniform) return 0;
  if (function < Function::kAdd || function == Function::kDropout) return 1;
  return function < Function::kWhere ? 2 : 3;
}

/// `Math` supplies the number type `Real`, `splat`, and the elementary functions.
/// NaN passes through ReLU, maximum, minimum and clip, so that the finite check sees it.
template <class Math, Function kFunction, class T = typename Math::Real>
CNNKIT_SHARED T compute(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
  [[maybe_unused]] constexpr float kRootHalf = 0.70710678F;
  [[maybe_unused]] constexpr float kNormalPeak = 0.39894228F;
  [[maybe_unused]] const T zero = Math::splat(0.0F);
  [[maybe_unused]] const T one = Math::splat(1.0F);
  using F = Function;
  // clang-format off
  if constexpr (kFunction == F::kCopy) return a;
  else if constexpr (kFunction == F::kNegative) return -a;
  else if constexpr (kFunction == F::kAbs) return Math::abs(a);
  else if constexpr (kFunction == F::kSign) return a > zero ? one : (a < zero ? -one : a);
  else if constexpr (kFunction == F::kExp) return Math::exp(a);
  else if constexpr (kFunction == F::kExpm1) return Math::expm1(a);
  else if constexpr (kFunction == F::kLog) return Math::log(a);
  else if constexpr (kFunction == F::kLog1p) return Math::log1p(a);
  else if constexpr (kFunction == F::kSqrt) return Math::sqrt(a);
  else if constexpr (kFunction == F::kRsqrt) return one / Math::sqrt(a);
  else if constexpr (kFunction == F::kSquare) return a * a;
  else if constexpr (kFunction == F::kSin) return Math::sin(a);
  else if constexpr (kFunction == F::kCos) return Math::cos(a);
  else if constexpr (kFunction == F::kErf) return Math::erf(a);
  else if constexpr (kFunction == F::kFloor) return Math::floor(a);
  else if constexpr (kFunction == F::kCeil) return -Math::floor(-a);
  else if constexpr (kFunction == F::kRound) return Math::round(a);
  else if constexpr (kFunction == F::kRelu) return a < zero ? zero : a;
  else if constexpr (kFunction == F::kRelu6) return compute<Math, F::kClip>(a, zero, one * 6.0F);
  else if constexpr (kFunction == F::kTanh) return Math::tanh(a);
  else if constexpr (kFunction == F::kSigmoid) return one / (one + Math::exp(-a));
  else if constexpr (kFunction == F::kSoftplus)
    return (a < zero ? zero : a) + Math::log1p(Math::exp(-Math::abs(a)));
  else if constexpr (kFunction == F::kUnitElu) return a < zero ? Math::expm1(a) : a;
  else if constexpr (kFunction == F::kSilu) return a / (one + Math::exp(-a));
  else if constexpr (kFunction == F::kGelu) return 0.5F * a * (one + Math::erf(a * kRootHalf));
  else if constexpr (kFunction == F::kAdd) return a + b;
  else if constexpr (kFunction == F::kSubtract) return a - b;
  else if constexpr (kFunction == F::kMultiply) return a * b;
  else if constexpr (kFunction == F::kDivide) return a / b;
  else if constexpr (kFunction == F::kQuotient) return a != zero ? a / b : zero;
  else if constexpr (kFunction == F::kFloorDivide) return Math::floor(a / b);
  else if constexpr (kFunction == F::kMod) return a - compute<Math, F::kWeigh>(Math::floor(a / b), b, b);
  else if constexpr (kFunction == F::kPower) return Math::pow(a, b);
  else if constexpr (kFunction == F::kMaximum) return b == b ? (a < b ? b : a) : b;
  else if constexpr (kFunction == F::kMinimum) return b == b ? (a > b ? b : a) : b;
  else if constexpr (kFunction == F::kEqual) return a == b ? one : zero;
  else if constexpr (kFunction == F::kNotEqual) return a != b ? one : zero;
  else if constexpr (kFunction == F::kLess) return a < b ? one : zero;
  else if constexpr (kFunction == F::kLessEqual) return a <= b ? one : zero;
  else if constexpr (kFunction == F::kLeakyRelu) return a < zero ? a * b : a;
  else if constexpr (kFunction == F::kWeigh) return a != zero ? a * b : zero;
  else if constexpr (kFunction == F::kLogisticLoss)
    return compute<Math, F::kWeigh>(b > zero ? one - a : -a, b, b) +
           Math::log1p(Math::exp(-Math::abs(b)));
  else if constexpr (kFunction == F::kReluGradient) return b > zero ? a : zero;
  else if constexpr (kFunction == F::kRelu6Gradient) return b > zero ? (b < 6.0F ? a : zero) : zero;
  else if constexpr (kFunction == F::kTanhGradient) return a != zero ? a * (one - b * b) : zero;
  else if constexpr (kFunction == F::kSigmoidGradient) return a != zero ? a * b * (one - b) : zero;
  else if constexpr (kFunction == F::kUnitEluGradient)
    return b > zero ? a : compute<Math, F::kWeigh>(a, b + one, b);
  else if constexpr (kFunction == F::kSiluGradient) {
    const T gate = compute<Math, F::kSigmoid>(b, b, b);
    return a != zero ? a * gate * (one + b * (one - gate)) : zero;
  } else if constexpr (kFunction == F::kGeluGradient) {
    const T density = kNormalPeak * Math::exp(-0.5F * b * b);
    return a != zero ? a * (0.5F + 0.5F * Math::erf(b * kRootHalf) + b * density) : zero;
  }
  else if constexpr (kFunction == F::kWhere) return a != zero ? b : c;
  else if constexpr (kFunction == F::kClip) return a < b ? b : (a > c ? c : a);
  else if constexpr (kFunction == F::kLeakyReluGradient) return b > zero ? a : a * c;
  else if constexpr (kFunction == F::kMultiplyAdd) return a * b + c;
  else return (a - b) * c;
  // clang-format on
}

CNNKIT_SHARED constexpr bool is_comparison(Function function) {
  return function >= Function::kEqual && function <= Function::kLessEqual;
}

/// Whether compute_whole has it.
CNNKIT_SHARED constexpr bool has_whole_form(Function function) {
  using F = Function;
  return function <= F::kSign || function == F::kSquare ||
         (function >= F::kFloor && function <= F::kRelu) ||
         (function >= F::kAdd && function <= F::kMultiply) ||
         (function >= F::kFloorDivide && function <= F::kLessEqual) || function == F::kWhere ||
         function == F::kClip;
}

/// On whole numbers, which wrap. Division rounds down, and by zero it gives 0, as in NumPy.
template <Function kFunction, class T>
CNNKIT_SHARED T compute_whole(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
  // Signed overflow is undefined, so sums and products are taken without a sign.
  [[maybe_unused]] const auto x = static_cast<uint64_t>(a);
  [[maybe_unused]] const auto y = static_cast<uint64_t>(b);
  [[maybe_unused]] const bool is_negative = static_cast<int64_t>(a) < 0;
  using F = Function;
  // clang-format off
  if constexpr (kFunction == F::kNegative) return static_cast<T>(0 - x);
  else if constexpr (kFunction == F::kAbs) return static_cast<T>(is_negative ? 0 - x : x);
  else if constexpr (kFunction == F::kSign) return static_cast<T>(is_negative ? -1 : a != 0);
  else if constexpr (kFunction == F::kSquare) return static_cast<T>(x * x);
  else if constexpr (kFunction == F::kRelu) return is_negative ? T{0} : a;
  else if constexpr (kFunction == F::kAdd) return static_cast<T>(x + y);
  else if constexpr (kFunction == F::kSubtract) return static_cast<T>(x - y);
  else if constexpr (kFunction == F::kMultiply) return static_cast<T>(x * y);
  else if constexpr (kFunction == F::kFloorDivide) {
    if (b == 0 || y == ~uint64_t{0}) return static_cast<T>(x * y);
    return static_cast<T>(a / b - (a % b != 0 && is_negative != (static_cast<int64_t>(b) < 0)));
  } else if constexpr (kFunction == F::kMod) {
    const auto quotient = static_cast<uint64_t>(compute_whole<F::kFloorDivide>(a, b, c));
    return static_cast<T>(b == 0 ? 0 : x - quotient * y);
  } else if constexpr (kFunction == F::kPower) {
    if (static_cast<int64_t>(b) < 0 && x != 1 && x != ~uint64_t{0}) return 0;
    uint64_t power = 1;
    for (uint64_t base = x, left = y; left > 0; left >>= 1U, base *= base) {
      if ((left & 1U) != 0) power *= base;
    }
    return static_cast<T>(power);
  }
  else if constexpr (kFunction == F::kMaximum) return a < b ? b : a;
  else if constexpr (kFunction == F::kMinimum) return a > b ? b : a;
  else if constexpr (kFunction == F::kEqual) return a == b;
  else if constexpr (kFunction == F::kNotEqual) return a != b;
  else if constexpr (kFunction == F::kLess) return a < b;
  else if constexpr (kFunction == F::kLessEqual) return a <= b;
  else if constexpr (kFunction == F::kWhere) return a != 0 ? b : c;
  else if constexpr (kFunction == F::kClip) return a < b ? b : (a > c ? c : a);
  else return a;
  // clang-format on
}

/// `bits` is what random_bits gave, as a float.
template <class T>
CNNKIT_SHARED T uniform_from(T bits) {
  return bits * 0x1p-24F;
}

template <class Math, class T = typename Math::Real>
CNNKIT_SHARED T drop_out(T x, T bits, float rate) {
  return bits < rate * 0x1p24F ? Math::splat(0.0F) : x * (1.0F / (1.0F - rate));
}

}  // namespace cnnkit

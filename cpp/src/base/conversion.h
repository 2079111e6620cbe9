// The C++ type behind each dtype, and what a cast does to one element.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/arithmetic.h"
#include "cnnkit/dtype.h"

namespace cnnkit {

/// The upper half of a float32.
struct Bfloat16 {
  uint16_t bits;

  Bfloat16() = default;
  /// Rounds to the nearest, and ties to even.
  CNNKIT_SHARED explicit Bfloat16(float number) {
    uint32_t all;
    memcpy(&all, &number, sizeof(all));
    const uint32_t rounded = all + 0x7FFFU + ((all >> 16U) & 1U);
    bits = static_cast<uint16_t>((number == number ? rounded : all | 0x400000U) >> 16U);
  }
  CNNKIT_SHARED explicit operator float() const {
    const uint32_t all = uint32_t{bits} << 16U;
    float number;
    memcpy(&number, &all, sizeof(number));
    return number;
  }
};

/// A whole number that does not fit wraps. A float loses its fraction, and saturates if it does not
/// fit. NaN becomes the lowest number, which is no valid index.
template <class To, class From>
CNNKIT_SHARED To converted(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (std::is_same_v<From, Bfloat16>) {
    return converted<To>(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, Bfloat16>) {
    return Bfloat16(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (!std::is_floating_point_v<From> || std::is_floating_point_v<To>) {
    return static_cast<To>(x);
  } else if constexpr (std::is_same_v<To, uint8_t>) {
    return static_cast<To>(converted<int32_t>(x));
  } else {
    constexpr uint64_t kLimit = uint64_t{1} << (8 * sizeof(To) - 1);
    if (x >= static_cast<From>(kLimit)) return static_cast<To>(kLimit - 1);
    return x > -static_cast<From>(kLimit) ? static_cast<To>(x) : static_cast<To>(kLimit);
  }
}

/// Returns visit.operator()<T>() for the type of this dtype's elements.
template <class Visit>
CNNKIT_SHARED decltype(auto) with_element_type(DType dtype, const Visit& visit) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visit.template operator()<bool>();
    case DType::kUint8: return visit.template operator()<uint8_t>();
    case DType::kInt32: return visit.template operator()<int32_t>();
    case DType::kInt64: return visit.template operator()<int64_t>();
    case DType::kBfloat16: return visit.template operator()<Bfloat16>();
    case DType::kFloat64: return visit.template operator()<double>();
    default: return visit.template operator()<float>();
  }
  // clang-format on
}

/// The same for uint8, int32 and int64.
template <class Visit>
decltype(auto) with_whole_type(DType dtype, const Visit& visit) {
  if (dtype == DType::kUint8) return visit.template operator()<uint8_t>();
  if (dtype == DType::kInt32) return visit.template operator()<int32_t>();
  return visit.template operator()<int64_t>();
}

/// The same with some type of that size, for code that only moves elements.
template <class Visit>
decltype(auto) with_bits_type(DType dtype, const Visit& visit) {
  if (bytes_of(dtype) == 1) return visit.template operator()<uint8_t>();
  if (bytes_of(dtype) == 2) return visit.template operator()<uint16_t>();
  if (bytes_of(dtype) == 4) return visit.template operator()<float>();
  return visit.template operator()<int64_t>();
}

/// Casts `count` elements. The two arrays may not overlap.
using Converter = void (*)(const void* source, void* target, int64_t count);
Converter converter(DType from, DType to);

}  // namespace cnnkit

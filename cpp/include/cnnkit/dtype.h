// The types that a value's elements can have.
#pragma once

#include <cstdint>
#include <string_view>

namespace cnnkit {

/// In the order of promotion: operands of two types are computed in the later one.
enum class DType : uint8_t {
  kBool,
  kUint8,
  kInt32,
  kInt64,
  kBfloat16,
  kFloat32,
  kFloat64,  ///< only for the planner's own sums
};

constexpr bool is_floating(DType dtype) { return dtype >= DType::kBfloat16; }

constexpr int64_t bytes_of(DType dtype) {
  constexpr int64_t kBytes[] = {1, 1, 4, 8, 2, 4, 8};
  return kBytes[static_cast<int>(dtype)];
}

/// NumPy's name, such as "int32".
std::string_view name_of(DType dtype);
/// "float64" and "float16" give kFloat32, in which they are computed. Throws at an unknown name.
DType dtype_named(std::string_view name);

}  // namespace cnnkit

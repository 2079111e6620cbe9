// Shapes, owned arrays, and views of callers' arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "cnnkit/dtype.h"

namespace cnnkit {

using Shape = std::vector<int64_t>;

/// The extent of an axis that is fixed only when data arrives, such as the batch.
inline constexpr int64_t kUnknown = -1;

/// The product of the extents, or kUnknown. Throws past 2^48 elements.
int64_t element_count(std::span<const int64_t> shape);

/// "(None, 28, 28, 1)"
std::string to_string(const Shape& shape);

/// A row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Shape shape, float fill = 0.0F);
  Tensor(Shape shape, std::span<const float> values);
  static Tensor uninitialized(Shape shape, DType dtype = DType::kFloat32);

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  int64_t size() const { return size_; }

  /// These throw unless the dtype is float32.
  float* data() { return elements<float>(DType::kFloat32); }
  const float* data() const { return elements<float>(DType::kFloat32); }
  std::span<float> values() { return {data(), static_cast<size_t>(size_)}; }
  std::span<const float> values() const { return {data(), static_cast<size_t>(size_)}; }
  /// Throws unless the dtype is int32, or int64.
  std::span<const int32_t> int32s() const { return all<int32_t>(DType::kInt32); }
  std::span<const int64_t> int64s() const { return all<int64_t>(DType::kInt64); }
  std::span<std::byte> bytes() { return {data_.get(), byte_count()}; }
  std::span<const std::byte> bytes() const { return {data_.get(), byte_count()}; }

  /// A copy, cast as by the op `cast`.
  Tensor as(DType dtype) const;
  Tensor clone() const { return as(dtype_); }

 private:
  template <class T>
  T* elements(DType expected) const {
    if (dtype_ != expected) refuse(expected);
    return reinterpret_cast<T*>(data_.get());
  }
  template <class T>
  std::span<const T> all(DType expected) const {
    return {elements<T>(expected), static_cast<size_t>(size_)};
  }
  [[noreturn]] void refuse(DType expected) const;
  size_t byte_count() const { return static_cast<size_t>(size_ * bytes_of(dtype_)); }

  Shape shape_;
  int64_t size_ = 0;
  DType dtype_ = DType::kFloat32;
  std::shared_ptr<std::byte> data_;
};

enum class ElementKind : uint8_t { kFloat, kSigned, kUnsigned, kBfloat16 };

/// A caller's array, never copied whole: rows take their input's dtype as their batch is gathered.
struct ArrayView {
  const void* data = nullptr;
  Shape shape;
  std::vector<int64_t> byte_strides;
  ElementKind kind = ElementKind::kFloat;
  int element_bytes = sizeof(float);
  bool byte_swapped = false;

  ArrayView() = default;
  ArrayView(const Tensor& tensor);

  /// A contiguous row-major array.
  template <class T>
    requires std::is_arithmetic_v<T>
  ArrayView(const T* elements, Shape extents)
      : data(elements),
        shape(std::move(extents)),
        byte_strides(shape.size()),
        element_bytes(sizeof(T)) {
    if constexpr (std::is_integral_v<T>) {
      kind = std::is_signed_v<T> ? ElementKind::kSigned : ElementKind::kUnsigned;
    }
    int64_t stride = sizeof(T);
    for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) byte_strides[axis] = stride;
  }
};

/// A copy of the whole array.
Tensor to_tensor(const ArrayView& array, DType dtype = DType::kFloat32);

/// Throws, naming the row, unless every element is a whole number in [0, classes).
void check_labels(const ArrayView& labels, int64_t classes);

}  // namespace cnnkit

// Shapes, owned float32 arrays, and views of callers' arrays.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace cnnkit {

using Shape = std::vector<int64_t>;

/// The extent of an axis that is fixed only when data arrives, such as the batch.
inline constexpr int64_t kUnknown = -1;

/// The product of the extents, or kUnknown. Throws past 2^48 elements.
int64_t element_count(std::span<const int64_t> shape);

/// "(None, 28, 28, 1)"
std::string to_string(const Shape& shape);

/// A row-major float32 array in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Shape shape, float fill = 0.0F);
  Tensor(Shape shape, std::span<const float> values);
  static Tensor uninitialized(Shape shape);

  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  float* data() { return data_.get(); }
  const float* data() const { return data_.get(); }
  std::span<float> values() { return {data(), static_cast<size_t>(size_)}; }
  std::span<const float> values() const { return {data(), static_cast<size_t>(size_)}; }
  Tensor clone() const { return {shape_, values()}; }

 private:
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<float> data_;
};

enum class ElementKind : uint8_t { kFloat, kSigned, kUnsigned };

/// A caller's array, never copied whole: rows become float32 as their batch is gathered.
struct ArrayView {
  const void* data = nullptr;
  Shape shape;
  std::vector<int64_t> byte_strides;
  ElementKind kind = ElementKind::kFloat;
  int element_bytes = sizeof(float);
  bool byte_swapped = false;

  ArrayView() = default;
  ArrayView(const Tensor& tensor) : ArrayView(tensor.data(), tensor.shape()) {}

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

/// A float32 copy of the whole array.
Tensor to_tensor(const ArrayView& array);

/// Throws, naming the row, unless every element is a whole number in [0, classes).
void check_labels(const ArrayView& labels, int64_t classes);

}  // namespace cnnkit

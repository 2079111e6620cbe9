#include "cnnkit/tensor.h"

#include <algorithm>

#include "base/check.h"
#include "base/conversion.h"
#include "base/memory.h"

namespace cnnkit {

int64_t element_count(std::span<const int64_t> shape) {
  constexpr int64_t kLimit = int64_t{1} << 48;
  int64_t count = 1;
  bool known = true;
  for (const int64_t extent : shape) {
    if (extent == kUnknown) {
      known = false;
    } else if (extent < 0 || __builtin_mul_overflow(count, extent, &count) || count > kLimit) {
      fail("the shape ", Shape(shape.begin(), shape.end()),
           " has a negative extent or more than 2^48 elements");
    }
  }
  return known ? count : kUnknown;
}

std::string to_string(const Shape& shape) {
  std::string text = "(";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += shape[axis] == kUnknown ? "None" : std::to_string(shape[axis]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

Tensor Tensor::uninitialized(Shape shape, DType dtype) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(shape);
  check(tensor.size_ != kUnknown, "a tensor needs a fully known shape, but got ", shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = allocate_bytes(tensor.size_ * bytes_of(dtype));
  return tensor;
}

Tensor::Tensor(Shape shape, float fill) : Tensor(uninitialized(std::move(shape))) {
  std::fill_n(data(), size_, fill);
}

Tensor::Tensor(Shape shape, std::span<const float> values)
    : Tensor(uninitialized(std::move(shape))) {
  check(std::ssize(values) == size_, "the shape ", shape_, " needs ", size_, " values, but got ",
        values.size());
  std::copy(values.begin(), values.end(), data());
}

Tensor Tensor::as(DType dtype) const {
  Tensor copy = uninitialized(shape_, dtype);
  check(copy.size_ == size_, "this Tensor is empty");
  converter(dtype_, dtype)(data_.get(), copy.data_.get(), size_);
  return copy;
}

void Tensor::refuse(DType expected) const {
  fail("this tensor holds ", name_of(dtype_), ", not ", name_of(expected),
       ". Convert it with as(), or read its bytes()");
}

ArrayView::ArrayView(const Tensor& tensor) {
  *this = with_element_type(tensor.dtype(), [&tensor]<class T>() {
    using Stored = std::conditional_t<std::is_same_v<T, Bfloat16>, uint16_t, T>;
    return ArrayView(reinterpret_cast<const Stored*>(tensor.bytes().data()), tensor.shape());
  });
  if (tensor.dtype() == DType::kBfloat16) kind = ElementKind::kBfloat16;
}

}  // namespace cnnkit

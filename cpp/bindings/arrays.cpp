#include <bit>

#include "base/conversion.h"
#include "bindings.h"
#include "cnnkit/error.h"

namespace cnnkit::python {

ArrayView view_of(const py::array& array) {
  const py::dtype dtype = array.dtype();
  ArrayView view;
  switch (dtype.kind()) {
    case 'f':
      break;
    case 'i':
      view.kind = ElementKind::kSigned;
      break;
    case 'u':
    case 'b':
      view.kind = ElementKind::kUnsigned;
      break;
    default:
      throw Error("expected an array of real numbers, but got the dtype " +
                  std::string(py::str(dtype)));
  }
  view.data = array.data();
  view.shape.assign(array.shape(), array.shape() + array.ndim());
  view.byte_strides.assign(array.strides(), array.strides() + array.ndim());
  view.element_bytes = static_cast<int>(dtype.itemsize());
  view.byte_swapped = dtype.byteorder() == (std::endian::native == std::endian::little ? '>' : '<');
  return view;
}

py::array share_as_array(const Tensor& tensor) {
  if (tensor.dtype() == DType::kBfloat16) return share_as_array(tensor.as(DType::kFloat32));
  const py::dtype dtype = with_element_type(tensor.dtype(), []<class T>() {
    return py::dtype::of<std::conditional_t<std::is_arithmetic_v<T>, T, float>>();
  });
  auto owner = std::make_unique<Tensor>(tensor);
  const py::capsule base(owner.get(), [](void* held) { delete static_cast<Tensor*>(held); });
  return {dtype, tensor.shape(), owner.release()->bytes().data(), base};
}

}  // namespace cnnkit::python

#include "graph/typing.h"

#include <algorithm>

#include "cnnkit/ops.h"

namespace cnnkit {

DType promoted_type(std::span<const Value> values) {
  DType promoted = DType::kBool;
  for (const Value& value : values) promoted = std::max(promoted, value.dtype());
  return promoted;
}

void cast_all(std::span<Value> values, DType dtype) {
  for (Value& value : values) {
    if (value.dtype() != dtype) value = ops::cast(value, dtype);
  }
}

DType arithmetic_type(Values& inputs, const Attributes& /*attributes*/) {
  const DType promoted = promoted_type(inputs);
  cast_all(inputs, arithmetic_form(promoted));
  return promoted == DType::kBool ? DType::kFloat32 : promoted;
}

DType common_type(Values& inputs, const Attributes& /*attributes*/) {
  const DType promoted = promoted_type(inputs);
  cast_all(inputs, promoted);
  return promoted;
}

DType first_type(Values& inputs, const Attributes& /*attributes*/) { return inputs[0].dtype(); }

}  // namespace cnnkit

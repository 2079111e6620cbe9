// The usual rules for Op::typing.
#pragma once

#include <span>

#include "cnnkit/graph.h"

namespace cnnkit {

/// Exact for whole numbers. Bools alone, and bfloat16, are computed in float32.
DType arithmetic_type(Values& inputs, const Attributes& attributes);
/// For an op that only moves elements: any dtype, the same for all inputs.
DType common_type(Values& inputs, const Attributes& attributes);
/// That of the first input. All stay as they are.
DType first_type(Values& inputs, const Attributes& attributes);

/// Gives this dtype, and leaves the inputs as they are.
template <DType kResult>
DType fixed_type(Values& /*inputs*/, const Attributes& /*attributes*/) {
  return kResult;
}

DType promoted_type(std::span<const Value> values);
void cast_all(std::span<Value> values, DType dtype);

/// The dtype in which values of this one are computed.
inline DType arithmetic_form(DType dtype) {
  return dtype == DType::kBool || is_floating(dtype) ? DType::kFloat32 : dtype;
}

/// A caller's float64 becomes float32.
inline DType computed_type(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat32 : dtype;
}

}  // namespace cnnkit

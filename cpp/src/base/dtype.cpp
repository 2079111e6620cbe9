#include "cnnkit/dtype.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/conversion.h"

namespace cnnkit {
namespace {

constexpr std::array<std::string_view, 7> kNames = {"bool",     "uint8",   "int32",  "int64",
                                                    "bfloat16", "float32", "float64"};

template <class From, class To>
void convert(const void* source, void* target, int64_t count) {
  const From* __restrict from = static_cast<const From*>(source);
  To* __restrict to = static_cast<To*>(target);
  for (int64_t i = 0; i < count; ++i) to[i] = converted<To>(from[i]);
}

}  // namespace

std::string_view name_of(DType dtype) { return kNames[static_cast<size_t>(dtype)]; }

DType dtype_named(std::string_view name) {
  if (name == "float64" || name == "float16") return DType::kFloat32;
  const auto* found = std::ranges::find(kNames, name);
  check(found != kNames.end(),
        "a dtype must be float32, bfloat16, int32, int64, uint8 or bool, but got '", name, "'");
  return static_cast<DType>(found - kNames.begin());
}

Converter converter(DType from, DType to) {
  // Compilers vectorise a bool that is read as a byte.
  return with_element_type(
      from == DType::kBool && to != from ? DType::kUint8 : from, [to]<class From>() {
        return with_element_type(to, []<class To>() -> Converter { return convert<From, To>; });
      });
}

}  // namespace cnnkit

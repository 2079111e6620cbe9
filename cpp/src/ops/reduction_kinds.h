// A reduction as the inner loops see it.
#pragma once

#include <cstdint>

namespace cnnkit {

enum class Reducer : uint8_t { kSum, kMax, kProduct, kArgmax };

/// A "reduce" sees its input as (outer, length, inner), and removes the middle axis.
struct Reduction {
  Reducer reducer;
  int64_t outer;
  int64_t length;
  int64_t inner;  ///< always 1 for argmax
};

}  // namespace cnnkit

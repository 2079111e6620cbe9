// Throwing with a message that is built only on failure.
#pragma once

#include <sstream>

#include "cnnkit/error.h"
#include "cnnkit/tensor.h"

namespace cnnkit {

template <class... Parts>
std::string join_text(const Parts&... parts) {
  std::ostringstream text;
  const auto append = [&text](const auto& part) {
    if constexpr (std::is_same_v<decltype(part), const Shape&>) {
      text << to_string(part);
    } else {
      text << part;
    }
  };
  (append(parts), ...);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(join_text(parts...));
}

template <class... Parts>
void check(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]]
    fail(parts...);
}

}  // namespace cnnkit

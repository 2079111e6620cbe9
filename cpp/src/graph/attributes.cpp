#include "base/check.h"
#include "cnnkit/graph.h"

namespace cnnkit {
namespace {

template <class T>
T lookup(const Attributes& attributes, std::string_view name, std::optional<T> fallback,
         std::string_view expected) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) {
    if (!fallback) fail("the option '", name, "' is missing");
    return std::move(*fallback);
  }
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  if constexpr (std::is_same_v<T, double>) {
    if (const auto* whole = std::get_if<int64_t>(&found->second)) return static_cast<T>(*whole);
  }
  fail("the option '", name, "' must be ", expected);
}

}  // namespace

int64_t Attributes::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return lookup(*this, name, fallback, "a whole number");
}

double Attributes::real(std::string_view name, std::optional<double> fallback) const {
  return lookup(*this, name, fallback, "a number");
}

std::string Attributes::text(std::string_view name, std::optional<std::string> fallback) const {
  return lookup(*this, name, std::move(fallback), "text");
}

Integers Attributes::integers(std::string_view name, std::optional<Integers> fallback) const {
  return lookup(*this, name, std::move(fallback), "a list of whole numbers");
}

}  // namespace cnnkit

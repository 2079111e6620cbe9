#include "io/fields.h"

#include <cstring>

#include "base/check.h"

namespace cnnkit::io {
namespace {

enum class AttributeKind : uint8_t { kInteger, kReal, kText, kIntegers };

constexpr uint64_t kMoreBytesFollow = 0x80;

}  // namespace

void Limit::enforce(uint64_t count) const {
  check(count <= most, "a .cnnkit file may have at most ", most, " ", what, ", but got ", count);
}

void Writer::number(uint64_t value) {
  for (; value >= kMoreBytesFollow; value >>= 7U) {
    target_ += static_cast<char>(value | kMoreBytesFollow);
  }
  target_ += static_cast<char>(value);
}

void Writer::count(size_t value, const Limit& limit) {
  limit.enforce(value);
  number(value);
}

void Writer::integer(int64_t value) {
  const uint64_t doubled = static_cast<uint64_t>(value) << 1U;
  number(value < 0 ? ~doubled : doubled);
}

void Writer::integers(const Integers& values) {
  count(values.size(), kListItems);
  for (const int64_t value : values) integer(value);
}

void Writer::text(std::string_view value) {
  count(value.size(), kTextBytes);
  target_ += value;
}

void Writer::attribute(const Attribute& value) {
  const auto kind = [this](AttributeKind which) { number(static_cast<uint64_t>(which)); };
  if (const auto* whole = std::get_if<int64_t>(&value)) {
    kind(AttributeKind::kInteger);
    integer(*whole);
  } else if (const auto* real = std::get_if<double>(&value)) {
    kind(AttributeKind::kReal);
    target_.append(reinterpret_cast<const char*>(real), sizeof(double));
  } else if (const auto* words = std::get_if<std::string>(&value)) {
    kind(AttributeKind::kText);
    text(*words);
  } else {
    kind(AttributeKind::kIntegers);
    integers(std::get<Integers>(value));
  }
}

void Writer::dtype(DType value) { number(static_cast<uint64_t>(value)); }

void Writer::tensor(const Tensor& values) {
  dtype(values.dtype());
  integers(values.shape());
  target_.append(reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size());
}

std::string_view Reader::take(size_t bytes) {
  check(bytes <= rest_.size(), "it declares ", bytes, " more bytes, but holds ", rest_.size());
  const std::string_view taken = rest_.substr(0, bytes);
  rest_.remove_prefix(bytes);
  return taken;
}

uint64_t Reader::number() {
  uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    const uint64_t byte = static_cast<uint8_t>(take(1)[0]);
    check(shift < 63 || byte <= 1, "a number has more than 64 bits");
    value |= (byte & ~kMoreBytesFollow) << shift;
    if (byte < kMoreBytesFollow) return value;
  }
}

size_t Reader::count(const Limit& limit) {
  const uint64_t value = number();
  limit.enforce(value);
  check(value <= rest_.size(), "it declares ", value, " ", limit.what, ", but holds only ",
        rest_.size(), " more bytes");
  return value;
}

int64_t Reader::integer() {
  const uint64_t coded = number();
  return static_cast<int64_t>((coded & 1U) != 0 ? ~(coded >> 1U) : coded >> 1U);
}

Integers Reader::integers() {
  Integers values(count(kListItems));
  for (int64_t& value : values) value = integer();
  return values;
}

std::string Reader::text() { return std::string(take(count(kTextBytes))); }

Attribute Reader::attribute() {
  const auto kind = static_cast<AttributeKind>(take(1)[0]);
  switch (kind) {
    case AttributeKind::kInteger:
      return integer();
    case AttributeKind::kReal: {
      double real = 0;
      std::memcpy(&real, take(sizeof(real)).data(), sizeof(real));
      return real;
    }
    case AttributeKind::kText:
      return text();
    case AttributeKind::kIntegers:
      return integers();
  }
  fail("an option has the unknown type ", static_cast<int>(kind));
}

DType Reader::dtype() {
  const uint64_t code = number();
  check(code <= static_cast<uint64_t>(DType::kFloat32), "a tensor has the unknown dtype ", code);
  return static_cast<DType>(code);
}

Tensor Reader::tensor(DType dtype) {
  Shape shape = integers();
  const int64_t size = element_count(shape);
  check(size > 0, "a stored tensor cannot have the shape ", shape);
  const std::string_view elements = take(size * bytes_of(dtype));
  const bool is_valid = dtype != DType::kBool ||
                        elements.find_first_not_of(std::string_view("\0\1", 2)) == elements.npos;
  check(is_valid, "a stored bool is neither 0 nor 1");
  Tensor values = Tensor::uninitialized(std::move(shape), dtype);
  std::memcpy(values.bytes().data(), elements.data(), elements.size());
  return values;
}

}  // namespace cnnkit::io

// The fields of a file's body. The writer and the reader apply the same limits.
#pragma once

#include <string>
#include <string_view>

#include "cnnkit/graph.h"

namespace cnnkit::io {

/// The most that a count may be.
struct Limit {
  uint64_t most;
  std::string_view what;

  void enforce(uint64_t count) const;
};

inline constexpr Limit kRecords{1'000'000, "ops and tensors"};
inline constexpr Limit kOperands{65'536, "inputs of an op"};
inline constexpr Limit kPorts{4096, "inputs or outputs"};
inline constexpr Limit kOptions{64, "options of an op"};
inline constexpr Limit kListItems{64, "numbers in a list"};
inline constexpr Limit kTextBytes{4096, "bytes in a name"};

/// What a record of the graph holds.
enum class Record : uint8_t { kOp, kConstant, kVariable, kTrainableVariable };

class Writer {
 public:
  explicit Writer(std::string& target) : target_(target) {}

  void number(uint64_t value);
  void count(size_t value, const Limit& limit);
  void integer(int64_t value);
  void integers(const Integers& values);
  void text(std::string_view value);
  void attribute(const Attribute& value);
  void dtype(DType value);
  void tensor(const Tensor& values);

 private:
  std::string& target_;
};

/// Never allocates for more than the bytes that are left.
class Reader {
 public:
  explicit Reader(std::string_view source) : rest_(source) {}

  uint64_t number();
  size_t count(const Limit& limit);
  int64_t integer();
  Integers integers();
  std::string text();
  Attribute attribute();
  DType dtype();
  Tensor tensor(DType dtype);

  size_t bytes_left() const { return rest_.size(); }

 private:
  std::string_view take(size_t bytes);

  std::string_view rest_;
};

}  // namespace cnnkit::io

// The header that makes a body of bytes a .cnnkit file: signature, version, checksum and length.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cnnkit::io {

inline constexpr uint32_t kFormatVersion = 2;
inline constexpr size_t kHeaderBytes = 24;
inline constexpr uint64_t kMaxFileBytes = uint64_t{16} << 30U;

/// Fills in the first kHeaderBytes of `file`, to match the rest.
void seal(std::string& file, uint32_t version = kFormatVersion);

/// All the checks that need only the start of a file and its size.
void check_header(std::string_view start, uint64_t file_bytes);

struct Contents {
  uint32_t version;
  std::string_view body;
};

/// Once the header and the checksum are found right.
Contents unseal(std::string_view file);

}  // namespace cnnkit::io

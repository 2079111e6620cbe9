#include "io/envelope.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/check.h"

namespace cnnkit::io {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are stored as they lie");

/// As in PNG, the first and last bytes show up a transfer that took the file for text.
constexpr std::array<char, 8> kSignature = {'\x89', 'C', 'N', 'N', 'K', 'I', 'T', '\n'};

struct Header {
  std::array<char, 8> signature;
  uint32_t version;
  uint32_t checksum;
  uint64_t body_bytes;
};
static_assert(sizeof(Header) == kHeaderBytes);

Header header_of(std::string_view start) {
  Header header{};
  std::memcpy(&header, start.data(), sizeof(header));
  return header;
}

/// Table k gives the remainder of a byte that is followed by k zero bytes.
constexpr auto kRemainders = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) {
        remainder = (remainder >> 1U) ^ ((remainder & 1U) * 0xEDB88320U);
      }
      table[byte] = remainder;
    }
  }
  return tables;
}();

/// The CRC-32 of zlib and PNG, eight bytes at a time.
uint32_t crc32(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (uint64_t word = 0; bytes.size() >= sizeof(word); bytes.remove_prefix(sizeof(word))) {
    std::memcpy(&word, bytes.data(), sizeof(word));
    word ^= crc;
    crc = 0;
    for (unsigned i = 0; i < 8; ++i) crc ^= kRemainders[7 - i][(word >> (8 * i)) & 0xFFU];
  }
  for (const char byte : bytes) {
    crc = (crc >> 8U) ^ kRemainders[0][(crc ^ static_cast<uint8_t>(byte)) & 0xFFU];
  }
  return ~crc;
}

void check_size(uint64_t file_bytes) {
  check(file_bytes <= kMaxFileBytes, "a .cnnkit file may have at most ", kMaxFileBytes >> 30U,
        " GiB, but this one has ", file_bytes, " bytes");
}

}  // namespace

void seal(std::string& file, uint32_t version) {
  check_size(file.size());
  const std::string_view body = std::string_view(file).substr(kHeaderBytes);
  const Header header{kSignature, version, crc32(body), body.size()};
  std::memcpy(file.data(), &header, sizeof(header));
}

void check_header(std::string_view start, uint64_t file_bytes) {
  const std::string_view signature(kSignature.data(), kSignature.size());
  check(signature.starts_with(start.substr(0, signature.size())),
        "this is not a .cnnkit file. In Python, model.export(\"model.cnnkit\") writes one");
  check(start.size() >= kHeaderBytes, "the file is truncated: it has only ", start.size(),
        " bytes");
  const Header header = header_of(start);
  check(header.version > 0, "the file is corrupt: its format version is 0");
  check(header.version <= kFormatVersion, "the file has format version ", header.version,
        ", but this cnnkit reads up to version ", kFormatVersion, ". Upgrade cnnkit");
  const uint64_t body_bytes = file_bytes - kHeaderBytes;
  check(header.body_bytes == body_bytes, "the file is ",
        header.body_bytes > body_bytes ? "truncated" : "corrupt", ": it declares ",
        header.body_bytes, " bytes of data, but holds ", body_bytes);
  check_size(file_bytes);
}

Contents unseal(std::string_view file) {
  check_header(file, file.size());
  const std::string_view body = file.substr(kHeaderBytes);
  check(crc32(body) == header_of(file).checksum,
        "the file is corrupt: its checksum does not match its contents");
  return {header_of(file).version, body};
}

}  // namespace cnnkit::io

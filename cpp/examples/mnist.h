// Reads MNIST's IDX files, once they are unzipped.
#pragma once

#include <cnnkit/cnnkit.h>

#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

class Digits {
 public:
  static constexpr int64_t kSide = 28;

  /// `part` is "train" or "t10k".
  Digits(const std::filesystem::path& folder, const std::string& part)
      : pixels_(read(folder / (part + "-images-idx3-ubyte"), 3)),
        labels_(read(folder / (part + "-labels-idx1-ubyte"), 1)) {
    if (std::ssize(pixels_) != size() * kSide * kSide) {
      throw std::runtime_error("the " + part + " files lack one 28x28 image for each label");
    }
  }

  int64_t size() const { return std::ssize(labels_); }
  int label(int64_t row) const { return labels_[row]; }
  cnnkit::ArrayView labels() const { return {labels_.data(), {size()}}; }
  /// Bytes from 0 to 255. The engine converts them a batch at a time.
  cnnkit::ArrayView images() const { return images(0, size()); }
  cnnkit::ArrayView images(int64_t first, int64_t count) const {
    return {pixels_.data() + first * kSide * kSide, {count, kSide, kSide, 1}};
  }

 private:
  /// The bytes that follow the type, the number of axes, and four bytes for each extent.
  static std::vector<uint8_t> read(const std::filesystem::path& path, char axes) {
    const uintmax_t file_bytes = std::filesystem::file_size(path);
    std::ifstream file(path, std::ios::binary);
    std::string header(4 + 4 * axes, '\0');
    file.read(header.data(), std::ssize(header));
    if (!file || !header.starts_with(std::string{0, 0, 8, axes})) {
      throw std::runtime_error("cannot read " + path.string() + " as an unzipped IDX file");
    }
    std::vector<uint8_t> bytes(file_bytes - header.size());
    file.exceptions(std::ios::failbit);
    file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    return bytes;
  }

  std::vector<uint8_t> pixels_;
  std::vector<uint8_t> labels_;
};

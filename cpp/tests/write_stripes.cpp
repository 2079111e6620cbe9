// Writes a small, easy task in the form of MNIST's files, for the test of the examples.
#include <fstream>
#include <string>

namespace {

void write(const std::string& part, int rows) {
  constexpr int kSide = 28;
  const std::string count = {0, 0, static_cast<char>(rows / 256), static_cast<char>(rows % 256)};
  const std::string side = {0, 0, 0, kSide};
  std::ofstream images(part + "-images-idx3-ubyte", std::ios::binary);
  std::ofstream labels(part + "-labels-idx1-ubyte", std::ios::binary);
  images << std::string{0, 0, 8, 3} << count << side << side;
  labels << std::string{0, 0, 8, 1} << count;
  for (int row = 0; row < rows; ++row) {
    const int label = row % 10;
    labels << static_cast<char>(label);
    for (int line = 0; line < kSide; ++line) {
      images << std::string(kSide, static_cast<char>(line / 2 == label + 2 ? 255 : row % 23));
    }
  }
}

}  // namespace

int main() {
  write("train", 1280);
  write("t10k", 100);
}

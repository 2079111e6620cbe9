// Prints the least seconds that a .cnnkit model takes on one batch of float32, read from a file.
//
//     operations MODEL DATA EXTENT...
#include <cnnkit/cnnkit.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>

int main(int count, char** arguments) {
  using Clock = std::chrono::steady_clock;
  cnnkit::Shape shape;
  for (int i = 3; i < count; ++i) shape.push_back(std::stoll(arguments[i]));
  cnnkit::Tensor x(shape);
  std::ifstream(arguments[2], std::ios::binary)
      .read(reinterpret_cast<char*>(x.data()), std::ssize(x.bytes()));
  const cnnkit::Model model = cnnkit::Model::load(arguments[1]);
  model.predict(x, shape[0]);

  std::chrono::duration<double> best = std::chrono::hours(1);
  for (const auto end = Clock::now() + std::chrono::milliseconds(150); Clock::now() < end;) {
    const auto start = Clock::now();
    model.predict(x, shape[0]);
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  std::cout << best.count() << "\n";
}

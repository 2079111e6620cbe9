// Loads a model, from Python's model.export or from train_mnist, and predicts from several threads.
#include <cnnkit/cnnkit.h>

#include <algorithm>
#include <cstdio>
#include <future>

#include "mnist.h"

constexpr int kWorkers = 4;

/// Takes its share of the digits one at a time, as a server would take requests.
int64_t count_right(const cnnkit::Model& model, const Digits& digits, int worker) {
  int64_t right = 0;
  for (int64_t row = worker; row < digits.size(); row += kWorkers) {
    const cnnkit::Tensor prediction = model.predict(digits.images(row, 1));
    const std::span<const float> scores = prediction.values();
    const auto best = std::max_element(scores.begin(), scores.end()) - scores.begin();
    if (best == digits.label(row)) ++right;
  }
  return right;
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: predict MNIST_FOLDER MODEL.cnnkit");
  const Digits digits(argv[1], "t10k");
  const cnnkit::Model model = cnnkit::Model::load(argv[2]);

  // The workers fill the cores, so each call should stay on its own thread.
  cnnkit::set_num_threads(1);
  std::vector<std::future<int64_t>> workers(kWorkers);
  for (int worker = 0; worker < kWorkers; ++worker) {
    workers[worker] =
        std::async(std::launch::async, count_right, std::cref(model), std::cref(digits), worker);
  }
  int64_t right = 0;
  for (auto& worker : workers) right += worker.get();
  std::printf("test accuracy: %.4f\n",
              static_cast<double>(right) / static_cast<double>(digits.size()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// Defines a CNN, trains it on MNIST and saves it.
#include <cnnkit/cnnkit.h>

#include <chrono>
#include <cstdio>

#include "mnist.h"

using namespace cnnkit;

Model make_model() {
  const Value image = input({kUnknown, 28, 28, 1}, "image");
  Value x = image * (1.0 / 255);
  x = layers::conv(x, {.filters = 32, .kernel_size = {3, 3}, .activation = "relu"});
  x = layers::conv(x, {.filters = 32, .kernel_size = {3, 3}, .activation = "relu"});
  x = layers::max_pool(x, {.window = {2, 2}});
  x = layers::flatten(layers::dropout(x, 0.25));
  x = layers::dropout(layers::dense(x, {.units = 128, .activation = "relu"}), 0.5);
  return {image, layers::dense(x, {.units = 10, .activation = "softmax"})};
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: train_mnist MNIST_FOLDER MODEL.cnnkit");
  const Digits train(argv[1], "train");
  const Digits test(argv[1], "t10k");

  Model model = make_model();
  model.compile({.optimizer = {.rule = UpdateRule::kAdam},
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"sparse_categorical_accuracy"}});
  constexpr int64_t kEpochs = 3;
  const auto report = [](int64_t epoch, const Logs& logs) {
    std::printf("epoch %d: loss %.4f\n", static_cast<int>(epoch), logs.at("loss"));
  };
  const auto start = std::chrono::steady_clock::now();
  model.fit(train.images(), train.labels(),
            {.epochs = kEpochs, .batch_size = 128, .on_epoch_end = report});
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  model.save(argv[2]);

  const Logs scores = model.evaluate(test.images(), test.labels());
  std::printf("samples per second: %.0f\ntest accuracy: %.4f\n",
              static_cast<double>(kEpochs * train.size()) / seconds.count(),
              scores.at("sparse_categorical_accuracy"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

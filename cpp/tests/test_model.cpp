// The public API, as a program would use it.
#include <cmath>
#include <future>

#include "samples.h"

namespace cnnkit::testing {
namespace {

Model linear_model() {
  const Value x = input({kUnknown, 2}, "x");
  return {x, layers::dense(x, {.units = 1})};
}

TEST(a_cnn_learns) {
  Model model = small_cnn();
  const Lines train(100);
  const Lines test(40);
  std::vector<int64_t> epochs;
  const std::vector<Logs> history =
      model.fit(train.x, train.y,
                {.epochs = 4,
                 .batch_size = 16,
                 .validation_data = Dataset{test.x, test.y},
                 .on_epoch_end = [&](int64_t epoch, const Logs&) { epochs.push_back(epoch); }});
  EXPECT(epochs == Integers{1, 2, 3, 4});
  EXPECT(history.back().at("loss") < history.front().at("loss") / 4);
  EXPECT(history.back().at("val_sparse_categorical_accuracy") == 1);
  EXPECT(history.back().at("val_loss") == model.evaluate(test.x, test.y, 16).at("loss"));
  EXPECT(model.optimizer().iterations == 28);
}

TEST(two_calls_to_fit_equal_one_longer_call) {
  const Lines data(40);
  const auto after = [&data](uint64_t seed, const Integers& calls) {
    set_random_seed(seed);
    Model model = small_cnn();
    for (const int64_t epochs : calls) model.fit(data.x, data.y, {.epochs = epochs});
    return model.predict(data.x);
  };
  EXPECT(same_bits(after(1, {2, 1}), after(1, {3})));
  EXPECT(!same_bits(after(1, {3}), after(2, {3})));
}

TEST(moving_averages_are_not_trainable) {
  const Value x = input({kUnknown, 3});
  const Model model(x, layers::batch_normalization(x));
  std::vector<std::string> names;
  for (const Variable& each : model.graph().trainable_variables) names.push_back(each.name());
  EXPECT(names == std::vector<std::string>{"gamma", "beta"});
}

TEST(frozen_variables_do_not_change) {
  ModelGraph graph = linear_model().graph();
  const Variable kernel = graph.trainable_variables.front();
  const Variable bias = graph.trainable_variables.back();
  const Tensor before = kernel.tensor().clone();
  graph.trainable_variables = {bias};
  Model model(graph);
  model.compile({.loss = "mean_squared_error"});
  model.fit(random_tensor({8, 2}), Tensor({8}, 5.0F));
  EXPECT(same_bits(kernel.tensor(), before));
  EXPECT(bias.tensor().data()[0] > 0);
}

TEST(logs_are_means_over_rows_whatever_the_batch) {
  const Value x = input({kUnknown, 1});
  Model model(x, x);
  const auto signed_error = [](const Value& y_true, const Value& y_pred) {
    return y_pred - y_true;
  };
  const auto of_batch = [](const Value&, const Value& y_pred) { return ops::mean(y_pred, {0, 1}); };
  model.compile({.loss = "mean_squared_error",
                 .metrics = {{"signed", signed_error}, {"of_batch", of_batch}}});
  const uint8_t inputs[] = {1, 2, 3, 4, 10};
  const double targets[] = {1, 1, 1, 1, 1};
  for (const int64_t batch_size : {1, 2, 32}) {
    const Logs logs = model.evaluate(ArrayView(inputs, {5, 1}), {targets, {5, 1}}, batch_size);
    EXPECT(logs == Logs{{"loss", 19}, {"signed", 3}, {"of_batch", 4}});
  }
}

TEST(one_step_of_sgd_follows_the_mean_gradient) {
  const Value x = input({kUnknown, 1});
  const Variable weight(Tensor({}, 1.0F));
  Model model(x, x * read(weight));
  model.compile({.optimizer = {.rule = UpdateRule::kSgd}, .loss = "mean_squared_error"});
  model.optimizer().options.learning_rate = 0.125;
  const float inputs[] = {1, 3};
  model.fit(ArrayView(inputs, {2, 1}), Tensor({2, 1}));
  EXPECT(weight.tensor().data()[0] == 1 - 0.125 * (2 * 1 + 2 * 9) / 2);
}

TEST(several_inputs_and_outputs) {
  const Value a = input({kUnknown, 1}, "a");
  const Value b = input({kUnknown, 1}, "b");
  Model model({a, b}, {a + b, a - b});
  const Tensor fives({3, 1}, 5.0F);
  const Tensor twos({3, 1}, 2.0F);
  const std::vector<Tensor> outputs = model.predict_all({fives, twos});
  EXPECT(same_bits(outputs[0], Tensor({3, 1}, 7.0F)));
  EXPECT(same_bits(outputs[1], Tensor({3, 1}, 3.0F)));
  EXPECT_ERROR("call predict_all", model.predict({fives, twos}));
  EXPECT_ERROR("expected 2 arrays", model.predict_all(fives));
  EXPECT_ERROR("one output", model.compile({.loss = "hinge"}));
}

TEST(threads_predict_at_once) {
  const Model model = small_cnn();
  set_optimization("fewer_threads", false);
  for (const int threads_per_call : {1, 2}) {
    set_num_threads(threads_per_call);
    std::vector<std::future<bool>> workers;
    // Twelve batch sizes, so that plans are made and evicted while others run.
    for (int64_t worker = 0; worker < 4; ++worker) {
      std::vector<std::pair<Tensor, Tensor>> requests;
      for (const int64_t rows : {1 + worker, 9 + 3 * worker, 20 + 4 * worker}) {
        const Tensor x = random_tensor({rows, 8, 8, 1});
        requests.emplace_back(x, Model(model.graph()).predict(x));
      }
      workers.push_back(std::async(std::launch::async, [&model, requests] {
        for (size_t call = 0; call < 12; ++call) {
          const auto& [x, expected] = requests[call % requests.size()];
          const Tensor got = model.predict(x);
          if (got.shape() != expected.shape()) return false;
          for (int64_t i = 0; i < got.size(); ++i) {
            if (!(std::abs(got.data()[i] - expected.data()[i]) < 1e-5F)) return false;
          }
        }
        return true;
      }));
    }
    for (auto& worker : workers) EXPECT(worker.get());
  }
}

TEST(bad_layers_name_their_fault) {
  const Value image = input({kUnknown, 4, 4, 3});
  EXPECT_ERROR("positive units", layers::dense(image, {}));
  EXPECT_ERROR("known last axis", layers::dense(input({kUnknown, kUnknown}), {.units = 2}));
  EXPECT_ERROR("no op named 'rellu'", layers::dense(image, {.units = 2, .activation = "rellu"}));
  EXPECT_ERROR("positive filters", layers::conv(image, {.kernel_size = {3, 3}}));
  EXPECT_ERROR("kernel_size", layers::conv(image, {.filters = 2, .kernel_size = {3}}));
  EXPECT_ERROR("kernel_size", layers::conv(image, {.filters = 2, .kernel_size = {3, 0}}));
  EXPECT_ERROR("groups", layers::conv(image, {.filters = 2, .kernel_size = {1, 1}, .groups = 2}));
  EXPECT_ERROR("larger than the input", layers::conv(image, {.filters = 2, .kernel_size = {5, 5}}));
  EXPECT_ERROR("momentum", layers::batch_normalization(image, {.momentum = 2}));
  EXPECT_ERROR("rate", layers::dropout(image, 1.5));
  EXPECT_ERROR("spatial axes", layers::global_average_pool(input({kUnknown, 3})));
  EXPECT_ERROR("empty", layers::flatten(Value()));
}

TEST(bad_calls_name_their_fault) {
  Model model = linear_model();
  const Tensor x({4, 2});
  const Tensor y({4});
  EXPECT_ERROR("call compile first", model.fit(x, y));
  EXPECT_ERROR("no op named 'mse'", model.compile({.loss = "mse"}));
  EXPECT_ERROR("two measures", model.compile({.loss = "huber", .metrics = {"hinge", "hinge"}}));
  model.compile({.loss = "huber"});
  EXPECT_ERROR("'x' expects the shape (None, 2), but got (4, 3)", model.predict(Tensor({4, 3})));
  EXPECT_ERROR("same number of rows", model.fit(x, Tensor({5})));
  EXPECT_ERROR("no rows", model.fit(Tensor({0, 2}), Tensor({0})));
  EXPECT_ERROR("x has 2 arrays", model.fit({x, x}, y));
  EXPECT_ERROR("y needs a row", model.fit(x, {}));
  EXPECT_ERROR("batch_size", model.fit(x, y, {.batch_size = 0}));
  EXPECT_ERROR("epochs", model.fit(x, y, {.epochs = -1}));
  EXPECT_ERROR("not among its inputs", Model(input({kUnknown, 2}), input({1})).predict(x));
}

TEST(a_bad_batch_changes_nothing) {
  Model model = small_cnn();
  Lines data(8);
  const std::string before = encode_model(model.graph());
  data.y.data()[5] = 4;
  EXPECT_ERROR("row 5", model.fit(data.x, data.y));
  data.y.data()[5] = 1;
  data.x.data()[3 * 64] = NAN;
  EXPECT_ERROR("Row 3 of 'image' holds NaN", model.fit(data.x, data.y));
  EXPECT(encode_model(model.graph()) == before);
}

}  // namespace
}  // namespace cnnkit::testing

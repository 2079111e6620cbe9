// A graph with Keras's verbs: compile, fit, evaluate, predict, save and load.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>

#include "cnnkit/model_file.h"
#include "cnnkit/program.h"

namespace cnnkit {

/// One array for each input of a model: `x`, or `{first, second}`. It owns no elements.
class Arrays : public std::vector<ArrayView> {
 public:
  using vector::vector;
  Arrays(const ArrayView& array) : vector{array} {}
  Arrays(const Tensor& tensor) : vector{ArrayView(tensor)} {}
};

/// A loss or a metric: a value for each sample (or pixel), which is averaged.
struct Measure {
  using Function = std::function<Value(const Value& y_true, const Value& y_pred)>;

  /// One of the losses and accuracies in docs/ops.md, with its default options.
  Measure(const char* op);
  Measure(std::string its_name, Function its_function);

  std::string name;
  Function function;
};

struct CompileOptions {
  OptimizerOptions optimizer = {};
  Measure loss;
  std::vector<Measure> metrics = {};
};

/// Means by name: "loss" and each metric. Those of validation data start with "val_".
using Logs = std::map<std::string, double>;

struct Dataset {
  Arrays x;
  ArrayView y;
};

struct FitOptions {
  int64_t epochs = 1;
  int64_t batch_size = 32;
  bool shuffle = true;
  std::optional<Dataset> validation_data = {};
  /// Epochs count from 1. It may throw to stop.
  std::function<void(int64_t epoch, const Logs&)> on_epoch_end = {};
};

/// Many threads may call the const functions at once, while none trains.
class Model {
 public:
  /// Every variable is trainable but those that the graph updates itself, such as moving averages.
  Model(const Value& input, const Value& output);
  Model(Values inputs, Values outputs);
  explicit Model(ModelGraph graph);

  /// The file keeps the graph and the weights, but nothing that `compile` was given.
  static Model load(const std::filesystem::path& path) { return Model(load_model(path)); }
  void save(const std::filesystem::path& path) const { save_model(graph_, path); }

  const ModelGraph& graph() const { return graph_; }

  /// For a model with one output.
  Tensor predict(const Arrays& x, int64_t batch_size = 32) const;
  std::vector<Tensor> predict_all(const Arrays& x, int64_t batch_size = 32) const;

  /// Starts a new optimizer. The model must have one output; a Program trains any other graph.
  void compile(CompileOptions options);
  /// Goes on from where the last call stopped. Returns the logs of each epoch.
  std::vector<Logs> fit(const Arrays& x, const ArrayView& y, const FitOptions& options = {});
  Logs evaluate(const Arrays& x, const ArrayView& y, int64_t batch_size = 32);
  /// Its learning rate may be changed between epochs.
  Optimizer& optimizer();

 private:
  class Trainer;
  Trainer& trainer() const;

  ModelGraph graph_;
  Program predictor_;
  std::shared_ptr<Trainer> trainer_;
};

}  // namespace cnnkit

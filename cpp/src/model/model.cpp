#include "cnnkit/model.h"

#include <set>
#include <unordered_set>

#include "base/check.h"
#include "cnnkit/layers.h"
#include "graph/op.h"
#include "ops/control.h"

namespace cnnkit {
namespace {

ModelGraph graph_between(Values inputs, Values outputs) {
  ModelGraph graph{std::move(inputs), std::move(outputs)};
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    graph.output_names.push_back(join_text("output_", i));
  }
  const Values values = topological_order(graph.outputs);
  std::unordered_set<const void*> settled;
  for (const Value& value : values) {
    if (value.is(opcode::with_update)) settled.insert(value.input(1).variable()->id());
  }
  for (const Value& value : values) {
    const Variable* variable = value.variable();
    if (variable != nullptr && settled.insert(variable->id()).second) {
      graph.trainable_variables.push_back(*variable);
    }
  }
  return graph;
}

/// One number for each row. A measure of the whole batch counts once for each of its rows.
Value by_row(const Measure& measure, const Value& y_true, const Value& y_pred) {
  const Value values = measure.function(y_true, y_pred);
  if (values.rank() == 0) return apply_op("broadcast", {values, y_pred}, {{"shape", Shape{-1}}});
  return values.rank() == 1 ? values : ops::mean(layers::flatten(values), {1});
}

void check_batch_size(int64_t batch_size) {
  check(batch_size > 0, "batch_size must be positive, but got ", batch_size);
}

}  // namespace

Measure::Measure(const char* op)
    : name(find_op(op).name), function([op = name](const Value& y_true, const Value& y_pred) {
        return apply_op(op, {y_true, y_pred});
      }) {}

Measure::Measure(std::string its_name, Function its_function)
    : name(std::move(its_name)), function(std::move(its_function)) {
  check(function != nullptr, "the measure '", name, "' has no function");
}

/// What `compile` makes. Programs wait for the first targets, since those have no declared shape.
class Model::Trainer {
 public:
  Trainer(ModelGraph graph, CompileOptions options)
      : graph_(std::move(graph)),
        measures_(std::move(options.metrics)),
        optimizer_(std::make_shared<Optimizer>(options.optimizer)) {
    measures_.insert(measures_.begin(), {"loss", std::move(options.loss.function)});
    std::set<std::string> names;
    for (const Measure& measure : measures_) {
      check(names.insert(measure.name).second, "two measures have the name '", measure.name, "'");
    }
  }

  Optimizer& optimizer() const { return *optimizer_; }

  /// Keyed by the count of steps, so that two calls to `fit` do just what one longer call would.
  Logs train_epoch(const Dataset& data, const FitOptions& options) {
    const auto step = static_cast<uint64_t>(optimizer_->iterations);
    const std::vector<int64_t> order =
        options.shuffle ? shuffled_order(rows_of(data), shuffle_seed_, step) : Integers();
    return run(data, true, {.batch_size = options.batch_size, .order = order, .random_step = step});
  }

  Logs run(const Dataset& data, bool training, const RunOptions& options) {
    check_batch_size(options.batch_size);
    check(data.x.size() == graph_.inputs.size(), "the model has ", graph_.inputs.size(),
          " inputs, but x has ", data.x.size(), " arrays");
    const auto rows = static_cast<double>(rows_of(data));
    Arrays arrays = data.x;
    arrays.push_back(data.y);
    const RunResult result = program_for(data.y.shape, training).run(arrays, options);
    Logs logs;
    for (size_t i = 0; i < measures_.size(); ++i) {
      logs[measures_[i].name] = result.totals[i][0] / rows;
    }
    return logs;
  }

 private:
  struct KeptProgram {
    Shape target_shape;
    Program program;
  };

  static int64_t rows_of(const Dataset& data) {
    check(!data.y.shape.empty(), "y needs a row for each sample, but has no axes");
    return data.y.shape[0];
  }

  const Program& program_for(Shape target_shape, bool training) {
    target_shape[0] = kUnknown;
    std::optional<KeptProgram>& kept = training ? trains_ : evaluates_;
    if (!kept || kept->target_shape != target_shape) {
      kept = {target_shape, Program(computation_for(input(target_shape, "y"), training))};
    }
    return kept->program;
  }

  Computation computation_for(const Value& y_true, bool training) const {
    Computation computation{.inputs = graph_.inputs, .training = training};
    computation.inputs.push_back(y_true);
    for (const Measure& measure : measures_) {
      const Value rows = by_row(measure, y_true, graph_.outputs[0]);
      computation.totals.push_back(ops::sum(rows, {0}));
      if (!computation.loss) computation.loss = ops::mean(rows, {0});
    }
    if (training) {
      check(!graph_.trainable_variables.empty(), "the model has no trainable variables");
      computation.variables = graph_.trainable_variables;
      computation.optimizer = optimizer_;
    }
    return computation;
  }

  ModelGraph graph_;
  std::vector<Measure> measures_;  // the loss comes first
  std::shared_ptr<Optimizer> optimizer_;
  uint64_t shuffle_seed_ = draw_seed();
  std::optional<KeptProgram> trains_;
  std::optional<KeptProgram> evaluates_;
};

Model::Model(const Value& input, const Value& output) : Model(Values{input}, Values{output}) {}

Model::Model(Values inputs, Values outputs)
    : Model(graph_between(std::move(inputs), std::move(outputs))) {}

Model::Model(ModelGraph graph)
    : graph_(std::move(graph)), predictor_({.inputs = graph_.inputs, .outputs = graph_.outputs}) {
  check(!graph_.outputs.empty(), "a model needs an output");
}

Tensor Model::predict(const Arrays& x, int64_t batch_size) const {
  check(graph_.outputs.size() == 1, "the model has ", graph_.outputs.size(),
        " outputs, so call predict_all");
  return predict_all(x, batch_size)[0];
}

std::vector<Tensor> Model::predict_all(const Arrays& x, int64_t batch_size) const {
  check_batch_size(batch_size);
  return predictor_.run(x, {.batch_size = batch_size}).outputs;
}

void Model::compile(CompileOptions options) {
  check(graph_.outputs.size() == 1, "compile needs a model with one output, but this one has ",
        graph_.outputs.size(), ". Give their combined loss to a Program");
  trainer_ = std::make_shared<Trainer>(graph_, std::move(options));
}

std::vector<Logs> Model::fit(const Arrays& x, const ArrayView& y, const FitOptions& options) {
  check(options.epochs >= 0, "epochs cannot be negative, but got ", options.epochs);
  std::vector<Logs> history;
  for (int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    Logs& logs = history.emplace_back(trainer().train_epoch({x, y}, options));
    if (const auto& held_out = options.validation_data) {
      for (const auto& [name, mean] : evaluate(held_out->x, held_out->y, options.batch_size)) {
        logs["val_" + name] = mean;
      }
    }
    if (options.on_epoch_end) options.on_epoch_end(epoch, logs);
  }
  return history;
}

Logs Model::evaluate(const Arrays& x, const ArrayView& y, int64_t batch_size) {
  return trainer().run({x, y}, false, {.batch_size = batch_size});
}

Optimizer& Model::optimizer() { return trainer().optimizer(); }

Model::Trainer& Model::trainer() const {
  check(trainer_ != nullptr, "the model has no loss or optimizer yet; call compile first");
  return *trainer_;
}

}  // namespace cnnkit

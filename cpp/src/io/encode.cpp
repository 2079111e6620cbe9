#include <unordered_map>
#include <unordered_set>

#include "base/check.h"
#include "cnnkit/model_file.h"
#include "graph/node.h"
#include "io/envelope.h"
#include "io/fields.h"

namespace cnnkit {
namespace {

using namespace io;

class Encoder {
 public:
  explicit Encoder(const ModelGraph& graph) : graph_(graph) {
    for (const Variable& variable : graph.trainable_variables) trainable_.insert(variable.id());
  }

  std::string encode() && {
    write_inputs();
    write_records();
    write_outputs();
    seal(file_);
    return std::move(file_);
  }

 private:
  /// Gives the value the next number, unless it has one. All the reads of one variable share a
  /// record, so tied weights stay tied.
  bool enroll(const Value& value) {
    return numbers_.try_emplace(identity_of(value), numbers_.size()).second;
  }

  void write_inputs() {
    writer_.count(graph_.inputs.size(), kPorts);
    for (const Value& value : graph_.inputs) {
      check(value.is(opcode::input), "a model's inputs must come from input(), not ", value.op());
      const std::string name = value.attributes().text("name");
      check(enroll(value), "the input '", name, "' is listed twice");
      writer_.text(name);
      writer_.dtype(value.dtype());
      writer_.integers(value.shape());
    }
  }

  void write_records() {
    Values records = topological_order(graph_.outputs);
    std::erase_if(records, [this](const Value& value) { return !enroll(value); });
    writer_.count(records.size(), kRecords);
    for (const Value& value : records) {
      if (const Variable* variable = value.variable()) {
        begin(trainable_.contains(variable->id()) ? Record::kTrainableVariable : Record::kVariable);
        writer_.text(variable->name());
        writer_.tensor(variable->tensor());
      } else if (const Tensor* elements = value.constant()) {
        begin(Record::kConstant);
        writer_.tensor(*elements);
      } else {
        write_op(value);
      }
    }
  }

  void write_op(const Value& value) {
    if (value.is(opcode::input)) {
      fail("the graph reads the input '", value.attributes().text("name"),
           "', which is not among its inputs");
    }
    // The reader will do this, and now is the better time to fail.
    apply_op(value.op(), value.inputs(), value.attributes());
    begin(Record::kOp);
    writer_.text(value.op());
    writer_.count(value.inputs().size(), kOperands);
    for (const Value& operand : value.inputs()) refer_to(operand);
    writer_.count(value.attributes().size(), kOptions);
    for (const auto& [name, option] : value.attributes()) {
      writer_.text(name);
      writer_.attribute(option);
    }
  }

  void write_outputs() {
    check(!graph_.outputs.empty(), "a model needs an output");
    check(graph_.output_names.size() == graph_.outputs.size(), "the model has ",
          graph_.outputs.size(), " outputs, but ", graph_.output_names.size(), " output names");
    writer_.count(graph_.outputs.size(), kPorts);
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      writer_.text(graph_.output_names[i]);
      refer_to(graph_.outputs[i]);
    }
  }

  void begin(Record record) { writer_.number(static_cast<uint64_t>(record)); }
  void refer_to(const Value& value) { writer_.number(numbers_.at(identity_of(value))); }

  const ModelGraph& graph_;
  std::unordered_set<const void*> trainable_;
  std::unordered_map<const void*, size_t> numbers_;
  std::string file_ = std::string(kHeaderBytes, '\0');
  Writer writer_{file_};
};

}  // namespace

std::string encode_model(const ModelGraph& graph) { return Encoder(graph).encode(); }

}  // namespace cnnkit

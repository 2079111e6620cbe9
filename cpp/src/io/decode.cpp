#include "base/check.h"
#include "cnnkit/model_file.h"
#include "cnnkit/ops.h"
#include "graph/node.h"
#include "io/envelope.h"
#include "io/fields.h"

namespace cnnkit {
namespace {

using namespace io;

/// A file gives no op's shape. Each goes through apply_op, so it is checked as a program's are.
class Decoder {
 public:
  explicit Decoder(const Contents& contents)
      : reader_(contents.body), has_dtypes_(contents.version > 1) {}

  ModelGraph decode() && {
    for (size_t left = reader_.count(kPorts); left > 0; --left) {
      std::string name = reader_.text();
      const DType dtype = read_dtype();
      graph_.inputs.push_back(input(reader_.integers(), std::move(name), dtype));
    }
    values_ = graph_.inputs;
    for (size_t left = reader_.count(kRecords); left > 0; --left) values_.push_back(read_record());
    for (size_t left = reader_.count(kPorts); left > 0; --left) {
      graph_.output_names.push_back(reader_.text());
      graph_.outputs.push_back(read_reference());
    }
    check(!graph_.outputs.empty(), "it has no output");
    check_single_results(graph_.outputs, "an output");
    check(reader_.bytes_left() == 0, reader_.bytes_left(), " bytes follow its end");
    return std::move(graph_);
  }

 private:
  DType read_dtype() { return has_dtypes_ ? reader_.dtype() : DType::kFloat32; }

  Value read_record() {
    const uint64_t kind = reader_.number();
    check(kind <= static_cast<uint64_t>(Record::kTrainableVariable),
          "a record has the unknown type ", kind);
    const auto record = static_cast<Record>(kind);
    if (record == Record::kOp) return read_op();
    if (record == Record::kConstant) return constant(reader_.tensor(read_dtype()));
    std::string name = reader_.text();
    const Variable variable(reader_.tensor(read_dtype()), std::move(name));
    if (record == Record::kTrainableVariable) graph_.trainable_variables.push_back(variable);
    return read(variable);
  }

  Value read_op() {
    const std::string op = reader_.text();
    // No writer stores a macro, and one could expand past the limits.
    check(find_op(op).define == nullptr || (!has_dtypes_ && op == "gradient"), "the macro ", op,
          " cannot be stored");
    Values operands(reader_.count(kOperands));
    for (Value& operand : operands) operand = read_reference();
    Attributes attributes;
    for (size_t left = reader_.count(kOptions); left > 0; --left) {
      const std::string name = reader_.text();
      const bool is_new = attributes.emplace(name, reader_.attribute()).second;
      check(is_new, op, " has the option '", name, "' twice");
    }
    const Value value = apply_op(op, std::move(operands), std::move(attributes));
    // In version 1, comparisons and argmax gave floats.
    return has_dtypes_ ? value : ops::cast(value, DType::kFloat32);
  }

  /// Only to an earlier value, so there can be no cycle.
  Value read_reference() {
    const uint64_t number = reader_.number();
    check(number < values_.size(), "it refers to value ", number, " of ", values_.size());
    return values_[number];
  }

  Reader reader_;
  bool has_dtypes_;
  Values values_;
  ModelGraph graph_;
};

}  // namespace

ModelGraph decode_model(std::string_view bytes) {
  const Contents contents = unseal(bytes);
  try {
    return Decoder(contents).decode();
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& error) {
    fail("the file's graph needs a newer cnnkit, or is not valid: ", error.what());
  }
}

}  // namespace cnnkit

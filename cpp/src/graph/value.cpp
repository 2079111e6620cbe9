#include <algorithm>
#include <unordered_set>

#include "base/check.h"
#include "graph/node.h"

namespace cnnkit {
namespace {

constexpr Op kInput{.name = "input"};
constexpr Op kConstant{.name = "constant"};
constexpr Op kVariable{.name = "variable"};
constexpr Op kOutline{.name = "outline"};

const Node& checked(const Node* node) {
  check(node != nullptr, "this Value is empty");
  return *node;
}

bool lists(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    const size_t end = std::min(words.find(' '), words.size());
    if (words.substr(0, end) == word) return true;
    words.remove_prefix(std::min(end + 1, words.size()));
  }
  return false;
}

}  // namespace

Variable::Variable(const Tensor& initial, std::string name) : state_(std::make_shared<State>()) {
  state_->tensor = initial.clone();
  state_->name = std::move(name);
}

void Variable::assign(const Tensor& values) const {
  check(values.shape() == shape(), "the variable '", name(), "' has the shape ", shape(),
        ", but the new values have ", values.shape());
  std::copy_n(values.data(), values.size(), mutable_data());
  mark_changed();
}

void Node::destroy(const Node* node) {
  // Nodes that die while another is being freed wait their turn on the outermost call's list.
  thread_local std::vector<const Node*>* waiting = nullptr;
  if (waiting != nullptr) {
    waiting->push_back(node);
    return;
  }
  std::vector<const Node*> list;
  waiting = &list;
  delete node;
  while (!list.empty()) {
    node = list.back();
    list.pop_back();
    delete node;
  }
  waiting = nullptr;
}

Value::Value(double scalar) : Value(cnnkit::constant(Tensor({}, static_cast<float>(scalar)))) {}
std::string_view Value::op() const { return checked(node()).op->name; }
const Values& Value::inputs() const { return checked(node()).inputs; }
const Attributes& Value::attributes() const { return checked(node()).attributes; }
const Shape& Value::shape() const { return checked(node()).shape; }

const Tensor* Value::constant() const {
  const auto& elements = checked(node()).constant;
  return elements ? &*elements : nullptr;
}

const Variable* Value::variable() const {
  const auto& source = checked(node()).variable;
  return source ? &*source : nullptr;
}

Value make_value(Node node) {
  check(node.shape.size() <= kMaxRank, "a tensor may have at most ", kMaxRank, " axes, but got ",
        node.shape);
  element_count(node.shape);
  check(std::count(node.shape.begin(), node.shape.end(), 0) == 0,
        "a tensor may not be empty, but got the shape ", node.shape);
  return Value(std::shared_ptr<const Node>(new Node(std::move(node)), Node::destroy));
}

Value input(Shape shape, std::string name) {
  check(!shape.empty(), "the input '", name, "' needs a batch axis");
  return make_value({&kInput, {}, {{"name", std::move(name)}}, std::move(shape)});
}

Value batch_input(Shape shape, BatchSize batch, int64_t index) {
  return make_value({&kInput, {}, {{"index", index}}, std::move(shape), Batching::kRows, batch});
}

Value constant(const Tensor& values) {
  return make_value({.op = &kConstant, .shape = values.shape(), .constant = values.clone()});
}

Value read(const Variable& variable) {
  return make_value({.op = &kVariable, .shape = variable.shape(), .variable = variable});
}

Value outline_of(const Value& like) {
  if (!has_rows(like)) return make_value({.op = &kOutline, .shape = like.shape()});
  return make_value({&kOutline, {}, {}, like.shape(), Batching::kRows, like.node()->batch});
}

Value make_op(const Op& op, Values inputs, Attributes attributes) {
  if (op.define != nullptr) return op.define(inputs, attributes);
  Shape shape = op.shape(inputs, attributes);
  Node node{&op, std::move(inputs), std::move(attributes), std::move(shape)};
  const auto with_rows = std::find_if(node.inputs.begin(), node.inputs.end(), has_rows);
  if (with_rows != node.inputs.end() && op.batching != nullptr) {
    node.batch = with_rows->node()->batch;
    node.batching = op.batching(node);
  }
  return make_value(std::move(node));
}

Value make_op(std::string_view op, Values inputs, Attributes attributes) {
  return make_op(find_op(op), std::move(inputs), std::move(attributes));
}

Value apply_op(std::string_view op, Values inputs, Attributes attributes) {
  const Op& found = find_op(op);
  check(!found.internal, "there is no op named '", op, "'");
  check(std::ssize(inputs) >= found.min_inputs && std::ssize(inputs) <= found.max_inputs, op,
        " cannot take ", inputs.size(), " inputs");
  for (const auto& [name, value] : attributes) {
    check(lists(found.options, name), op, " has no option '", name, "'; it has: ", found.options);
  }
  for (const Value& operand : inputs) checked(operand.node());
  return make_op(found, std::move(inputs), std::move(attributes));
}

Value with_inputs(const Value& value, Values inputs) {
  if (inputs == value.inputs()) return value;
  return make_op(*value.node()->op, std::move(inputs), value.attributes());
}

std::optional<float> scalar_of(const Value& value) {
  const Tensor* elements = value.constant();
  if (elements == nullptr || elements->size() != 1) return {};
  return *elements->data();
}

Values topological_order(const Values& outputs) {
  Values order;
  std::unordered_set<const Node*> seen;
  std::vector<std::pair<const Value*, size_t>> path;
  const auto enter = [&](const Value& value) {
    if (seen.insert(value.node()).second) path.emplace_back(&value, 0);
  };
  for (const Value& output : outputs) {
    enter(output);
    while (!path.empty()) {
      auto& [value, next] = path.back();
      if (next < value->inputs().size()) {
        enter(value->input(next++));
      } else {
        order.push_back(*value);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace cnnkit

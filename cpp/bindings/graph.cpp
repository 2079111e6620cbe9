#include "cnnkit/graph.h"

#include "bindings.h"

namespace cnnkit::python {
namespace {

using namespace py::literals;

Attribute to_attribute(const py::handle& value) {
  if (py::isinstance<py::str>(value)) return value.cast<std::string>();
  if (py::isinstance<py::sequence>(value)) return value.cast<Integers>();
  if (PyIndex_Check(value.ptr()) != 0) return value.cast<int64_t>();
  return value.cast<double>();
}

Value apply_with(std::string_view op, Values inputs, const py::kwargs& options) {
  Attributes attributes;
  for (const auto& [key, value] : options) {
    const auto name = key.cast<std::string>();
    try {
      attributes[name] = to_attribute(value);
    } catch (const py::cast_error&) {
      throw py::value_error(std::string(op) + " cannot take " + name + "=" +
                            std::string(py::repr(value)));
    }
  }
  return apply_op(op, std::move(inputs), std::move(attributes));
}

py::tuple to_tuple(const Shape& shape) {
  py::list extents;
  for (const int64_t extent : shape)
    extents.append(extent == kUnknown ? py::none() : py::cast(extent));
  return {extents};
}

Value make_input(const std::vector<std::optional<int64_t>>& extents, std::string name,
                 std::string_view dtype) {
  Shape shape;
  for (const auto& extent : extents) shape.push_back(extent.value_or(kUnknown));
  return input(std::move(shape), std::move(name), dtype_named(dtype));
}

using Spans = std::vector<std::pair<uint64_t, uint64_t>>;

py::list gradients_on(const Value& y, const Values& sources, const std::optional<Spans>& spans) {
  std::optional<std::vector<ClockSpan>> recorded;
  if (spans) {
    recorded.emplace();
    for (const auto& [start, stop] : *spans) recorded->push_back({start, stop});
  }
  py::list found;
  for (const Value& each : gradients(y, sources, recorded)) {
    found.append(each ? py::cast(each) : py::none());
  }
  return found;
}

}  // namespace

void bind_graph(py::module_& module) {
  py::class_<Variable>(module, "Variable")
      .def(py::init([](const py::array& initial, std::string name, std::string_view dtype) {
             return Variable(to_tensor(view_of(initial), dtype_named(dtype)), std::move(name));
           }),
           "initial"_a, "name"_a = "", "dtype"_a = "float32")
      .def_property_readonly("dtype", [](const Variable& self) { return name_of(self.dtype()); })
      .def_property_readonly("name", &Variable::name)
      .def_property_readonly("shape", [](const Variable& self) { return to_tuple(self.shape()); })
      .def_property_readonly(
          "id", [](const Variable& self) { return reinterpret_cast<uintptr_t>(self.id()); })
      .def_property_readonly("version", &Variable::version)
      .def("numpy", [](const Variable& self) { return share_as_array(self.tensor().clone()); })
      .def(
          "assign",
          [](const Variable& self, const py::array& values) {
            self.assign(to_tensor(view_of(values), self.dtype()));
          },
          "values"_a);

  py::class_<Value>(module, "Value")
      .def_property_readonly(
          "id", [](const Value& self) { return reinterpret_cast<uintptr_t>(self.node()); })
      .def_property_readonly("op", &Value::op)
      .def_property_readonly("dtype", [](const Value& self) { return name_of(self.dtype()); })
      .def_property_readonly("results", &Value::results)
      .def_property_readonly("inputs", [](const Value& self) { return self.inputs(); })
      .def_property_readonly("attributes",
                             [](const Value& self) { return Attributes::map(self.attributes()); })
      .def_property_readonly("shape", [](const Value& self) { return to_tuple(self.shape()); })
      .def_property_readonly("constant",
                             [](const Value& self) -> py::object {
                               if (self.constant() == nullptr) return py::none();
                               return share_as_array(self.constant()->clone());
                             })
      .def_property_readonly("variable", [](const Value& self) -> std::optional<Variable> {
        if (self.variable() == nullptr) return {};
        return *self.variable();
      });

  module.def("input", make_input, "shape"_a, "name"_a = "input", "dtype"_a = "float32");
  module.def(
      "constant",
      [](const py::array& values, std::string_view dtype) {
        return constant(to_tensor(view_of(values), dtype_named(dtype)));
      },
      "values"_a, "dtype"_a = "float32");
  module.def("clock", graph_clock);
  module.def("gradients", gradients_on, "y"_a, "xs"_a, "recorded"_a = py::none());
  module.def("read", [](const Variable& variable) { return read(variable); }, "variable"_a);
  module.def("apply", apply_with, "op"_a, "inputs"_a);
  module.def("topological_order", topological_order, "outputs"_a);
}

}  // namespace cnnkit::python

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

Value make_input(const std::vector<std::optional<int64_t>>& extents, std::string name) {
  Shape shape;
  for (const auto& extent : extents) shape.push_back(extent.value_or(kUnknown));
  return input(std::move(shape), std::move(name));
}

}  // namespace

void bind_graph(py::module_& module) {
  py::class_<Variable>(module, "Variable")
      .def(py::init([](const py::array& initial, std::string name) {
             return Variable(to_tensor(view_of(initial)), std::move(name));
           }),
           "initial"_a, "name"_a = "")
      .def_property_readonly("name", &Variable::name)
      .def_property_readonly("shape", [](const Variable& self) { return to_tuple(self.shape()); })
      .def_property_readonly(
          "id", [](const Variable& self) { return reinterpret_cast<uintptr_t>(self.id()); })
      .def_property_readonly("version", &Variable::version)
      .def("numpy", [](const Variable& self) { return share_as_array(self.tensor().clone()); })
      .def(
          "assign",
          [](const Variable& self, const py::array& values) {
            self.assign(to_tensor(view_of(values)));
          },
          "values"_a);

  py::class_<Value>(module, "Value")
      .def_property_readonly(
          "id", [](const Value& self) { return reinterpret_cast<uintptr_t>(self.node()); })
      .def_property_readonly("op", &Value::op)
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

  module.def("input", make_input, "shape"_a, "name"_a = "input");
  module.def(
      "constant", [](const py::array& values) { return constant(to_tensor(view_of(values))); },
      "values"_a);
  module.def("read", [](const Variable& variable) { return read(variable); }, "variable"_a);
  module.def("apply", apply_with, "op"_a, "inputs"_a);
  module.def("topological_order", topological_order, "outputs"_a);
}

}  // namespace cnnkit::python

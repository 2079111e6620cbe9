#include "bindings.h"
#include "cnnkit/model_file.h"

namespace cnnkit::python {

void bind_io(py::module_& module) {
  using namespace py::literals;
  module.def(
      "encode_model",
      [](Values inputs, Values outputs, std::vector<std::string> output_names,
         std::vector<Variable> trainable_variables) {
        return py::bytes(encode_model({std::move(inputs), std::move(outputs),
                                       std::move(output_names), std::move(trainable_variables)}));
      },
      "inputs"_a, "outputs"_a, "output_names"_a, "trainable_variables"_a);
  module.def(
      "decode_model",
      [](const py::bytes& data) {
        const ModelGraph graph = decode_model(std::string_view(data));
        return py::make_tuple(graph.inputs, graph.outputs, graph.output_names,
                              graph.trainable_variables);
      },
      "data"_a);
}

}  // namespace cnnkit::python

"""Models as op graphs, for programs that have no Python."""

import os
from typing import Any

from cnnkit import _core, _tree
from cnnkit._arguments import check_choice
from cnnkit._atomic import FilePath, replacing
from cnnkit._extras import require
from cnnkit._ranks import report
from cnnkit.layers.input_spec import InputSpec
from cnnkit.layers.keywords import check_shape
from cnnkit.ops.tensor import Tensor, placeholder

_FORMATS = ("onnx", "cnnkit")


def export_model(
    model: Any, filepath: FilePath, format: str | None, verbose: bool | None, signature: Any
) -> None:
    """Implements `Model.export`."""
    if format is None:
        format = os.fspath(filepath).rpartition(".")[2].lower()
        if format not in _FORMATS:
            raise ValueError(
                f"`export` needs `format='onnx'` or 'cnnkit', or a name that ends so, but got "
                f"{os.fspath(filepath)!r}. For a .keras or .h5 file, use `save`."
            )
    format = check_choice(format, "format", _FORMATS)
    inputs = _placeholders(model, signature)
    outputs = model.trace_call(list(inputs.values()), False).outputs
    names = model.output_names
    if format == "onnx":
        require("onnx", "onnx")
        from cnnkit.export import onnx_model

        dtypes = (
            [each.node.operation.dtype for each in model.layer_graph.inputs]
            if model.layer_graph
            else None
        )
        data = onnx_model.encode(model.name, inputs, dtypes, dict(zip(names, outputs, strict=True)))
    else:
        trained = model.trace_call(list(inputs.values()), True).outputs
        data = _core.encode_model(
            [each.value for each in inputs.values()],
            [_either(a.value, b.value) for a, b in zip(trained, outputs, strict=True)],
            names,
            [weight.variable for weight in model.trainable_weights],
        )
    with replacing(filepath) as file:
        file.write(data)
    if verbose:
        takes = {name: each.shape for name, each in inputs.items()}
        gives = {name: each.shape for name, each in zip(names, outputs, strict=True)}
        report(f"Saved {os.fspath(filepath)}, which takes {takes} and gives {gives}.")


def _placeholders(model: Any, signature: Any) -> dict[str, Tensor]:
    """An input for each of the model's, by name, with a free batch axis."""
    if not model.built:
        raise ValueError(
            f"`export` needs weights, but {model.name!r} is not built yet. Give it an Input, or "
            "call it or its `fit`."
        )
    if signature is None:
        built = (model._build_shapes or {}).get("input_shape")
        signature = (
            [each.shape for each in model.layer_graph.inputs] if model.layer_graph else built
        )
        if signature is None:
            raise ValueError(f"`export` needs an `input_signature` for {model.name!r}.")

    def is_leaf(item: Any) -> bool:
        return _tree.is_shape(item) and not any(isinstance(each, InputSpec) for each in item)

    def as_tensor(item: Any) -> Tensor:
        shape = item.shape if isinstance(item, InputSpec) else item
        return placeholder(check_shape(shape, "input_signature"))

    nest = _tree.map_structure(as_tensor, signature, is_leaf)
    # As in Keras, a signature may list the arguments of `call`, of which a model has one.
    tensors = model.flatten_inputs(nest[0] if isinstance(nest, list) and len(nest) == 1 else nest)
    return {
        name: placeholder((None, *each.shape[1:]), name)
        for name, each in zip(model.input_names, tensors, strict=True)
    }


def _either(trained: _core.Value, inferred: _core.Value) -> _core.Value:
    """One value for both modes. A final softmax or sigmoid stays last, where a loss can see it."""
    is_alike = (trained.op, trained.attributes) == (inferred.op, inferred.attributes)
    if is_alike and trained.op in ("softmax", "sigmoid", "transpose", "reshape"):
        inner = _either(trained.inputs[0], inferred.inputs[0])
        return _core.apply(trained.op, [inner], **trained.attributes)
    return _core.apply("if_training", [trained, inferred])

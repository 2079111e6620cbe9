"""A function of tensors as data: the engine ops that it traces to."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cnnkit import _core, _tree
from cnnkit.ops.scope import tracing
from cnnkit.ops.tensor import Tensor, apply, astype, placeholder, to_tensor


def record(
    function: Callable[[Any], Any], input_shapes: Any, input_dtypes: Any = None
) -> dict[str, Any]:
    """The JSON-ready graph of `function` on inputs of these shapes, for any batch size.

    Values are numbered with the inputs first, and then one for each node.

    Args:
        input_dtypes: One for each shape. By default all are float32.
    """
    dtypes = iter(_tree.flatten(input_dtypes))
    inputs = _tree.map_structure(
        lambda shape: placeholder((None, *shape[1:]) if shape else (), dtype=next(dtypes, None)),
        input_shapes,
        _tree.is_shape,
    )
    with tracing():
        outputs = _tree.map_structure(to_tensor, function(inputs))
    numbers = {tensor.value.id: number for number, tensor in enumerate(_tree.flatten(inputs))}
    graph: dict[str, Any] = {"inputs": len(numbers), "nodes": []}
    graph["dtypes"] = [tensor.dtype for tensor in _tree.flatten(inputs)]
    for value in _core.topological_order([tensor.value for tensor in _tree.flatten(outputs)]):
        if value.id not in numbers:
            graph["nodes"].append(_describe(value, numbers))
            numbers[value.id] = len(numbers)
    graph["outputs"] = _tree.map_structure(lambda tensor: numbers[tensor.value.id], outputs)
    return graph


def _describe(value: _core.Value, numbers: Mapping[int, int]) -> dict[str, Any]:
    if value.op in ("input", "variable"):
        raise ValueError(
            "The function reads a weight, or a tensor that is not among its arguments, so a config "
            "cannot hold it. Subclass Layer, or pass the tensor in."
        )
    if value.constant is not None:
        return {"op": "constant", "values": value.constant.tolist(), "dtype": value.dtype}
    inputs = [numbers[each.id] for each in value.inputs]
    return {"op": value.op, "inputs": inputs, "attributes": value.attributes}


def _rebuilt(node: Mapping[str, Any], tensors: Mapping[int, Tensor]) -> Tensor:
    if node["op"] == "constant":
        return Tensor(_core.constant(np.array(node["values"]), node.get("dtype", "float32")))
    operands = [tensors[each] for each in node["inputs"]]
    if node["op"] == "result":
        return Tensor(operands[0].value.results[node["attributes"]["index"]])
    return apply(node["op"], *operands, **node["attributes"])


def replay(graph: Mapping[str, Any], inputs: Any) -> Any:
    """Applies a recorded graph to new inputs."""
    try:
        tensors: dict[int, Tensor] = dict(enumerate(_tree.flatten(inputs)))
        if len(tensors) != graph["inputs"]:
            raise ValueError(f"Expected {graph['inputs']} tensor(s), but got {len(tensors)}.")
        # In a graph without dtypes every value is float32, even a comparison's.
        is_typed = "dtypes" in graph
        for number in tensors:
            dtype = graph["dtypes"][number] if is_typed else "float32"
            tensors[number] = astype(tensors[number], dtype)
        for number, node in enumerate(graph["nodes"], start=len(tensors)):
            result = _rebuilt(node, tensors)
            tensors[number] = result if is_typed else astype(result, "float32")
        return _tree.map_structure(tensors.__getitem__, graph["outputs"])
    except (LookupError, TypeError) as error:
        raise ValueError(f"The recorded graph is damaged ({error!r}).") from error

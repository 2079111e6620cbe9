"""A Functional graph to and from Keras 3's config."""

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cnnkit import _tree
from cnnkit.layers.input_layer import InputLayer
from cnnkit.layers.layer import Layer
from cnnkit.models.graph import Graph
from cnnkit.ops.operation import OPERATIONS, Node, Operation, is_graph_tensor
from cnnkit.ops.scope import not_tracing
from cnnkit.serialization import (
    deserialize_keras_object,
    resolve,
    serialize_keras_object,
    sharing_scope,
)

_TENSOR = "__keras_tensor__"


def write_layers(model: Layer, operations: Sequence[Any]) -> list[dict[str, Any]]:
    """The configs of a model's layers and ops. A layer that several models hold is marked."""
    with sharing_scope() as marks:
        holders = Counter(layer for each in model._flatten_layers() for layer in each._sublayers())
        for layer, count in holders.items():
            if count > 1:
                marks.setdefault(id(layer), len(marks) + 1)
        entries = [
            serialize_keras_object(each) if isinstance(each, Layer) else _write_operation(each)
            for each in operations
        ]
        for operation, entry in zip(operations, entries, strict=True):
            if id(operation) in marks:
                entry["shared_object_id"] = marks[id(operation)]
    return entries


def read_layer(entry: Mapping[str, Any]) -> Any:
    """The layer or op of one entry. It is left for its first call to build."""
    if not str(entry.get("module")).startswith("keras.src.ops."):
        is_model = "layers" in entry["config"]
        return resolve(
            {**entry, "build_config": entry.get("build_config") if is_model else None}, "layers"
        )
    if entry["class_name"] not in OPERATIONS:
        raise ValueError(f"The model uses the op {entry['class_name']!r}, which cnnkit lacks.")
    options = deserialize_keras_object(dict(entry["config"]))
    name = options.pop("name", entry.get("name"))
    return Operation(OPERATIONS[entry["class_name"]], options, name)


def _write_operation(operation: Operation) -> dict[str, Any]:
    function = operation.function
    if function not in OPERATIONS.values():
        raise ValueError(f"A config cannot hold {operation.name!r}. Put it in a Lambda layer.")
    return {
        "module": function.keras_module,
        "class_name": function.class_name,
        "config": {"name": operation.name, **serialize_keras_object(operation.options)},
        "registered_name": function.class_name,
    }


def _own_calls(operation: Any) -> int:
    """Keras counts a nested Functional model's own graph as its call 0, in `output_layers` only."""
    return int(type(operation).__name__ == "Functional")


def write(model: Layer, graph: Graph) -> dict[str, Any]:
    """The keys "layers", "input_layers" and "output_layers"."""
    calls: defaultdict[Any, list[Node]] = defaultdict(list)
    histories: dict[int, list[Any]] = {}
    for node in graph.nodes:
        for place, output in enumerate(_tree.flatten(node.outputs)):
            histories[id(output)] = [node.operation.name, len(calls[node.operation]), place]
        calls[node.operation].append(node)

    def argument(leaf: Any) -> Any:
        if not is_graph_tensor(leaf):
            return serialize_keras_object(leaf)
        config = {"shape": leaf.shape, "dtype": leaf.dtype, "keras_history": histories[id(leaf)]}
        return {"class_name": _TENSOR, "config": config}

    def endpoint(tensor: Any) -> list[Any]:
        name, call, place = histories[id(tensor)]
        return [name, call + _own_calls(tensor.node.operation), place]

    entries = write_layers(model, graph.operations)
    for operation, entry in zip(graph.operations, entries, strict=True):
        entry["name"] = operation.name
        entry["inbound_nodes"] = [
            _tree.map_structure(argument, {"args": node.args, "kwargs": node.kwargs})
            for node in calls[operation]
            if node.inputs
        ]
    return {
        "layers": entries,
        "input_layers": _tree.map_structure(endpoint, graph.input_nest),
        "output_layers": _tree.map_structure(endpoint, graph.output_nest),
    }


def _is_object(item: Any) -> bool:
    return isinstance(item, dict) and "class_name" in item and "config" in item


def _is_endpoint(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[0], str)


def _history(leaf: Any) -> Any:
    is_tensor = _is_object(leaf) and leaf["class_name"] == _TENSOR
    return tuple(leaf["config"]["keras_history"]) if is_tensor else None


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Surrounds the reading of a model's layers."""
    try:
        with sharing_scope(), not_tracing():
            yield
    except (KeyError, IndexError, AttributeError) as error:
        raise ValueError(f"The model's config is incomplete or damaged ({error!r}).") from error


@reading()
def read(config: Mapping[str, Any]) -> tuple[Any, Any]:
    """The inputs and outputs of a new graph."""
    operations = {entry["name"]: read_layer(entry) for entry in config["layers"]}
    results = {
        (name, 0): [layer.output]
        for name, layer in operations.items()
        if isinstance(layer, InputLayer)
    }

    def argument(leaf: Any) -> Any:
        history = _history(leaf)
        return results[history[:2]][history[2]] if history else deserialize_keras_object(leaf)

    # A shared layer's later calls may need layers that are listed after it.
    ready = deque(
        (entry["name"], index, call)
        for entry in config["layers"]
        for index, call in enumerate(entry["inbound_nodes"])
    )
    blocked: defaultdict[Any, list[Any]] = defaultdict(list)
    while ready:
        name, index, call = task = ready.popleft()
        if not isinstance(call, dict):
            raise ValueError(f"The calls of {name!r} are not in Keras 3's form: {call!r:.80}.")
        needs = [
            history[:2] for history in map(_history, _tree.flatten(call, _is_object)) if history
        ]
        missing = next((need for need in needs if need not in results), None)
        if missing:
            blocked[missing].append(task)
            continue
        arguments = _tree.map_structure(argument, call, _is_object)
        outputs = operations[name](*arguments["args"], **arguments.get("kwargs", {}))
        results[name, index] = _tree.flatten(outputs)
        ready.extend(blocked.pop((name, index), []))
    if blocked:
        raise ValueError(f"The model's config has a loop, or lacks the calls {list(blocked)}.")

    def endpoint(item: Any) -> Any:
        name, call, place = item
        return results[name, max(call - _own_calls(operations[name]), 0)][place]

    inputs, outputs = config["input_layers"], config["output_layers"]
    return _tree.map_structure(endpoint, (inputs, outputs), _is_endpoint)

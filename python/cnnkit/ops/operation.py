"""How one function serves traces, arrays and Functional graphs."""

import copy
import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from cnnkit import _tree
from cnnkit._naming import unique_name
from cnnkit.config import resolve_data_format
from cnnkit.ops.scope import current_scope, tracing
from cnnkit.ops.tensor import Tensor, evaluate
from cnnkit.ops.weight import Weight

Function = Callable[..., Any]

#: The ops that a Functional config may name, by Keras's class name for each.
OPERATIONS: dict[str, Any] = {}

_serials = itertools.count()


def is_graph_tensor(item: Any) -> bool:
    """Whether `item` descends from an `Input`."""
    return isinstance(item, Tensor) and item.node is not None


def is_symbolic(item: Any) -> bool:
    """Whether `item` is a tensor without stored numbers."""
    return isinstance(item, Tensor) and not isinstance(item, Weight)


class Node:
    """One call of a layer or op in a Functional graph."""

    def __init__(self, operation: Any, args: Any, kwargs: dict[str, Any], outputs: Any) -> None:
        self.operation = operation
        # Copies, since callers go on to change the lists that they passed.
        self.args, self.kwargs = _tree.map_structure(lambda leaf: leaf, (tuple(args), kwargs))
        self.inputs = [each for each in _tree.flatten((args, kwargs)) if is_graph_tensor(each)]
        self.outputs = _tree.map_structure(self._adopt, outputs)
        #: A node is always made after those that it reads, so this gives an order to run them in.
        self.serial = next(_serials)

    def _adopt(self, output: Any) -> Any:
        if not isinstance(output, Tensor):
            return output
        # A copy, since a layer may hand back its own input.
        tensor = copy.copy(output._read())
        tensor.node = self
        return tensor


class Operation:
    """An op that stands between the layers of a Functional graph, with its options."""

    def __init__(self, function: Any, options: dict[str, Any], name: str | None = None) -> None:
        self.function = function
        self.options = options
        self.name = name or unique_name(function.class_name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current_scope():
            return self.function(*args, **self.options, **kwargs)
        with tracing():
            outputs = self.function(*args, **self.options, **kwargs)
        return Node(self, args, kwargs, outputs).outputs


def _record(function: Any, operands: int, args: Any, kwargs: dict[str, Any]) -> Any:
    """Splits the arguments as Keras's configs do: tensors go in the node, options in the op."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    options = dict(list(bound.arguments.items())[operands:])
    if "data_format" in options:
        # The global setting may be another when the graph runs, or is loaded.
        options["data_format"] = resolve_data_format(options["data_format"])
    tensors = {
        name: options.pop(name)
        for name in list(options)
        if any(isinstance(leaf, Tensor) for leaf in _tree.flatten(options[name]))
    }
    return Operation(function, options)(*bound.args[:operands], **tensors)


def operation(
    operands: int = 1, module: str = "numpy", name: str | None = None
) -> Callable[[Function], Function]:
    """A decorator for a function from tensors to tensors.

    In a trace the function runs as written. On arrays and weights, its result is computed. On the
    tensors of a Functional graph, the call is recorded.

    Args:
        operands: How many of the first parameters are data rather than options.
        module: The module of `keras.src.ops` that configs name for it.
        name: The op's name, where the function's own will not do.
    """

    def decorate(function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if current_scope():
                return function(*args, **kwargs)
            leaves = _tree.flatten((args, kwargs))
            if any(map(is_graph_tensor, leaves)):
                return _record(wrapper, operands, args, kwargs)
            eager = not any(map(is_symbolic, leaves))
            with tracing(eager=eager):
                outputs = function(*args, **kwargs)
            return evaluate(outputs) if eager else outputs

        wrapper: Any = functools.wraps(function)(call)
        wrapper.__name__ = name or function.__name__
        wrapper.class_name = wrapper.__name__.title().replace("_", "")
        wrapper.keras_module = f"keras.src.ops.{module}"
        if function.__module__.startswith(("cnnkit.ops.", "cnnkit.random")):
            OPERATIONS[wrapper.class_name] = wrapper
        return wrapper

    return decorate

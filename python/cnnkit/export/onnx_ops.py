"""The engine's elementwise ops, reductions and layout ops in ONNX."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cnnkit._core import Value
from cnnkit._dtypes import is_float
from cnnkit.export.onnx_graph import FLOAT, Graph, channels_first_axes

_SAME = {
    "negative": "Neg",
    "abs": "Abs",
    "sign": "Sign",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "sin": "Sin",
    "cos": "Cos",
    "erf": "Erf",
    "floor": "Floor",
    "ceil": "Ceil",
    "round": "Round",
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "unit_elu": "Elu",
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "where": "Where",
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
_REDUCTIONS = {"mean": "ReduceMean", "max": "ReduceMax", "prod": "ReduceProd"}
_END = np.iinfo(np.int64).max


def _gelu(node: Any, x: str) -> Any:
    share = node("Add", node("Erf", node("Div", x, math.sqrt(2))), 1.0)
    return node("Mul", node("Mul", x, share), 0.5)


def weigh(node: Any, weight: str, x: str) -> Any:
    """The product, and 0 where `weight` is, whatever `x` holds there."""
    return node("Where", node("Equal", weight, 0.0), 0.0, node("Mul", weight, x))


def _logistic_loss(node: Any, target: str, logit: str) -> Any:
    miss = node("Sub", node("Cast", node("Greater", logit, 0.0), to=FLOAT), target)
    return node("Add", weigh(node, miss, logit), node("Softplus", node("Neg", node("Abs", logit))))


def _atan2(node: Any, y: str, x: str) -> Any:
    def is_negative(z: str) -> Any:
        """Also of -0, whose reciprocal is minus infinity."""
        return node("Or", node("Less", z, 0.0), node("Less", node("Reciprocal", z), 0.0))

    rise, run = node("Abs", y), node("Abs", x)
    slope = node("Where", node("Equal", rise, run), node("Sign", rise), node("Div", rise, run))
    angle = node("Atan", slope)
    angle = node("Where", is_negative(x), node("Sub", math.pi, angle), angle)
    return node("Where", is_negative(y), node("Neg", angle), angle)


def _remainder(node: Any, a: str, b: str) -> tuple[str, str]:
    """The remainder with the sign of a, and where that is not the sign of b."""
    rest = node("Mod", a, b, fmod=1)
    return rest, node("Less", node("Mul", node("Sign", rest), node("Sign", b)), 0.0)


def _float_mod(node: Any, a: str, b: str) -> Any:
    rest, is_opposed = _remainder(node, a, b)
    return node("Where", is_opposed, node("Add", rest, b), rest)


def _float_floor_divide(node: Any, a: str, b: str) -> Any:
    rest, is_opposed = _remainder(node, a, b)
    times = node("Round", node("Div", node("Sub", a, rest), b))
    times = node("Sub", times, node("Cast", is_opposed, to=FLOAT))
    return node("Where", node("Equal", b, 0.0), node("Div", a, b), times)


def _whole_mod(node: Any, a: str, b: str) -> Any:
    return node("Mod", a, node("Where", node("Equal", b, 0), 1, b))


def _whole_floor_divide(node: Any, a: str, b: str) -> Any:
    is_zero = node("Equal", b, 0)
    exact = node("Sub", a, _whole_mod(node, a, b))
    return node("Where", is_zero, 0, node("Div", exact, node("Where", is_zero, 1, b)))


# Each takes `Graph.node` and the names of the operands.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "expm1": lambda node, x: node("Sub", node("Exp", x), 1.0),
    "log1p": lambda node, x: node("Log", node("Add", x, 1.0)),
    "rsqrt": lambda node, x: node("Reciprocal", node("Sqrt", x)),
    "square": lambda node, x: node("Mul", x, x),
    "relu6": lambda node, x: node("Clip", x, 0.0, 6.0),
    "silu": lambda node, x: node("Mul", x, node("Sigmoid", x)),
    "gelu": _gelu,
    "atan2": _atan2,
    "weigh": weigh,
    "logistic_loss": _logistic_loss,
    "not_equal": lambda node, a, b: node("Not", node("Equal", a, b)),
    "leaky_relu": lambda node, x, slope: node(
        "Where", node("Less", x, 0.0), node("Mul", x, slope), x
    ),
    "mod": _float_mod,
    "floor_divide": _float_floor_divide,
    "clip": lambda node, x, low, high: node("Min", node("Max", x, low), high),
}
# Where operands in int64 need another formula.
_WHOLE_FORMULAS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("floor", "ceil", "round"), lambda node, x: x),
    "relu": lambda node, x: node("Max", x, 0),
    "mod": _whole_mod,
    "floor_divide": _whole_floor_divide,
}
ELEMENTWISE = {*_SAME, *_FORMULAS, "cast"}


def working_dtype(value: Value) -> str:
    """What a value's arithmetic is done in. Runtimes lack most kernels for the narrow types."""
    return "float32" if is_float(value.dtype) else "int64"


def widened(graph: Graph, value: Value) -> str:
    """`value` in its working dtype."""
    return graph.cast(graph.name(value), value.dtype, working_dtype(value))


def elementwise(graph: Graph, value: Value) -> None:
    """Adds an op of `ELEMENTWISE`, in the layout that its operands already have."""
    op, first = value.op, graph.prefers_channels_first(value)

    def operand(each: Value, dtype: str) -> str:
        name = graph.channels_first(each, len(value.shape)) if first else graph.name(each)
        return graph.cast(name, each.dtype, dtype)

    last = value.inputs[-1]
    if op == "cast":
        graph.define(value, operand(last, value.dtype), first)
        return
    dtype = working_dtype(last)
    names = [
        operand(each, "bool" if op == "where" and not place else dtype)
        for place, each in enumerate(value.inputs)
    ]
    if op == "leaky_relu" and last.id in graph.fixed and not last.shape:
        name = graph.node("LeakyRelu", names[0], alpha=float(graph.array(last)))
    elif dtype == "int64" and op in _WHOLE_FORMULAS:
        name = _WHOLE_FORMULAS[op](graph.node, *names)
    elif op in _SAME:
        name = graph.node(_SAME[op], *names)
    else:
        name = _FORMULAS[op](graph.node, *names)
    graph.define(
        value, graph.cast(name, "bool" if op in _COMPARISONS else dtype, value.dtype), first
    )


def concatenate(graph: Graph, value: Value) -> None:
    """Joins in the layout that the parts already have."""
    first, rank = graph.prefers_channels_first(value), len(value.shape)
    options: Any = value.attributes
    axis = channels_first_axes(rank).index(options["axis"] % rank) if first else options["axis"]
    parts = map(graph.channels_first if first else graph.name, value.inputs)
    graph.define(value, graph.node("Concat", *parts, axis=axis), first)


def pad(graph: Graph, value: Value) -> None:
    """Pads in the layout that the input already has."""
    first, rank = graph.prefers_channels_first(value), len(value.shape)
    options: Any = value.attributes
    axes = channels_first_axes(rank) if first else range(rank)
    pads = [options[side][axis] for side in ("before", "after") for axis in axes]
    x = (graph.channels_first if first else graph.name)(value.inputs[0])
    fill = graph.constant(options.get("value", 0), value.dtype)
    graph.define(value, graph.node("Pad", x, pads, fill), first)


def _exact_sum(graph: Graph, x: str, axes: list[int], keepdims: int) -> str:
    """ONNX Runtime's ReduceSum rounds whole numbers to float64, and its CumSum does not."""
    for axis in axes:
        x = graph.node("Slice", graph.node("CumSum", x, axis), [-1], [_END], [axis])
    return x if keepdims else graph.node("Squeeze", x, axes)


def _reduction(op: str) -> Callable[..., str]:
    def convert(graph: Graph, x: Value, axes: list[int], keepdims: int = 0) -> str:
        if not axes:
            return graph.name(x)
        if op == "sum" and not is_float(x.dtype):
            name = _exact_sum(graph, widened(graph, x), axes, keepdims)
        elif op == "sum":
            name = graph.node("ReduceSum", x, axes, keepdims=keepdims)
        else:
            name = graph.node(_REDUCTIONS[op], widened(graph, x), axes=axes, keepdims=keepdims)
        return graph.cast(name, working_dtype(x), x.dtype)

    return convert


def _argmax(graph: Graph, x: Value) -> str:
    return graph.cast(
        graph.node("ArgMax", widened(graph, x), axis=-1, keepdims=0), "int64", "int32"
    )


def _one_hot(graph: Graph, labels: Value, classes: int) -> str:
    column = graph.node("Unsqueeze", widened(graph, labels), [-1])
    hits = graph.node("Equal", column, graph.constant(range(classes), working_dtype(labels)))
    return graph.node("Cast", hits, to=FLOAT)


def _slice(
    graph: Graph,
    x: Value,
    axis: int,
    start: Any = None,
    stop: Any = None,
    step: int = 1,
    parts: int = 0,
) -> str:
    unit = graph.node("Div", graph.extent(x, axis % len(x.shape)), parts) if parts else None

    def bound(given: int | None, absent: int) -> Any:
        if given is None:
            return [absent]
        return graph.node("Mul", unit, given) if unit else [given]

    start, stop = bound(start, 0 if step > 0 else -1), bound(stop, _END if step > 0 else -_END)
    return graph.node("Slice", x, start, stop, [axis], [step])


def _repeat(graph: Graph, x: Value, repeats: list[int]) -> str:
    if not is_float(x.dtype):
        name = graph.name(x)
        for axis, count in enumerate(repeats):
            if count > 1:
                places = graph.count_to(graph.node("Mul", graph.extent(x, axis), count))
                name = graph.node("Gather", name, graph.node("Div", places, count), axis=axis)
        return name
    return graph.node(
        "Resize",
        x,
        "",
        np.array(repeats, np.float32),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def _broadcast(graph: Graph, x: Value, like: Any = None, shape: list[int] | None = None) -> str:
    like = x if like is None else like
    shape = [-1] * len(like.shape) if shape is None else shape
    extents = [graph.extent(like, axis) if n in (-1, None) else n for axis, n in enumerate(shape)]
    return graph.node("Expand", x, graph.vector(extents)) if extents else graph.name(x)


def _moments(graph: Graph, x: Value) -> str:
    leading = list(range(len(x.shape) - 1))
    mean = graph.node("ReduceMean", x, axes=leading, keepdims=0)
    centered = graph.node("Sub", x, mean)
    squares = graph.node("Mul", centered, centered)
    variance = graph.node("ReduceMean", squares, axes=leading, keepdims=0)
    return graph.node("Reshape", graph.node("Concat", mean, variance, axis=0), [2, -1])


def _normalize_batch(
    graph: Graph, x: Value, gamma: Value, beta: Value, moments: Value, epsilon: float
) -> str:
    node = graph.node
    mean, variance = node("Gather", moments, 0), node("Gather", moments, 1)
    scale = node("Div", gamma, node("Sqrt", node("Add", variance, float(epsilon))))
    return node("Add", node("Mul", node("Sub", x, mean), scale), beta)


def _dropout(graph: Graph, x: Value, rate: float, seed: int) -> str:
    return graph.node("Dropout", x, float(rate), True, seed=seed)


#: Each takes the graph, the op's inputs and its attributes, and gives a channels-last name.
PLAIN: dict[str, Callable[..., str]] = {
    **{op: _reduction(op) for op in ("sum", *_REDUCTIONS)},
    "argmax": _argmax,
    "softmax": lambda graph, x: graph.node("Softmax", x, axis=-1),
    "log_softmax": lambda graph, x: graph.node("LogSoftmax", x, axis=-1),
    "one_hot": _one_hot,
    "dense": lambda graph, x, kernel: graph.node("MatMul", x, kernel),
    "batch_matmul": lambda graph, a, b: graph.node("MatMul", a, b),
    "reshape": lambda graph, x, shape: graph.node("Reshape", x, np.array(shape, np.int64)),
    "expand_dims": lambda graph, x, axis: graph.node("Unsqueeze", x, [axis]),
    "squeeze": lambda graph, x, axis: graph.node("Squeeze", x, [axis]),
    "transpose": lambda graph, x, axes: (
        graph.node("Transpose", x, perm=[axis % len(axes) for axis in axes])
        if axes
        else graph.name(x)
    ),
    "extent": lambda graph, x, axis: graph.cast(
        graph.node("Squeeze", graph.extent(x, axis % len(x.shape))), "int64", "int32"
    ),
    "slice": _slice,
    "repeat": _repeat,
    "broadcast": _broadcast,
    "moments": _moments,
    "normalize_batch": _normalize_batch,
    "dropout": _dropout,
    "random_uniform": lambda graph, like, seed: graph.node(
        "RandomUniformLike", like, dtype=FLOAT, seed=float(seed % 2**24)
    ),
}

"""The engine's `gather` and `scatter` in ONNX.

Both work on four axes: the batch axes, those up to `axis`, the indexed one, and the rest.
"""

import functools
from collections.abc import Callable, Sequence

from cnnkit._core import Value
from cnnkit.export.onnx_graph import Graph
from cnnkit.export.onnx_ops import widened, working_dtype


def _product(graph: Graph, extents: Sequence[str]) -> str:
    return functools.reduce(functools.partial(graph.node, "Mul"), extents, graph.constant([1]))


def _spread(graph: Graph, indices: Value, batch: str, before: str, after: str) -> str:
    """An index for each element that is read or written."""
    wanted = graph.cast(graph.name(indices), indices.dtype, "int64")
    rows = graph.node("Reshape", wanted, graph.vector([batch, 1, -1, 1]))
    return graph.node("Expand", rows, graph.vector([1, before, 1, after]))


def _gather(graph: Graph, x: Value, indices: Value, axis: int, batch_axes: int = 0) -> str:
    axis %= len(x.shape)
    if not batch_axes:
        wanted = graph.cast(graph.name(indices), indices.dtype, "int64")
        return graph.node("Gather", x, wanted, axis=axis)
    extents = graph.extents(x)
    groups = extents[:batch_axes], extents[batch_axes:axis], extents[axis + 1 :]
    batch, before, after = (_product(graph, each) for each in groups)
    table = graph.node("Reshape", x, graph.vector([batch, before, -1, after]))
    picked = graph.node(
        "GatherElements", table, _spread(graph, indices, batch, before, after), axis=2
    )
    shape = [*extents[:axis], *graph.extents(indices)[batch_axes:], *extents[axis + 1 :]]
    return graph.node("Reshape", picked, graph.vector(shape))


def _scatter(
    graph: Graph, updates: Value, indices: Value, size: int, axis: int, batch_axes: int = 0
) -> str:
    """ScatterElements adds up the updates whose indices repeat."""
    extents, dtype = graph.extents(updates), working_dtype(updates)
    indexed = len(indices.shape) - batch_axes
    axis %= len(extents) - indexed + 1
    groups = extents[:batch_axes], extents[batch_axes:axis], extents[axis + indexed :]
    batch, before, after = (_product(graph, each) for each in groups)
    zeros = graph.node(
        "Expand", graph.constant(0, dtype), graph.vector([batch, before, size, after])
    )
    terms = graph.node("Reshape", widened(graph, updates), graph.vector([batch, before, -1, after]))
    places = _spread(graph, indices, batch, before, after)
    sums = graph.node("ScatterElements", zeros, places, terms, axis=2, reduction="add")
    shaped = graph.node("Reshape", sums, graph.vector([*extents[:axis], size, *groups[2]]))
    return graph.cast(shaped, dtype, updates.dtype)


#: Like `onnx_ops.PLAIN`.
PLAIN: dict[str, Callable[..., str]] = {"gather": _gather, "scatter": _scatter}

"""Ops that combine elements: reductions and matrix products."""

import builtins
from typing import Any

import numpy as np

from cnnkit._arguments import to_axes, to_axis
from cnnkit.ops import elementwise
from cnnkit.ops.extents import broadcast_to, extent, shape
from cnnkit.ops.layout import expand_dims, fixed_extent, moveaxis, pad, ravel, slice_axis, squeeze
from cnnkit.ops.operation import Function, operation
from cnnkit.ops.tensor import Tensor, apply, to_tensor, with_dtype


def _reduction(op: str, what: str) -> Function:
    def function(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        tensor = to_tensor(x)
        axes = to_axes(axis, tensor.ndim)
        return apply(op, tensor, axes=axes, keepdims=int(keepdims)) if axes else tensor

    function.__doc__ = f"The {what} over some axes, or over all."
    return operation(name=op)(function)


sum = _reduction("sum", "sum")
mean = _reduction("mean", "mean")
prod = _reduction("prod", "product")
max = _reduction("max", "largest element")
min = _reduction("min", "smallest element")


@operation()
def var(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The mean squared distance from the mean."""
    return mean(elementwise.square(x - mean(x, axis, keepdims=True)), axis, keepdims)


@operation()
def std(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The square root of `var`."""
    return elementwise.sqrt(var(x, axis, keepdims))


@operation(module="nn")
def moments(x: Any, axes: Any, keepdims: bool = False) -> Any:
    """The mean and the variance."""
    return mean(x, axes, keepdims), var(x, axes, keepdims)


@operation()
def any(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether some element is true."""
    return with_dtype(max(elementwise.cast(x, "bool"), axis, keepdims), "bool")


@operation()
def all(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether every element is true."""
    return with_dtype(min(elementwise.cast(x, "bool"), axis, keepdims), "bool")


@operation()
def count_nonzero(x: Any, axis: Any = None) -> Any:
    """How many elements are not 0."""
    return with_dtype(sum(elementwise.cast(x, "bool"), axis), "int32")


@operation()
def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The index of the first largest element."""
    x = to_tensor(x)
    indices = apply("argmax", ravel(x) if axis is None else moveaxis(x, axis, -1))
    return with_dtype(expand_dims(indices, to_axes(axis, x.ndim)) if keepdims else indices, "int32")


@operation()
def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The index of the first smallest element."""
    return argmax(elementwise.negative(x), axis, keepdims)


@operation(module="math")
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow."""
    shift = elementwise.stop_gradient(max(x, axis, keepdims=True))
    shift = elementwise.where(elementwise.isfinite(shift), shift, 0)
    total = shift + elementwise.log(sum(elementwise.exp(x - shift), axis, keepdims=True))
    return total if keepdims else squeeze(total, to_axes(axis, total.ndim))


@operation(module="linalg")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """A vector norm along one axis, or the Frobenius norm over several."""
    x = to_tensor(x)
    is_vector = len(to_axes(axis, x.ndim)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return elementwise.sqrt(sum(elementwise.square(x), axis, keepdims))
    if not is_vector or isinstance(ord, str) or ord <= 0:
        raise ValueError(
            f"`ord` must be positive for one axis, and None or 'fro' for more, but got {ord!r}."
        )
    if ord == np.inf:
        return max(elementwise.absolute(x), axis, keepdims)
    return sum(elementwise.absolute(x) ** ord, axis, keepdims) ** (1 / ord)


@operation()
def cumsum(x: Any, axis: int | None = None) -> Any:
    """The running sum along an axis of fixed extent."""
    x = ravel(x) if axis is None else to_tensor(x)
    axis = to_axis(axis or 0, x.ndim)
    # Each round doubles the run that an element has summed.
    for doubling in range((fixed_extent(x, axis, "cumsum") - 1).bit_length()):
        widths = [(2**doubling * (other == axis), 0) for other in range(x.ndim)]
        x = x + pad(slice_axis(x, axis, stop=-(2**doubling)), widths)
    return x


@operation(2)
def matmul(x1: Any, x2: Any) -> Any:
    """The matrix product over the last two axes. The axes before them broadcast."""
    left, right = to_tensor(x1), to_tensor(x2)
    if right.ndim == 1:
        return squeeze(matmul(left, expand_dims(right, -1)), -1)
    if left.ndim == 1:
        return squeeze(matmul(expand_dims(left, 0), right), -2)
    if right.ndim == 2 and None not in right.shape:
        return apply("dense", left, right)
    rank = builtins.max(left.ndim, right.ndim)
    left, right = (expand_dims(x, list(range(rank - x.ndim))) for x in (left, right))
    if left.shape[:-2] != right.shape[:-2]:
        leading = [
            extent(right if left.shape[axis] == 1 else left, axis) for axis in range(rank - 2)
        ]
        left, right = (
            broadcast_to(x, [*leading, *shape(x)[-2:]]) if 1 in x.shape[:-2] else x
            for x in (left, right)
        )
    return apply("batch_matmul", left, right)


@operation(2)
def dot(x1: Any, x2: Any) -> Any:
    """The product of anything with a scalar, a vector or a matrix."""
    left, right = to_tensor(x1), to_tensor(x2)
    if right.ndim > 2:
        raise ValueError(
            f"`x2` may have 2 axes at most, but has shape {right.shape}. Use `matmul`."
        )
    return matmul(left, right) if left.ndim and right.ndim else left * right


@operation(2)
def outer(x1: Any, x2: Any) -> Any:
    """The product of each element of x1 with each of x2."""
    return expand_dims(ravel(x1), 1) * ravel(x2)

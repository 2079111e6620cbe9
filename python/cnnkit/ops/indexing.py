"""Ops that pick elements."""

import builtins
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnnkit import _tree
from cnnkit._arguments import check_integer, to_axis
from cnnkit._dtypes import is_float
from cnnkit.ops.elementwise import cast, equal, trunc
from cnnkit.ops.extents import arange, broadcast_together, ndim
from cnnkit.ops.layout import (
    expand_dims,
    moveaxis,
    ravel,
    slice_axis,
    squeeze,
)
from cnnkit.ops.lengths import is_extent_of, known_or_symbolic
from cnnkit.ops.operation import operation
from cnnkit.ops.tensor import Tensor, TensorLike, apply, astype, to_tensor


def key_items(key: Any) -> list[Any]:
    """The items between the commas of `x[key]`."""
    # JSON has no tuples, so a key that holds slices comes back from a config as a list.
    is_compound = isinstance(key, tuple) or (
        isinstance(key, list) and not all(isinstance(each, Integral | list) for each in key)
    )
    return list(key) if is_compound else [key]


def _keeps_axes(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, builtins.slice)


@operation(2)
def get_item(x: TensorLike, key: Any) -> Tensor:
    """`x[key]`, with integers, slices, None, an ellipsis and at most one tensor of indices."""
    x = to_tensor(x)
    items = key_items(key)
    used = sum(item is not None and item is not Ellipsis for item in items)
    if used > x.ndim or sum(item is Ellipsis for item in items) > 1:
        raise IndexError(f"Too many indices for a tensor of shape {x.shape}: {key!r}.")
    picks = [place for place, item in enumerate(items) if not _keeps_axes(item)]
    arrays = sum(ndim(items[place]) > 0 for place in picks)
    # Parted by a slice, NumPy would move the axes of the indices to the front.
    if arrays > 1 or (arrays and picks[-1] - picks[0] >= len(picks)):
        raise IndexError(
            "A list of indices can be mixed only with slices, and with integers next to it. Index "
            "in two steps, or use `ops.take_along_axis`."
        )
    skipped, axis = x.ndim - used, 0
    for item in items:
        rank = x.ndim
        if item is Ellipsis:
            axis += skipped
        elif item is None:
            x, axis = expand_dims(x, axis), axis + 1
        elif isinstance(item, builtins.slice):
            x, axis = slice_axis(x, axis, item.start, item.stop, item.step), axis + 1
        else:
            x = take(x, item, axis)
            axis += x.ndim - rank + 1
    return x


@operation(2, "core")
def slice(inputs: TensorLike, start_indices: Sequence[Any], shape: Sequence[Any]) -> Tensor:
    """The block of `shape` at `start_indices`. An extent of -1 goes to the end."""
    x = to_tensor(inputs)
    for axis, (start, length) in enumerate(zip(start_indices, shape, strict=True)):
        start, length = known_or_symbolic(start), known_or_symbolic(length)
        to_end = is_extent_of(length, inputs, axis) if isinstance(length, Tensor) else length == -1
        is_first = isinstance(start, int) and start == 0
        stop = None if to_end else length if is_first else start + length
        x = slice_axis(x, axis, None if is_first else start, stop)
    return x


def as_indices(indices: TensorLike) -> Tensor:
    """Whole numbers. Floats are taken too, since that is how a loss gets class numbers."""
    wanted = to_tensor(indices)
    if wanted.dtype == "bool":
        raise TypeError("A boolean mask would give a shape that depends on data. Use `ops.where`.")
    return astype(wanted, "int32") if is_float(wanted.dtype) else wanted


def _check_range(indices: NDArray[Any], x: Tensor | NDArray[Any], axis: int) -> None:
    """Raises now, with the line that is at fault, what the engine would raise in a later run."""
    length = x.shape[axis]
    if length is None or not indices.size:
        return
    for index in (indices.min(), indices.max()):
        if not -length <= index < length:
            raise IndexError(f"Index {index} is out of range for axis {axis} of shape {x.shape}.")


@operation(2)
def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """The slices of x at `indices` along an axis. An index out of range raises."""
    known = (
        None
        if any(isinstance(each, Tensor) for each in _tree.flatten(indices))
        else np.asarray(indices)
    )
    if isinstance(x, np.ndarray) and known is not None and known.dtype.kind in "iu":
        # Only the chosen slices become a constant, so a large table is never copied.
        table = x.reshape(-1) if axis is None else x
        axis = to_axis(axis or 0, table.ndim)
        _check_range(known, table, axis)
        return to_tensor(table[(builtins.slice(None),) * axis + (known,)])
    x = ravel(x) if axis is None else to_tensor(x)
    axis = to_axis(axis or 0, x.ndim)
    wanted = as_indices(indices)
    if known is not None:
        _check_range(known, x, axis)
        if not known.ndim:
            return squeeze(slice_axis(x, axis, int(known), int(known) + 1 or None), axis)
    return apply("gather", x, wanted, axis=axis)


@operation(2)
def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """For each element of `indices`, the element of x at that index along the axis."""
    x, wanted = ravel(x) if axis is None else to_tensor(x), as_indices(indices)
    axis = to_axis(axis or 0, x.ndim)
    if wanted.ndim != x.ndim:
        raise ValueError(
            f"`indices` needs as many axes as x, but their shapes are {wanted.shape} and {x.shape}."
        )
    if any(length != 1 for length in wanted.shape[axis + 1 :]):
        picked = take_along_axis(moveaxis(x, axis, -1), moveaxis(wanted, axis, -1), -1)
        return moveaxis(picked, -1, axis)
    x, wanted = broadcast_together(x, wanted, range(axis))
    wanted = squeeze(wanted, range(axis + 1, x.ndim))
    return apply("gather", x, wanted, axis=axis, batch_axes=axis)


@operation(module="nn")
def one_hot(x: TensorLike, num_classes: Any, axis: int = -1, dtype: Any = None) -> Tensor:
    """A new axis that is 1 at each label, and 0 elsewhere. A label out of range gives zeros."""
    is_extent = isinstance(num_classes, Tensor)
    classes = arange(num_classes if is_extent else check_integer(num_classes, "num_classes"))
    return moveaxis(cast(equal(expand_dims(trunc(x), -1), classes), dtype), -1, axis)

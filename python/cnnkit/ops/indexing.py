"""Ops that pick elements."""

import builtins
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from cnnkit._arguments import check_integer, to_axis
from cnnkit.ops.elementwise import equal, trunc, where
from cnnkit.ops.extents import Extent
from cnnkit.ops.layout import (
    concatenate,
    expand_dims,
    fixed_extent,
    moveaxis,
    ravel,
    slice_axis,
    squeeze,
)
from cnnkit.ops.operation import operation
from cnnkit.ops.tensor import Tensor, apply, to_tensor, with_dtype


def _cell(x: Tensor, axis: int, index: int) -> Any:
    extent = x.shape[axis]
    if extent is not None and not -extent <= index < extent:
        raise IndexError(f"Index {index} is out of range for axis {axis} of shape {x.shape}.")
    return slice_axis(x, axis, index, index + 1 or None)


def key_items(key: Any) -> list[Any]:
    """The items between the commas of `x[key]`."""
    # JSON has no tuples, so a key that holds slices comes back from a config as a list.
    is_compound = isinstance(key, tuple) or (
        isinstance(key, list) and not all(isinstance(each, Integral | list) for each in key)
    )
    return list(key) if is_compound else [key]


@operation(2)
def get_item(x: Any, key: Any) -> Any:
    """`x[key]`, with integers, slices, None, an ellipsis and at most one list of indices."""
    x = to_tensor(x)
    items = key_items(key)
    used = sum(item is not None and item is not Ellipsis for item in items)
    if used > x.ndim or sum(item is Ellipsis for item in items) > 1:
        raise IndexError(f"Too many indices for a tensor of shape {x.shape}: {key!r}.")
    arrays = sum(isinstance(item, list | np.ndarray | Tensor) for item in items)
    if arrays and arrays + sum(isinstance(item, Integral) for item in items) > 1:
        raise IndexError(
            "A list of indices can be mixed only with slices. Index in two steps, or use "
            "`ops.take_along_axis`."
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
def slice(inputs: Any, start_indices: Sequence[Any], shape: Sequence[Any]) -> Any:
    """The block of `shape` at `start_indices`. An extent of -1 goes to the end."""
    x = to_tensor(inputs)
    for axis, (start, extent) in enumerate(zip(start_indices, shape, strict=True)):
        is_whole = isinstance(extent, Extent) and extent.source is inputs and extent.axis == axis
        stop = None if is_whole or int(extent) == -1 else int(start) + int(extent)
        x = slice_axis(x, axis, int(start) or None, stop)
    return x


def _select(x: Tensor, indices: Tensor) -> Tensor:
    """Picks along the last axis of x, whose other axes broadcast with those of `indices`."""
    extent = fixed_extent(x, -1, "take")
    from_front = where(indices < 0, indices + extent, indices)
    chosen = equal(expand_dims(from_front, -1), np.arange(extent))
    picked = apply("sum", where(chosen, x, 0), axes=[-1])
    # The engine cannot raise on a value, so an index out of range gives NaN rather than a guess.
    return where((from_front >= 0) & (from_front < extent), picked, np.nan)


@operation(2)
def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    """The slices of x at `indices` along an axis."""
    x = ravel(x) if axis is None else to_tensor(x)
    axis = to_axis(axis or 0, x.ndim)
    if isinstance(indices, Integral):
        return squeeze(_cell(x, axis, int(indices)), axis)
    wanted = to_tensor(indices)
    if wanted.dtype == "bool":
        raise TypeError("A boolean mask would give a shape that depends on data. Use `ops.where`.")
    if not isinstance(indices, Tensor) and wanted.ndim == 1:
        cells = [_cell(x, axis, check_integer(each, "indices", None)) for each in indices]
        return concatenate(cells, axis)
    trailing = x.ndim - axis - 1
    spread = expand_dims(moveaxis(x, axis, -1), list(range(axis, axis + wanted.ndim)))
    wanted = expand_dims(wanted, list(range(wanted.ndim, wanted.ndim + trailing)))
    return with_dtype(_select(spread, wanted), x.dtype)


@operation(2)
def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Any:
    """For each element of `indices`, the element of x at that index along the axis."""
    x = ravel(x) if axis is None else to_tensor(x)
    axis = to_axis(axis or 0, x.ndim)
    spread = expand_dims(moveaxis(x, axis, -1), axis)
    return with_dtype(_select(spread, to_tensor(indices)), x.dtype)


@operation(module="nn")
def one_hot(x: Any, num_classes: int, axis: int = -1) -> Any:
    """A new axis that is 1 at each label, and 0 elsewhere. A label out of range gives zeros."""
    classes = check_integer(num_classes, "num_classes")
    return moveaxis(apply("one_hot", trunc(x), classes=classes), -1, axis)

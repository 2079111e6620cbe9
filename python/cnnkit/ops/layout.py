"""Ops that move elements without changing them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnkit._arguments import check_choice, check_integer, to_axes, to_axis
from cnnkit.ops.extents import reshape, zeros
from cnnkit.ops.operation import operation
from cnnkit.ops.tensor import Tensor, apply, to_tensor, with_dtype


def _moved(op: str, x: Tensor, **attributes: Any) -> Tensor:
    return with_dtype(apply(op, x, **attributes), x.dtype)


def slice_axis(x: Tensor, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Any:
    """Python's slice along one axis."""
    if start is None and stop is None and step is None:
        return x
    bounds = {"start": start, "stop": stop, "step": step}
    whole = {name: int(each) for name, each in bounds.items() if each is not None}
    return _moved("slice", x, axis=axis, **whole)


def fixed_extent(x: Tensor, axis: int, op: str) -> int:
    """The extent of an axis that `op` cannot leave open."""
    extent = x.shape[axis]
    if extent is None:
        raise ValueError(f"`{op}` needs a fixed extent on axis {axis}, but got shape {x.shape}.")
    return extent


@operation()
def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    """x with its axes in the given order, or reversed."""
    x = to_tensor(x)
    order = list(reversed(range(x.ndim))) if axes is None else to_axes(axes, x.ndim)
    return x if order == list(range(x.ndim)) else _moved("transpose", x, axes=order)


@operation()
def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    """x with some axes moved, and the rest in their order."""
    x = to_tensor(x)
    sources, destinations = to_axes(source, x.ndim), to_axes(destination, x.ndim)
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return transpose(x, order)


@operation()
def swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    """x with two axes exchanged."""
    x = to_tensor(x)
    first, second = to_axis(axis1, x.ndim), to_axis(axis2, x.ndim)
    exchange = {first: second, second: first}
    return transpose(x, [exchange.get(axis, axis) for axis in range(x.ndim)])


@operation()
def expand_dims(x: Any, axis: Any) -> Any:
    """x with new axes of extent 1."""
    x = to_tensor(x)
    for position in sorted(to_axes(axis, x.ndim + np.size(axis))):
        x = _moved("expand_dims", x, axis=position)
    return x


@operation()
def squeeze(x: Any, axis: Any = None) -> Any:
    """x without the given axes of extent 1, or without all of them."""
    x = to_tensor(x)
    if axis is None:
        axis = [each for each, extent in enumerate(x.shape) if extent == 1]
    for position in sorted(to_axes(axis, x.ndim), reverse=True):
        x = _moved("squeeze", x, axis=position)
    return x


@operation()
def ravel(x: Any) -> Any:
    """The elements of x along one axis."""
    return reshape(x, [-1])


@operation()
def concatenate(xs: Sequence[Any], axis: int = 0) -> Any:
    """The tensors joined along an axis that they have."""
    parts = [to_tensor(each) for each in xs]
    if not parts:
        raise ValueError("`xs` must hold at least one tensor, but is empty.")
    joined = apply("concatenate", *parts, axis=to_axis(axis, parts[0].ndim))
    dtypes = {part.dtype for part in parts}
    return with_dtype(joined, dtypes.pop()) if len(dtypes) == 1 else joined


@operation()
def stack(x: Sequence[Any], axis: int = 0) -> Any:
    """The tensors joined along a new axis."""
    return concatenate([expand_dims(each, axis) for each in x], axis)


@operation()
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    """x cut into a number of equal parts, or at the given indices."""
    x = to_tensor(x)
    axis = to_axis(axis, x.ndim)
    cuts = indices_or_sections
    if np.ndim(cuts) == 0:
        extent = fixed_extent(x, axis, "split")
        if extent % check_integer(cuts, "indices_or_sections"):
            raise ValueError(f"Cannot split an extent of {extent} into {cuts} equal parts.")
        cuts = range(extent // cuts, extent, extent // cuts)
    return [slice_axis(x, axis, *bounds) for bounds in itertools.pairwise([None, *cuts, None])]


@operation(module="core")
def unstack(x: Any, num: int | None = None, axis: int = 0) -> Any:
    """The slices of x along an axis, each without that axis."""
    x = to_tensor(x)
    count = fixed_extent(x, to_axis(axis, x.ndim), "unstack") if num is None else num
    return [squeeze(part, axis) for part in split(x, count, axis)]


@operation()
def flip(x: Any, axis: Any = None) -> Any:
    """x reversed along some axes, or all."""
    x = to_tensor(x)
    for each in to_axes(axis, x.ndim):
        x = slice_axis(x, each, step=-1)
    return x


@operation()
def roll(x: Any, shift: Any, axis: Any = None) -> Any:
    """x shifted along some axes, with what leaves one end entering the other."""
    x = to_tensor(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    for steps, each in np.broadcast(shift, axis):
        along = to_axis(each, x.ndim)
        cut = -int(steps) % fixed_extent(x, along, "roll")
        if cut:
            x = concatenate(split(x, [cut], along)[::-1], along)
    return x


@operation()
def repeat(x: Any, repeats: int, axis: int | None = None) -> Any:
    """Each element `repeats` times in a row."""
    x = ravel(x) if axis is None else to_tensor(x)
    counts = [1] * x.ndim
    counts[to_axis(axis or 0, x.ndim)] = check_integer(repeats, "repeats")
    return _moved("repeat", x, repeats=counts)


@operation()
def tile(x: Any, repeats: Any) -> Any:
    """The whole of x, repeated along each axis."""
    x = to_tensor(x)
    counts = list(repeats) if isinstance(repeats, list | tuple | np.ndarray) else [repeats]
    x = expand_dims(x, list(range(len(counts) - x.ndim)))
    for axis, count in enumerate(counts, start=x.ndim - len(counts)):
        if isinstance(count, Tensor) and x.shape[axis] == 1:
            x = x + zeros([count if each == axis else 1 for each in range(x.ndim)])
        elif check_integer(count, "repeats") > 1:
            x = concatenate([x] * count, axis)
    return x


@operation()
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Any:
    """x with cells added before and after each axis: "constant", "reflect" or "symmetric"."""
    x = to_tensor(x)
    mode = check_choice(mode, "mode", ("constant", "reflect", "symmetric"))
    pairs = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    widths = [[check_integer(each, "pad_width", minimum=0) for each in pair] for pair in pairs]
    if mode == "constant":
        before, after = zip(*widths, strict=True)
        return apply("pad", x, before=before, after=after, value=float(constant_values or 0))
    if constant_values is not None:
        raise ValueError(f"`constant_values` needs mode 'constant', but the mode is {mode!r}.")
    for axis, (leading, trailing) in enumerate(widths):
        x = _mirror(x, axis, leading, trailing, skipped=int(mode == "reflect"))
    return x


def _mirror(x: Tensor, axis: int, before: int, after: int, skipped: int) -> Any:
    extent = x.shape[axis]
    if extent is not None and max(before, after) + skipped > extent:
        raise ValueError(f"Cannot mirror {max(before, after)} cells of an extent of {extent}.")
    parts = [x]
    if before:
        parts.insert(0, flip(slice_axis(x, axis, skipped, before + skipped), axis))
    if after:
        parts.append(flip(slice_axis(x, axis, -after - skipped, -skipped or None), axis))
    return concatenate(parts, axis) if len(parts) > 1 else x

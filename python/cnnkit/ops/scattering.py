"""Ops that put elements at given places."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from cnnkit._arguments import check_choice, check_integer
from cnnkit.ops.elementwise import add, as_numbers, cast, equal, maximum, where
from cnnkit.ops.extents import arange, ones_like, reshape, shape, zeros
from cnnkit.ops.indexing import as_indices, take
from cnnkit.ops.layout import expand_dims, flip, ravel, unstack
from cnnkit.ops.operation import operation
from cnnkit.ops.reductions import argmax
from cnnkit.ops.tensor import Shape, Tensor, TensorLike, apply, astype, to_tensor


def _summed(values: Tensor, places: Tensor, size: int) -> Tensor:
    """For each of `size` places, the sum of the slices of `values` that are sent there."""
    return astype(apply("scatter", as_numbers(values), places, size=size, axis=0), values.dtype)


def _flat_places(indices: TensorLike, target: Shape) -> tuple[Tensor, list[int]]:
    """One number for each row of coordinates, and the extents of the axes that they index."""
    rows = as_indices(indices)
    count = rows.shape[-1] if rows.ndim else None
    lengths = [length for length in target[:count] if length is not None]
    if len(lengths) != count:
        raise ValueError(
            f"The last axis of `indices` must hold coordinates on the first axes of {target}, "
            f"whose extents must be fixed, but `indices` has shape {rows.shape}."
        )
    # Looking each coordinate up checks it against its own axis.
    offsets = [
        take(np.arange(lengths[axis]) * math.prod(lengths[axis + 1 :]), coordinates, 0)
        for axis, coordinates in enumerate(unstack(rows, axis=-1))
    ]
    return functools.reduce(add, offsets), lengths


def _check_values(values: Tensor, places: Tensor, rest: Shape) -> None:
    expected = (*places.shape, *rest)
    pairs = zip(values.shape, expected, strict=False)
    if values.ndim != len(expected) or any(
        None not in pair and pair[0] != pair[1] for pair in pairs
    ):
        raise ValueError(f"The indices need values of shape {expected}, but got {values.shape}.")


@operation(2, "core")
def scatter(indices: TensorLike, values: TensorLike, shape: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with each slice of `values` added at its coordinates in `indices`."""
    target = tuple(None if isinstance(each, Tensor) else int(each) for each in shape)
    values, (places, lengths) = to_tensor(values), _flat_places(indices, target)
    _check_values(values, places, target[len(lengths) :])
    return reshape(_summed(values, places, math.prod(lengths)), shape)


@operation(3, "core")
def scatter_update(
    inputs: TensorLike, indices: TensorLike, updates: TensorLike, reduction: str | None = None
) -> Tensor:
    """`inputs` with the slices at the coordinates in `indices` replaced by those of `updates`.

    Args:
        reduction: With None, the last of several updates to one place holds. "add" adds them all
            to what is there.
    """
    x = to_tensor(inputs)
    updates = cast(updates, x.dtype)
    if reduction is not None:
        check_choice(reduction, "reduction", ("add",))
        return astype(x + scatter(indices, updates, shape(x)), x.dtype)
    places, lengths = _flat_places(indices, x.shape)
    _check_values(updates, places, x.shape[len(lengths) :])
    rest = shape(x)[len(lengths) :]
    places, updates = ravel(places), reshape(updates, [-1, *rest])
    counts = _summed(ones_like(places, "int64"), places, math.prod(lengths))
    newest = take(flip(updates, 0), _steps_from_last(places, counts), 0)
    is_hit = reshape(counts > 0, [*lengths, *[1] * len(rest)])
    return where(is_hit, reshape(newest, shape(x)), x)


def _steps_from_last(places: Tensor, counts: Tensor) -> Tensor:
    """For each place, how far from the end of `places` it stands last. The engine can only add."""
    backwards, total, size = flip(places), places.shape[0], len(counts)
    if total is None:
        # There is no `arange` of such a length, but all pairs can be compared.
        first = argmax(equal(expand_dims(backwards, 1), backwards), 1)
        return _summed(astype(first, "int64"), backwards, size) // maximum(counts, 1)
    steps, least = arange(total), zeros([size], "int32")
    # Settles one bit of each place's least step at a time, from the highest.
    for bit in reversed(range((total - 1).bit_length())):
        goes_on_with_zero = equal(steps // 2**bit, 2 * take(least, backwards, 0))
        least = 2 * least + ~_summed(goes_on_with_zero, backwards, size)
    return where(counts > 0, least, 0)


@operation(2, "math")
def segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """The sum of the rows of `data` that have each id. Rows with a negative id are left out.

    Args:
        num_segments: By default one more than the largest id, if the ids are known.
        sorted: A hint for other engines.
    """
    data, ids = to_tensor(data), as_indices(segment_ids)
    _check_values(data, ids, data.shape[ids.ndim :])
    if num_segments is None:
        try:
            num_segments = max(int(np.max(ids.numpy())) + 1, 1)
        except TypeError:
            raise ValueError(
                "`segment_sum` needs `num_segments` when the ids are symbolic."
            ) from None
    is_kept = expand_dims(ids >= 0, list(range(ids.ndim, data.ndim)))
    size = check_integer(num_segments, "num_segments")
    return _summed(where(is_kept, data, False), maximum(ids, 0), size)

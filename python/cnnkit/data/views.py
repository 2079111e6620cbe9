"""Lazy arrays made of other arrays."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnnkit.data.lazy_array import LazyArray, Rows, pieces, small_pieces
from cnnkit.data.stored import as_lazy, is_lazy


def storage_layout(arrays: Sequence[LazyArray]) -> tuple[int, Rows | None]:
    """Returns the `run_rows` and `chunk_starts` that suit arrays whose rows are read together.

    The widest arrays decide: labels are cheap to read however they are stored.
    """
    widest = max(array.row_bytes for array in arrays)
    wide = [array for array in arrays if 8 * array.row_bytes >= widest]
    chunked = [array.chunk_starts for array in wide if array.chunk_starts is not None]
    return max(array.run_rows for array in wide), min(chunked, key=len, default=None)


class Joined(LazyArray):
    """Arrays side by side within each sample. Each fills its `places` entry of the result."""

    def __init__(
        self, parts: list[LazyArray], shape: list[int], axis: int, places: Iterable[int | slice]
    ) -> None:
        self._parts = parts
        self._places = [(*[slice(None)] * axis, place) for place in places]
        self.shape, self.dtype = tuple(shape), np.result_type(*(part.dtype for part in parts))
        self.run_rows, self.chunk_starts = storage_layout(parts)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        # The parts interleave, so each piece is finished while it is still in the cache.
        for piece in small_pieces(self, rows, self.row_bytes):
            for part, place in zip(self._parts, self._places, strict=True):
                if part.size:
                    part.read_into(rows[piece], out[piece][place])


class Chained(LazyArray):
    """The samples of one array after those of another."""

    def __init__(self, parts: list[LazyArray]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        self.shape = (int(self._starts[-1]), *parts[0].shape[1:])
        self.dtype = np.result_type(*(part.dtype for part in parts))
        self.run_rows = max(part.run_rows for part in parts)
        if any(part.chunk_starts is not None for part in parts):
            own = [np.arange(len(p)) if p.chunk_starts is None else p.chunk_starts for p in parts]
            self.chunk_starts = np.concatenate(list(map(np.add, own, self._starts)))

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for piece in pieces(rows, owners):
            owner = owners[piece.start]
            self._parts[owner].read_into(rows[piece] - self._starts[owner], out[piece])


class Subset(LazyArray):
    """Some rows of an array, in their stored order so that neighbours are still read together."""

    def __init__(self, source: LazyArray, rows: Rows) -> None:
        self._source, self._rows = source, rows
        self.shape, self.dtype = (len(rows), *source.shape[1:]), source.dtype
        self.run_rows = source.run_rows
        if source.chunk_starts is not None:
            starts = np.unique(np.searchsorted(rows, source.chunk_starts))
            self.chunk_starts = starts[starts < len(rows)]

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        self._source.read_into(self._rows[rows], out)


class Reordered(LazyArray):
    """All the rows of an array, in another order: row `i` is `source[places[i]]`.

    Neighbours here lie far apart in storage, so whatever reads every row uses `in_stored_order`.
    """

    def __init__(self, source: LazyArray, places: Rows) -> None:
        self.source, self.places = source, places
        self.shape, self.dtype = source.shape, source.dtype
        self.run_rows = 1 if source.run_rows == 1 else len(source)

    def read_into(self, rows: Rows, out: NDArray[Any]) -> None:
        order = np.argsort(self.places[rows])
        out[order] = self.source.read(self.places[rows[order]], out.dtype)

    def map(self, function: Callable[[NDArray[Any]], Any]) -> LazyArray:
        return Reordered(self.source.map(function), self.places)


def in_stored_order(arrays: list[LazyArray]) -> tuple[list[LazyArray], Rows | None]:
    """Undoes the widest array's reordering in all of them. Also returns its `places`, if any."""
    reordered = [array for array in arrays if isinstance(array, Reordered)]
    if not reordered:
        return arrays, None
    places = max(reordered, key=lambda array: array.row_bytes).places
    rows = np.argsort(places)
    return [take(array, rows) for array in arrays], places


def take(array: Any, rows: Rows | slice) -> Any:
    """Returns `rows` of any array, none of them twice. A lazy array stays lazy."""
    if not is_lazy(array):
        return array.iloc[rows] if hasattr(array, "iloc") else np.asarray(array)[rows]
    source = as_lazy(array)
    numbers = np.arange(len(source))[rows]
    if isinstance(source, Reordered):
        return take(source.source, source.places[numbers])
    increasing, places = np.unique(numbers, return_inverse=True)
    subset = Subset(source, increasing)
    return subset if np.array_equal(increasing, numbers) else Reordered(subset, places)


def stack(arrays: Iterable[Any], axis: int = -1) -> LazyArray:
    """Joins arrays of one shape along a new axis, such as the channels, without reading them."""
    parts = _lazy_parts("stack", arrays)
    shape = list(parts[0].shape)
    axis = _positive_axis("stack", axis, len(shape) + 1)
    if axis == 0:
        raise ValueError(
            "data.stack: axis 0 holds the samples. Stack along another, or use data.concatenate."
        )
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError(f"data.stack needs equal shapes, but got {[p.shape for p in parts]}.")
    shape.insert(axis, len(parts))
    return _joined(parts, shape, axis, range(len(parts)))


def concatenate(arrays: Iterable[Any], axis: int = 0) -> LazyArray:
    """Joins arrays along an axis that they have, by default the samples, without reading them."""
    parts = _lazy_parts("concatenate", arrays)
    axis = _positive_axis("concatenate", axis, parts[0].ndim)
    if len({(p.ndim, p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
        raise ValueError(
            f"data.concatenate needs shapes that differ only on axis {axis}, "
            f"but got {[part.shape for part in parts]}."
        )
    if axis == 0:
        return _chained(parts)
    edges = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
    shape = list(parts[0].shape)
    shape[axis] = edges[-1]
    return _joined(parts, shape, axis, map(slice, edges, edges[1:]))


def _joined(
    parts: list[LazyArray], shape: list[int], axis: int, slots: Iterable[int | slice]
) -> LazyArray:
    parts, places = in_stored_order(parts)
    joined = Joined(parts, shape, axis, slots)
    return joined if places is None else Reordered(joined, places)


def _chained(parts: list[LazyArray]) -> LazyArray:
    if not any(isinstance(part, Reordered) for part in parts):
        return Chained(parts)
    sources, places, start = [], [], 0
    for part in parts:
        (source,), own = in_stored_order([part])
        sources.append(source)
        places.append(start + (np.arange(len(part)) if own is None else own))
        start += len(part)
    return Reordered(Chained(sources), np.concatenate(places))


def _lazy_parts(caller: str, arrays: Iterable[Any]) -> list[LazyArray]:
    if hasattr(arrays, "shape"):
        raise TypeError(f"data.{caller} takes a list of arrays, but got a single array.")
    parts = [as_lazy(array) for array in arrays]
    if not parts:
        raise ValueError(f"data.{caller} needs at least one array.")
    return parts


def _positive_axis(caller: str, axis: int, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"data.{caller}: axis {axis} is out of range for a result of {rank} axes.")
    return axis % rank

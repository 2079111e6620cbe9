"""The unit of data that the engine runs in one call."""

import re
from typing import Any, NamedTuple

import numpy as np

from cnnkit import _core
from cnnkit.data.lazy_array import LazyArray, Rows
from cnnkit.data.structure import leaves, map_leaves


class Block(NamedTuple):
    """Some whole batches in host memory. Only the last batch of a pass may be short.

    Attributes:
        x: A NumPy array, or lists, tuples and dicts of them, as the caller gave them.
        y: The same, or None.
        sample_weight: The same, or None.
        batch_size: The rows in each batch.
        order: The rows of the arrays to visit, perhaps not all of them. None is all, in order.
        source_rows: The caller's number for each row of the arrays, if they are part of a file.
        is_share: Whether the arrays hold only the rows that this rank computes.
        cache: Lets a GPU keep the arrays, if every pass gives these same ones.
    """

    x: Any
    y: Any
    sample_weight: Any
    batch_size: int
    order: Rows | None = None
    source_rows: Rows | None = None
    is_share: bool = False
    cache: _core.ArrayCache | None = None

    @property
    def rows(self) -> int:
        """The number of rows to visit."""
        if self.order is not None:
            return len(self.order)
        return len(self.x if type(self.x) is np.ndarray else leaves(self.x)[0])

    @property
    def steps(self) -> int:
        """The number of batches."""
        return -(-self.rows // self.batch_size)

    def batches(self, start: int, stop: int | None = None) -> "Block":
        """Returns the batches from `start` up to `stop`, without copying the arrays."""
        rows = range(self.rows)[start * self.batch_size : stop and stop * self.batch_size]
        if len(rows) == self.rows:
            return self
        if self.order is None:
            return self._replace(order=np.arange(rows.start, rows.stop))
        return self._replace(order=self.order[rows.start : rows.stop])

    def renumber(self, error: ValueError) -> None:
        """Has an error of the engine's that names a row of these arrays name the caller's row."""
        found = re.match(r"row (\d+)", str(error))
        if found and self.source_rows is not None:
            error.args = (f"row {self.source_rows[int(found[1])]}{str(error)[found.end() :]}",)


def is_plain(array: Any) -> bool:
    """Whether this is a NumPy array with rows of real numbers, which needs no preparing."""
    return type(array) is np.ndarray and array.dtype.kind in "fiub" and array.shape[:1] > (0,)


def is_plain_batch(x: Any, y: Any, sample_weight: Any = None) -> bool:
    """Whether these are two plain arrays with the same rows."""
    return sample_weight is None and is_plain(x) and is_plain(y) and len(x) == len(y)


def numeric_arrays(name: str, structure: Any, convert: Any) -> Any:
    """Converts each array of an argument, and checks that it holds rows of real numbers."""

    def checked(value: Any) -> Any:
        try:
            array = convert(value)
        except ValueError as error:
            raise ValueError(f"`{name}` cannot be read as an array: {error}") from error
        if array.dtype.kind not in "biuf":
            hint = ', or convert with `.astype("float32")`' if array.dtype.kind == "O" else ""
            raise ValueError(
                f"`{name}` must hold real numbers, but got a {type(value).__name__} "
                f"of dtype {array.dtype}. Encode it as numbers first{hint}."
            )
        if not array.shape:
            raise ValueError(f"`{name}` needs an axis of samples, but got the scalar {value!r}.")
        return array

    return map_leaves(checked, structure)


def common_rows(x: Any, y: Any, sample_weight: Any) -> int:
    """Returns the number of rows that all the arrays have, and raises if there is none."""
    named = {"x": x, "y": y, "sample_weight": sample_weight}
    counts = [(name, len(array)) for name, part in named.items() for array in leaves(part)]
    if not leaves(x):
        raise ValueError(f"`x` must hold at least one array, but got {x!r}.")
    if len({count for _, count in counts}) > 1:
        found = ", ".join(f"{name} has {count}" for name, count in list(dict.fromkeys(counts))[:6])
        opened = any(isinstance(array, LazyArray) for array in leaves((x, y, sample_weight)))
        hint = " If a file has its samples on another axis, give `sample_axis`." if opened else ""
        if isinstance(x, list) and ("y", len(x)) in counts:
            hint = " A list stands for several inputs. Join a list of samples with `numpy.stack`."
        raise ValueError(f"All arrays must have the same number of rows, but {found}.{hint}")
    if counts[0][1] == 0:
        raise ValueError("`x` has no rows. Expected at least one sample.")
    return counts[0][1]

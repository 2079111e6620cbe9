"""Random splits of rows into a training side and a held-out side."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnnkit.data.lazy_array import Rows
from cnnkit.data.structure import leaves, map_leaves
from cnnkit.data.views import take


def split(
    *arrays: Any,
    test_size: float = 0.2,
    stratify: Any = None,
    groups: Any = None,
    seed: int = 0,
) -> tuple[Any, Any]:
    """Splits the rows of arrays at random: `(x, y), (x_test, y_test) = split(x, y)`.

    Each side comes shuffled, in the same way for every kind of array. A lazy array stays lazy.

    Args:
        *arrays: Arrays with the same number of rows, or lists and dicts of them. Given one, each
            side is that array's part instead of a tuple.
        test_size: The share of the rows to hold out.
        stratify: Class labels, as values or one-hot rows. Each class is split in that share, and
            is on both sides if it has two rows or groups.
        groups: An identifier for each row, such as the patient. No group is on both sides.
        seed: The same seed gives the same split.
    """
    parts = [leaf for array in arrays for leaf in leaves(array)]
    counts = sorted({np.shape(part)[0] for part in parts if np.ndim(part)})
    if len(counts) != 1 or not all(np.ndim(part) for part in parts):
        raise ValueError(
            f"data.split takes arrays with equal numbers of rows, then options by name, "
            f"but got the shapes {[np.shape(part) for part in parts]}."
        )
    if not 0 < test_size < 1:
        raise ValueError(f"data.split: test_size must be between 0 and 1, but got {test_size}.")
    (count,) = counts
    random = np.random.default_rng(seed)
    units = np.arange(count) if groups is None else _codes("groups", groups, count)
    classes = np.zeros(count, int) if stratify is None else _codes("stratify", stratify, count)
    held_out = held_out_rows(
        units, classes, test_size, random.permutation(units.max(initial=-1) + 1)
    )
    if held_out.all() or not held_out.any():
        raise ValueError(
            "data.split: one side would be empty. It needs a class with at least two "
            f"{'rows' if groups is None else 'groups'}."
        )

    def side(rows: Rows) -> Any:
        rows = random.permutation(rows)
        taken = [map_leaves(lambda part: take(part, rows), array) for array in arrays]
        return taken[0] if len(taken) == 1 else tuple(taken)

    return side(np.flatnonzero(~held_out)), side(np.flatnonzero(held_out))


def _codes(name: str, values: Any, count: int) -> Rows:
    """Numbers the distinct rows of `values` from zero."""
    values = np.asarray(values)
    if values.shape[:1] != (count,):
        raise ValueError(
            f"data.split: {name} needs a value for each of the {count} rows, "
            f"but has the shape {values.shape}."
        )
    if values.dtype == object:
        values = values.astype(str)
    axis = None if values.size == count else 0
    return np.unique(values, axis=axis, return_inverse=True)[1].reshape(count)


def held_out_rows(units: Rows, classes: Rows, share: float, order: Rows) -> NDArray[np.bool_]:
    """Marks the rows of the first units in `order`, in about the same share for every class."""
    sizes = np.bincount(units)
    # A unit with several classes counts towards its rarest, which is the easiest to lose.
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(len(sizes), len(rarity))
    np.minimum.at(strata, units, rarity[classes])

    order = order[np.argsort(strata[order], kind="stable")]
    chosen = np.zeros(len(sizes), bool)
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        if len(members) > 1:
            ends = np.cumsum(sizes[members])
            chosen[members[: 1 + np.argmin(np.abs(ends[:-1] - share * ends[-1]))]] = True
    return chosen[units]

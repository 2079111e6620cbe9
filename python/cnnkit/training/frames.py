"""pandas objects as arrays, with a DataFrame's columns matched by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnnkit.data.structure import map_leaves


def _positional(names: list[str]) -> bool:
    return names == [str(place) for place in range(len(names))]


def _matched(frame: Any, known: list[str], argument: str) -> Any:
    names = [str(name) for name in frame.columns]
    if names == known:
        return frame
    places = {name: place for place, name in enumerate(names)}
    missing = [name for name in known if name not in places]
    if missing and (_positional(names) or _positional(known)):
        return frame  # pandas numbered these columns, so they have no names to go by.
    if missing:
        raise ValueError(
            f"`{argument}` lacks the column(s) {missing}, on which the model was fitted. To go by "
            "position instead, pass `.to_numpy()`."
        )
    wanted = set(known)
    if len(wanted) < len(known) or sum(name in wanted for name in names) > len(known):
        raise ValueError(f"`{argument}` has repeated column names, so they cannot be matched.")
    return frame.iloc[:, [places[name] for name in known]]


def _values(table: Any, argument: str) -> Any:
    columns = list(table.dtypes.items()) if table.ndim == 2 else [(table.name, table.dtype)]
    for name, dtype in columns:
        if (dtype.categories.dtype if dtype.name == "category" else dtype).kind not in "biuf":
            part = f"its column {name!r}" if table.ndim == 2 else "it"
            raise ValueError(
                f"`{argument}` must hold real numbers, but {part} has dtype {dtype}. Encode it as "
                "numbers, for instance with `pandas.factorize` or `pandas.get_dummies`."
            )
    dtypes = {dtype for _, dtype in columns}
    if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
        return table.to_numpy()
    return table.astype(np.float32).to_numpy()


def without_pandas(
    structure: Any, argument: str, names: Sequence[str], columns: dict[str, list[str]]
) -> Any:
    """The structure with arrays for its pandas objects.

    Args:
        names: The model's input or output names, which make dicts and lists agree.
        columns: The known columns of each input and target. Those of others are added.
    """
    if isinstance(structure, Mapping):
        order = list(names) if set(structure) <= set(names) else sorted(structure)
        places = [order.index(key) for key in structure]
    else:
        places = []
    visited = 0

    def convert(leaf: Any) -> Any:
        nonlocal visited
        place = places[visited] if visited < len(places) else visited
        visited += 1
        if not hasattr(leaf, "iloc"):
            return leaf
        key = f"{argument}{place}"
        if leaf.ndim == 2 and key in columns:
            leaf = _matched(leaf, columns[key], argument)
        values = _values(leaf, argument)
        if leaf.ndim == 2:
            columns.setdefault(key, [str(name) for name in leaf.columns])
        return values

    return map_leaves(convert, structure)

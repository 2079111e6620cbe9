"""pandas objects as arrays, with a DataFrame's columns matched by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def is_pandas(value: Any) -> bool:
    """Whether this is a DataFrame or a Series."""
    return hasattr(type(value), "iloc")


def column_names(table: Any) -> list[str] | None:
    """The names of a DataFrame's columns. None for anything else, or if pandas numbered them."""
    if not is_pandas(table) or table.ndim != 2:
        return None
    names = [str(name) for name in table.columns.tolist()]
    return None if are_numbers(names) else names


def are_numbers(names: list[str]) -> bool:
    """Whether these count columns, of which some may have been dropped. Years are names."""
    return all(map(str.isdecimal, names)) and min(map(int, names), default=-1) < len(names)


def in_known_order(table: Any, orders: Iterable[list[str]]) -> Any:
    """A DataFrame in the first of `orders` that has just its columns. Anything else as it is."""
    names = column_names(table)
    if names and len(set(names)) == len(names):
        for order in orders:
            if sorted(order) == sorted(names):
                return with_columns(table, names, order)
    return table


def with_columns(frame: Any, names: list[str], wanted: list[str]) -> Any:
    """The `wanted` columns of a frame whose columns have these `names`."""
    places = {name: place for place, name in enumerate(names)}
    return frame if names == wanted else frame.iloc[:, [places[name] for name in wanted]]


def table_values(table: Any, argument: str) -> Any:
    """The numbers in a DataFrame or a Series. They are copied only if their dtypes are mixed."""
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
    is_whole = all(dtype.kind in "iu" for _, dtype in columns) and not table.isna().any(axis=None)
    return table.astype(np.int64 if is_whole else np.float32).to_numpy()

"""Nested lists, tuples and dicts of arrays, as models with several inputs or outputs take them."""

from collections.abc import Callable, Mapping
from typing import Any


def leaves(structure: Any) -> list[Any]:
    """Returns the arrays in a structure, in the order in which `map_leaves` visits them."""
    found: list[Any] = []
    map_leaves(found.append, structure)
    return found


def map_leaves(function: Callable[..., Any], structure: Any, *others: Any) -> Any:
    """Applies a function to each array, or to matching arrays of several equal structures."""
    if structure is None:
        return None
    if isinstance(structure, Mapping):
        return {
            key: map_leaves(function, part, *(other[key] for other in others))
            for key, part in structure.items()
        }
    if isinstance(structure, list | tuple) and not _is_plain_values(structure):
        parts = [map_leaves(function, *same) for same in zip(structure, *others, strict=True)]
        return parts if isinstance(structure, list) else tuple(parts)
    return function(structure, *others)


def _is_plain_values(value: Any) -> bool:
    """Tells `[[1, 2], [3, 4]]`, which is one array, from `[images, ages]`, which is two."""
    if isinstance(value, list | tuple):
        return not value or _is_plain_values(value[0])
    return value is not None and not isinstance(value, Mapping) and not getattr(value, "shape", ())

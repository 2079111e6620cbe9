"""Nested lists, tuples and dicts of arrays, as models with several inputs or outputs take them."""

from collections.abc import Callable
from typing import Any

from cnnkit import _tree


def leaves(structure: Any) -> list[Any]:
    """Returns the arrays in a structure, in the order in which `map_leaves` visits them."""
    return [leaf for leaf in _tree.flatten(structure, _is_one_array) if leaf is not None]


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    """Applies a function to each array of a structure, and leaves None as it is."""
    return _tree.map_structure(
        lambda leaf: None if leaf is None else function(leaf), structure, _is_one_array
    )


def _is_one_array(value: Any) -> bool:
    """Tells `[[1, 2], [3, 4]]`, which is one array, from `[images, ages]`, which is two."""
    if isinstance(value, list | tuple):
        return not value or _is_one_array(value[0])
    return value is not None and not isinstance(value, dict) and not getattr(value, "shape", ())

"""The values that JSON lacks, and what it forgets: tuples, and keys that were numbers."""

import json
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import numpy as np

_VALUES = (type(None), str, int, float, bytes, slice, EllipsisType, np.generic, np.ndarray)


def is_value(item: Any) -> bool:
    """Whether `write_value` takes `item`."""
    return isinstance(item, _VALUES)


def scalar(item: Any) -> Any:
    """`item`, as one of Python's own if it is a scalar of NumPy's."""
    return item.item() if isinstance(item, np.generic) else item


def write_value(item: Any) -> Any:
    """A value as Keras's configs hold it."""
    if isinstance(item, bytes):
        return {"class_name": "__bytes__", "config": {"value": item.decode()}}
    if isinstance(item, np.ndarray):
        dtype = "string" if item.dtype.kind == "U" else item.dtype.name
        return {"class_name": "__numpy__", "config": {"value": item.tolist(), "dtype": dtype}}
    if isinstance(item, slice):
        bounds = {name: scalar(getattr(item, name)) for name in ("start", "stop", "step")}
        return {"class_name": "__slice__", "config": bounds}
    if item is Ellipsis:
        return {"class_name": "__ellipsis__", "config": {}}
    return scalar(item)


def _array(config: dict[str, Any]) -> Any:
    is_text = config["dtype"].startswith("str")
    return np.array(config["value"], dtype=str if is_text else config["dtype"])


#: The inverses of `write_value`, by class name.
VALUE_READERS: dict[str, Callable[[Any], Any]] = {
    "__numpy__": _array,
    "__tensor__": _array,
    "__bytes__": lambda config: config["value"].encode(),
    "__slice__": lambda config: slice(config["start"], config["stop"], config["step"]),
    "__ellipsis__": lambda config: Ellipsis,
}


def describe(item: Any, is_leaf: Callable[[Any], bool]) -> dict[str, Any]:
    """The notes that `restore` needs. They are empty if JSON keeps `item` as it is."""
    if not isinstance(item, dict | list | tuple):
        return {}
    pairs = item.items() if isinstance(item, dict) else enumerate(item)
    inner = {
        _as_text(key): notes
        for key, each in pairs
        if not is_leaf(each) and (notes := describe(each, is_leaf))
    }
    keys = [key for key in item if not isinstance(key, str)] if isinstance(item, dict) else []
    notes = {"tuple": isinstance(item, tuple), "keys": keys, "inner": inner}
    return {name: note for name, note in notes.items() if note}


def restore(item: Any, notes: dict[str, Any] | None) -> Any:
    """`item` as it was before it went through JSON."""
    if not notes or not isinstance(item, dict | list):
        return item
    inner = notes.get("inner", {})
    if isinstance(item, list):
        items = [restore(each, inner.get(str(place))) for place, each in enumerate(item)]
        return tuple(items) if notes.get("tuple") else items
    keys = {_as_text(key): key for key in notes.get("keys", ())}
    return {keys.get(key, key): restore(each, inner.get(key)) for key, each in item.items()}


def _as_text(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)

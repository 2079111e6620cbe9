"""What JSON forgets of users' options: which lists were tuples, and which keys were numbers."""

import json
from collections.abc import Callable
from typing import Any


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

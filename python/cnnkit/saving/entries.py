"""Finding the layers in a model's config, whoever wrote it."""

from collections.abc import Mapping
from typing import Any

from cnnkit.serialization import get_registered_object

Entry = dict[str, Any]


def inner_entries(entry: Mapping[str, Any]) -> list[Entry]:
    """The entries of a graph's or a stack's layers, in the config of any version."""
    options = entry.get("config")
    inner = options.get("layers") if isinstance(options, dict) else options
    return [
        each
        for each in (inner if isinstance(inner, list) else ())
        if isinstance(each, dict)
        and isinstance(each.get("class_name"), str)
        and isinstance(each.get("config"), dict | list)
    ]


def layer_entries(entry: Entry) -> list[Entry]:
    """A model's entry and those of the layers inside it at any depth, outermost first."""
    return [entry, *(found for each in inner_entries(entry) for found in layer_entries(each))]


def is_object(item: Any) -> bool:
    """Whether `item` has the form of a serialized object."""
    return isinstance(item, dict) and "class_name" in item and isinstance(item.get("config"), dict)


def is_registered(entry: Entry) -> bool:
    """Whether a class of the user's goes by this entry's name."""
    return bool(get_registered_object(entry.get("registered_name") or entry["class_name"]))

"""Layers that several of a file's nested models hold, where Keras 3 needs help with them."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from cnnkit._sharing import MARK, dicts_in
from cnnkit.models import graph_config
from cnnkit.serialization import is_entry

Entry = dict[str, Any]


def with_calls_counted_through(config: Any) -> Any:
    """A config in which a shared layer's calls are numbered on from those in earlier models.

    When Keras reads a `.keras` file it looks a call up among all that the layer has had so far.
    """
    if not any(MARK in each and each["class_name"] != "InputLayer" for each in _entries(config)):
        return config
    config, calls = copy.deepcopy(config), Counter[int]()
    renumbered: set[int] = set()

    def build(stack: Entry) -> None:
        for entry in stack["config"].get("layers", ()):
            calls[entry.get(MARK)] += entry["class_name"] != "InputLayer"

    def visit(item: Any, is_in_graph: bool) -> None:
        if not is_entry(item):
            inner = item.values() if isinstance(item, dict) else item
            for each in inner:
                if isinstance(each, dict | list | tuple):
                    visit(each, is_in_graph)
            return
        if item.get(MARK) in renumbered:
            return
        renumbered.update([item[MARK]] if MARK in item else [])
        options = item["config"]
        if not isinstance(options, dict):
            return
        is_graph = graph_config.holds_graph(options)
        visit(options, is_in_graph or is_graph)
        # A Sequential calls its layers last, unless a graph needs it sooner.
        if item["class_name"] == "Sequential" and is_in_graph:
            build(item)
        elif is_graph:
            earlier = {
                each["name"]: calls[each[MARK]] for each in options["layers"] if MARK in each
            }
            for side in graph_config.histories(options):
                for history in side:
                    history[1] += earlier.get(history[0], 0)
            for each in options["layers"]:
                calls[each.get(MARK)] += len(each["inbound_nodes"])

    visit(config, False)
    return config


def _entries(config: Any) -> Iterable[Entry]:
    return filter(is_entry, dicts_in(config))


def mark_twins(config: Entry, stored_names: Iterable[str | None]) -> None:
    """Marks what Keras 3 leaves unmarked: it lists a shared layer twice, and stores it once."""
    counts, alike = Counter(stored_names), defaultdict(list)
    for entry in _entries(config):
        name = entry["config"].get("name") if isinstance(entry["config"], dict) else None
        if isinstance(name, str) and counts[name] == 1 and "trainable" in entry["config"]:
            alike[entry["class_name"], name].append(entry)
    for entries in alike.values():
        for entry in entries:
            entry[MARK] = id(entries[0])

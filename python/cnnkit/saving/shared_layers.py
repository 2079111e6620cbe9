"""Layers that several of a file's nested models hold.

Keras often leaves them unmarked. Entries that are alike in all, their name too, are then twins:
they stand for one layer or for copies of it, and only the stored weights can tell which.
"""

import copy
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from cnnkit._sharing import MARK, dicts_in
from cnnkit._warnings import warn
from cnnkit.layers.container import all_layers
from cnnkit.layers.layer import Layer
from cnnkit.network import Network, graph_config
from cnnkit.saving.entries import Entry
from cnnkit.serialization import is_entry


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


def twins(config: Entry) -> list[list[Entry]]:
    """The groups of twins in a model's config."""
    named = defaultdict(list)
    for entry in dicts_in(config):
        options = entry.get("config")
        is_layer = isinstance(options, dict) and options.keys() & {"trainable", "layers"}
        if is_layer and isinstance(entry["config"].get("name"), str):
            named[name_of([entry])].append(entry)
    alike = defaultdict(list)
    for entry in (each for entries in named.values() if entries[1:] for each in entries):
        alike[repr((entry.get("class_name"), _unmarked(entry["config"])))].append(entry)
    return [each for each in alike.values() if len({one.get(MARK, id(one)) for one in each}) > 1]


def _unmarked(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _unmarked(each) for key, each in item.items() if key != MARK}
    return [*map(_unmarked, item)] if isinstance(item, list) else item


def name_of(group: Sequence[Entry]) -> str:
    """The name that twins have."""
    return str(group[0]["config"]["name"])


def tie(groups: Iterable[Sequence[Entry]]) -> None:
    """Marks each group of twins as one layer."""
    for group in groups:
        for entry in group:
            entry[MARK] = id(group[0])


def layers_of(model: Network, groups: Iterable[Sequence[Entry]]) -> dict[str, list[Any]]:
    """By name, the layers that twins became, where these are several and can learn."""
    names, layers = set(map(name_of, groups)), defaultdict(list)
    for layer in all_layers(model):
        if layer.name in names and any(each._learned for each in all_layers(layer)):
            layers[layer.name].append(layer)
    return {name: each for name, each in layers.items() if each[1:]}


def count_different(layers: Sequence[Layer]) -> int:
    """How many different sets of values these layers have."""
    return len({tuple(zlib.crc32(each.numpy().data) for each in layer.weights) for layer in layers})


def warn_of_doubt(names: Sequence[str]) -> None:
    """Says that twins were taken for copies, which they may not be."""
    if names:
        warn(
            f"Several inner models have the layers {', '.join(names):.200}, and the file does not "
            "say whether they share them. Each gets a copy, which predicts the same but trains "
            "apart. To share them, build the model in Python and use `load_weights`."
        )

"""The layout of `.h5` files, in which attributes list the layers and each one's weights."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cnnkit.layers.container import all_layers, direct_weights
from cnnkit.layers.layer import Layer
from cnnkit.network import Network
from cnnkit.ops.weight import Weight
from cnnkit.saving import matching, stored_order
from cnnkit.saving.dialect import Dialect
from cnnkit.saving.entries import inner_entries, layer_entries
from cnnkit.saving.hdf5 import Tree, join

_TOP_LEVEL = "top_level_model_weights"
_OPTIMIZER = "optimizer_weights"
# The names of a layer's weights in the order of `weights`, which freezing does not change.
_PLAIN_ORDER = "cnnkit_weight_names"
# The longest run of words that an optimizer puts after a weight's name: "average_gradient".
_MOST_SLOT_WORDS = 3


def weights_group(tree: Tree) -> str | None:
    """The group that lists the layers, or None if the file has another layout."""
    for group in ("model_weights", ""):
        if {"layer_names", "layer_names0"} & tree.attributes.get(group, {}).keys():
            return group
    return None


def _link_name(name: str) -> str:
    """A name that HDF5 takes for one step of a path."""
    if name in ("", ".", _TOP_LEVEL) or re.search("[/\0\ud800-\udfff]", name):
        return f"_{name.encode(errors='surrogatepass').hex()}"
    return name


def _distinct(names: Sequence[str]) -> list[str]:
    return [f"{name}:{count}" for name, count in stored_order.counted(names)]


def _group_names(layers: Sequence[Layer]) -> list[str]:
    """A subclassed model's layers need not have different names."""
    names = _distinct([_link_name(layer.name) for layer in layers])
    return [name.removesuffix(":0") for name in names]


def _top_level_weights(model: Network) -> list[Weight]:
    """The model's own, and those of any layer that a Sequential holds beside its stack."""
    listed = {weight for layer in model.layers for weight in layer.weights}
    own = direct_weights(model)
    return [*own, *(each for each in model.weights if each not in listed and each not in set(own))]


def write(tree: Tree, model: Network, group: str) -> dict[Weight, str]:
    """Adds the model's weights, and gives the path of each."""
    layers = list(dict.fromkeys(model.layers))
    parts = tree.attributes.setdefault(group, {})["layer_names"] = _group_names(layers)
    labels = {
        weight: f"{_link_name(owner.name)}/{weight.name.replace('/', '_')}"
        for owner in all_layers(model)
        for weight in direct_weights(owner)
    }
    paths = {}
    for part, layer in zip([*parts, _TOP_LEVEL], [*layers, None], strict=True):
        plain = layer.weights if layer else _top_level_weights(model)
        names = dict(zip(plain, _distinct([labels[each] for each in plain]), strict=True))
        order = layer.trainable_weights + layer.non_trainable_weights if layer else plain
        attributes = tree.attributes[join(group, part)] = {}
        attributes["weight_names"] = [names[weight] for weight in order]
        attributes[_PLAIN_ORDER] = list(names.values())
        for weight, name in names.items():
            paths[weight] = join(group, part, name)
            tree.arrays[paths[weight]] = weight.numpy()
    return paths


def _listed(tree: Tree, group: str, attribute: str = "weight_names") -> list[str]:
    if group not in tree.attributes and group.endswith((_TOP_LEVEL, _OPTIMIZER)):
        return []
    # HDF5 drops the steps of a path that lead nowhere.
    names = (name.split("/") for name in tree.names(group, attribute))
    return [join(group, *(step for step in steps if step != ".")) for steps in names]


def _parts(tree: Tree, group: str) -> list[str]:
    return [join(group, name) for name in (*tree.names(group, "layer_names"), _TOP_LEVEL)]


def weight_paths(tree: Tree, group: str) -> list[str]:
    """Where all the weights are."""
    return [path for part in _parts(tree, group) for path in _listed(tree, part)]


@dataclass
class Writer:
    """What is known of how a file's writer had the model."""

    config: Mapping[str, Any] | None
    #: Whether the model was made from that config.
    is_rebuilt: bool
    dialect: Dialect
    #: Gives a layer's weights in the writer's order, before it put the trainable ones first.
    weight_order: Callable[[Any], list[Weight]]
    #: Each layer's weights as they are stored, if that is known and the layers have not moved.
    stored_orders: Mapping[Layer, list[Weight]]


def match(tree: Tree, model: Network, group: str, by_name: bool, writer: Writer) -> matching.Match:
    """Pairs the layers that have weights with the file's, in order or by name."""
    result = matching.Match(tree.arrays)
    parts = [name for name in tree.names(group, "layer_names") if _listed(tree, join(group, name))]
    names = [*map(writer.dialect.layer_name, parts)]
    inside = writer.dialect.walks[0].in_order(model, model.layers)
    layers = [layer for layer in dict.fromkeys(inside) if layer.weights]
    if by_name:
        by_group = {name: place for place, name in enumerate(names)}
        places = [by_group.get(name, len(names)) for name in _group_names(layers)]
    else:
        places = matching.places(layers, names)
        result.surplus = [names[place] for place in sorted(set(range(len(names))) - set(places))]
    entries = {_name(each): each for each in inner_entries(writer.config or {})}
    if places != sorted(places):
        writer = replace(writer, stored_orders={})
    for layer, place in zip(layers, places, strict=True):
        if place < len(parts):
            _pair(result, tree, layer, join(group, parts[place]), entries.get(parts[place]), writer)
        elif by_name:
            result.unnamed.append(layer.name)
        else:
            result.pair(layer, layer.weights, [])
    paths, own = _listed(tree, join(group, _TOP_LEVEL)), direct_weights(model)
    result.pair(model, own if len(paths) == len(own) else _top_level_weights(model), paths)
    return result


def _name(entry: Mapping[str, Any]) -> str:
    return str(entry["config"].get("name") if isinstance(entry["config"], dict) else "")


def _pair(
    result: matching.Match, tree: Tree, layer: Layer, part: str, entry: Any, writer: Writer
) -> None:
    plain = _listed(tree, part, _PLAIN_ORDER)
    paths = plain or _listed(tree, part)
    names = [path.removeprefix(f"{part}/") for path in paths]
    entries = layer_entries(entry) if entry else []
    weights = stored_order.weights_for(
        layer,
        writer.weight_order(layer),
        names,
        [matching.numbers(tree.arrays, path).shape for path in paths],
        known_order=layer.weights if plain else writer.stored_orders.get(layer),
        layer_names=[writer.dialect.layer_name(_name(each)) for each in entries],
        is_rebuilt=writer.is_rebuilt,
        respelt=writer.dialect.layer_name,
    )
    if weights is None:
        stored = [*dict.fromkeys(name.rpartition("/")[0].rpartition("/")[2] for name in names)]
        result.problems.append(
            f"The file lists the layers inside {layer.name!r} in an order that depends on which "
            "were frozen, and their names do not tell which is which. Give them the names that "
            f"they had ({', '.join(stored):.200}), or save the model again as .weights.h5."
        )
    else:
        result.pair(layer, weights, paths)


def write_optimizer(tree: Tree, arrays: list[Any]) -> None:
    """Adds an optimizer's state."""
    names = [f"variable_{index}" for index in range(len(arrays))]
    tree.attributes[_OPTIMIZER] = {"weight_names": names}
    tree.arrays.update(zip(_listed(tree, _OPTIMIZER), arrays, strict=True))


def optimizer_paths(tree: Tree) -> list[str]:
    """Where the optimizer's state is, without that of Keras's loss scaling around it."""
    scaling = re.compile(f"{_OPTIMIZER}/loss_scale_optimizer[^/]*/[^/]+")
    return [path for path in _listed(tree, _OPTIMIZER) if not scaling.fullmatch(path)]


def _words(path: str, group: str) -> tuple[str, ...]:
    return tuple(re.split("[/_]", re.sub(r":\d+$", "", path.removeprefix(f"{group}/"))))


def slot_owners(tree: Tree, group: str, paths: Mapping[Weight, str]) -> dict[str, Weight]:
    """The weight of each slot whose name holds one's, by the slot's path."""
    weights = {path: weight for weight, path in paths.items()}
    by_words: dict[tuple[str, ...], Weight] = {}
    for part in _parts(tree, group):
        for path in filter(weights.__contains__, _listed(tree, part)):
            if by_words.setdefault(_words(path, part), weights[path]) is not weights[path]:
                return {}
    owners = {}
    for path in optimizer_paths(tree):
        words = _words(path, _OPTIMIZER)
        ends = range(len(words), len(words) - _MOST_SLOT_WORDS - 1, -1)
        runs = [words[start:end] for end in ends for start in range(end)]
        if longest := max(filter(by_words.__contains__, runs), key=len, default=None):
            owners[path] = by_words[longest]
    return owners

"""The layout of `.h5` files, in which attributes list the layers and each one's weights."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from cnnkit.ops.weight import Weight
from cnnkit.saving import versions
from cnnkit.saving.hdf5 import Tree, join
from cnnkit.saving.matching import Match

_TOP_LEVEL = "top_level_model_weights"
_OPTIMIZER = "optimizer_weights"


def weights_group(tree: Tree) -> str | None:
    """The group that lists the layers, or None if the file has another layout."""
    for group in ("model_weights", ""):
        if {"layer_names", "layer_names0"} & tree.attributes.get(group, {}).keys():
            return group
    return None


def _labels(layer: Any) -> dict[Weight, str]:
    """Each weight's name, after that of the innermost layer that holds it."""
    return {
        weight: f"{owner.name}/{weight.name.replace('/', '_')}"
        for owner in layer._flatten_layers()
        for weight in owner._direct_weights()
    }


def write(tree: Tree, model: Any, group: str) -> dict[Weight, str]:
    """Adds the model's weights, and gives the path of each."""
    layers = dict.fromkeys(model.layers)
    tree.attributes.setdefault(group, {})["layer_names"] = [layer.name for layer in layers]
    parts = {layer.name: layer.trainable_weights + layer.non_trainable_weights for layer in layers}
    if len(parts) < len(layers) or _TOP_LEVEL in parts:
        raise ValueError("An .h5 file needs a different name for each layer. Save as .keras.")
    paths, labels = {}, _labels(model)
    for part, weights in (parts | {_TOP_LEVEL: model._direct_weights()}).items():
        seen: Counter[str] = Counter()
        names = []
        for weight in weights:
            names.append(f"{labels[weight]}:{seen[labels[weight]]}")
            seen[labels[weight]] += 1
            paths[weight] = join(group, part, names[-1])
            tree.arrays[paths[weight]] = weight.numpy()
        tree.attributes[join(group, part)] = {"weight_names": names}
    return paths


def _listed(tree: Tree, group: str) -> list[str]:
    return [join(group, name) for name in tree.names(group, "weight_names")]


def match(tree: Tree, model: Any, group: str, by_name: bool) -> Match:
    """Pairs the layers that have weights with the file's, in order or by name."""
    result = Match(tree.arrays)
    stored = {
        versions.layer_name(name): paths
        for name in tree.names(group, "layer_names")
        if (paths := _listed(tree, join(group, name)))
    }
    layers = [layer for layer in dict.fromkeys(model.layers) if layer.weights]
    names = [layer.name for layer in layers] if by_name else list(stored)
    for index, layer in enumerate(layers):
        paths = stored.get(names[index], []) if index < len(names) else []
        weights = _in_stored_order(layer, paths, tree)
        if weights is None:
            result.problems.append(
                f"The weights of {layer.name!r} are stored in another order. Freeze the layers "
                "that were frozen when the file was saved."
            )
        else:
            result.pair(layer, weights, paths)
    result.problems += [
        f"The file has weights for {name!r}, which the model lacks."
        for name in names[len(layers) :]
    ]
    top_level = join(group, _TOP_LEVEL)
    paths = _listed(tree, top_level) if top_level in tree.attributes else []
    result.pair(model, model._direct_weights(), paths)
    return result


def _kind(name: str) -> str:
    """`dense_1/kernel_2:0` gives `kernel`."""
    return re.sub(r"(_\d+)?(:\d+)?$", "", name.rpartition("/")[2])


def _in_stored_order(layer: Any, paths: Sequence[str], tree: Tree) -> list[Weight] | None:
    """A layer's weights in the file's order, which put first those that were trainable then."""
    by_label = {label: weight for weight, label in _labels(layer).items()}
    stored_labels = ["/".join(path.partition(":")[0].split("/")[-2:]) for path in paths]
    weights = layer.weights
    if len(by_label) == len(weights) and sorted(stored_labels) == sorted(by_label):
        return [by_label[label] for label in stored_labels]
    as_now = layer.trainable_weights + layer.non_trainable_weights
    kinds = [*map(_kind, paths)]
    if sorted(kinds) != sorted(_kind(weight.name) for weight in weights):
        return list(as_now)
    learned = {weight for each in layer._flatten_layers() for weight in each._learned}
    all_thawed = sorted(weights, key=lambda weight: weight not in learned)
    orders = [
        order
        for order in (as_now, all_thawed, weights)
        if [_kind(weight.name) for weight in order] == kinds
    ]
    shapes = [tree.arrays[path].shape for path in paths]
    orders.sort(key=lambda order: [weight.shape for weight in order] != shapes)
    return list(orders[0]) if orders else None


def write_optimizer(tree: Tree, arrays: list[Any]) -> None:
    """Adds an optimizer's state."""
    names = [f"variable_{index}" for index in range(len(arrays))]
    tree.attributes[_OPTIMIZER] = {"weight_names": names}
    tree.arrays.update(zip(_listed(tree, _OPTIMIZER), arrays, strict=True))


def optimizer_arrays(tree: Tree) -> list[Any]:
    """The optimizer's state, if any."""
    paths = _listed(tree, _OPTIMIZER) if _OPTIMIZER in tree.attributes else []
    return [tree.arrays[path] for path in paths]

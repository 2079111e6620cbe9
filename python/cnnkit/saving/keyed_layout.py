"""Keras 3's layout of weights, which keys a layer by its attribute, or its class and a count."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from cnnkit._naming import snake_case
from cnnkit.layers.layer import Layer
from cnnkit.models.model import Model
from cnnkit.ops.weight import Weight
from cnnkit.saving.hdf5 import Tree, join
from cnnkit.saving.matching import Match

# What Keras stores about a compiled model, at any depth, besides its weights.
_TRAINING_STATE = re.compile(r"(^|/)(optimizer|_?metrics|compiled_metrics)/")


def layer_keys(model: Layer, config: Mapping[str, Any] | None = None) -> dict[Any, str]:
    """Each layer with its key. Given the model's config, a graph's layers count in its order."""
    keys: dict[Any, str] = {}

    def visit(item: Any, key: str, entry: Mapping[str, Any] | None) -> None:
        if item in keys:
            return
        keys[item] = key
        entries = _layer_entries(entry) if isinstance(item, Model) and item._graph else {}
        places = {name: place for place, name in enumerate(entries)}
        for name, held in _attributes(item):
            is_graph = name == "layers" and len(entries) >= len(held) > 0 and not _repeats(held)
            if is_graph:
                held = sorted(held, key=lambda layer: places.get(layer.name, len(places)))
            for layer, inner in _layers_in(held, join(key, name)):
                visit(layer, inner, entries.get(layer.name) if is_graph else None)

    visit(model, "", config)
    return keys


def _repeats(layers: list[Any]) -> bool:
    return len(set(layers)) < len(layers)


def _layer_entries(entry: Mapping[str, Any] | None) -> dict[str, Any]:
    if entry is None or entry["class_name"] not in ("Functional", "Sequential"):
        return {}
    return {each["config"].get("name"): each for each in entry["config"]["layers"]}


def _attributes(layer: Any) -> list[tuple[str, Any]]:
    """The attributes that may hold layers, in the order that Keras walks them."""
    held = {name: each for name, each in vars(layer).items() if name not in layer._untracked}
    if isinstance(layer, Model):
        held["layers"] = layer.layers
    first = "layers" if getattr(layer, "_graph", None) or "_stack" in held else None
    return sorted(held.items(), key=lambda each: (each[0] != first, each[0][0] == "_", each[0]))


def _layers_in(item: Any, key: str) -> Iterator[tuple[Layer, str]]:
    if isinstance(item, Layer):
        yield item, key
    elif isinstance(item, list | tuple | dict):
        counts: Counter[str] = Counter()
        for each in item.values() if isinstance(item, dict) else item:
            if isinstance(each, Layer | list | tuple | dict):
                stem = snake_case(type(each).__name__) if isinstance(each, Layer) else "container"
                yield from _layers_in(each, join(key, f"{stem}_{counts[stem]}".removesuffix("_0")))
                counts[stem] += 1


def write(tree: Tree, model: Layer) -> dict[Weight, str]:
    """Adds the model's weights, and gives the path of each."""
    paths = {}
    for layer, key in layer_keys(model).items():
        tree.attributes[join(key, "vars")] = {"name": layer.name}
        for index, weight in enumerate(layer._direct_weights()):
            paths[weight] = join(key, "vars", str(index))
            tree.arrays[paths[weight]] = weight.numpy()
    return paths


def _numbered(tree: Tree) -> dict[str, list[str]]:
    """The paths of each key's arrays, in order. HDF5 itself lists 10 before 2."""
    groups = defaultdict(list)
    for path in tree.arrays:
        if found := re.fullmatch(r"(?:(.*)/)?vars/(\d+)", path):
            # Keras 2.13 and 2.14 reached the layers by a private attribute.
            key = (found[1] or "").replace("_layer_checkpoint_dependencies", "layers")
            groups[key].append((int(found[2]), path))
    return {key: [path for _, path in sorted(pairs)] for key, pairs in groups.items()}


def match(tree: Tree, keys: Mapping[Any, str]) -> Match:
    """Pairs the weights of the layers in `keys` with the file's arrays."""
    result, groups = Match(tree.arrays), _numbered(tree)
    for layer, key in keys.items():
        result.pair(layer, layer._direct_weights(), groups.pop(key, []))
    result.problems += [
        f"The file has weights for {key!r}, which the model lacks."
        for key in sorted(groups)
        if not _TRAINING_STATE.search(f"{key}/")
    ]
    return result


def write_optimizer(tree: Tree, arrays: list[Any]) -> None:
    """Adds an optimizer's state."""
    tree.arrays.update((f"optimizer/vars/{index}", array) for index, array in enumerate(arrays))


def optimizer_arrays(tree: Tree) -> list[Any]:
    """The optimizer's state, if any."""
    return [tree.arrays[path] for path in _numbered(tree).get("optimizer", [])]

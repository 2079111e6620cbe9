"""Which of a layer's weights is which in an `.h5` file.

The file lists first the weights that were trainable when it was saved, and does not say which
those were. So the order of the weights of a nested model has to be worked out.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from cnnkit.layers.container import all_layers, direct_weights
from cnnkit.layers.layer import Layer
from cnnkit.network import graph_of
from cnnkit.ops.weight import Weight
from cnnkit.saving.freezings import Path, by_kinds, is_two_runs, with_first
from cnnkit.saving.matching import automatic_stems, stem


def weights_for(
    layer: Layer,
    weights: Sequence[Weight],
    names: Sequence[str],
    shapes: Sequence[tuple[int, ...]],
    *,
    known_order: Sequence[Weight] | None,
    layer_names: Sequence[str],
    is_rebuilt: bool,
    respelt: Callable[[str], str],
) -> list[Weight] | None:
    """The layer's weights in the order of these stored ones, or None if there is no telling.

    Args:
        weights: The layer's, in the order that the writer had before it sorted them.
        known_order: The order of the stored ones, if the file tells it.
        layer_names: Those of the layers inside it in the file's config, if it has one.
        is_rebuilt: Whether the layer was made from that config, and so has those names.
        respelt: Gives the name that a stored layer has in cnnkit.
    """
    as_now = list(known_order or with_first(weights, set(layer.trainable_weights)))
    both = _Names(layer, as_now, names, respelt, is_certain=bool(known_order))
    fixed = set(layer_names if is_rebuilt else ())

    def candidates() -> Iterator[list[Weight]]:
        yield from both.by_name()
        if known_order:
            yield as_now
        yield both.by_place(layer_names)
        for order in both.by_age():
            # Names from a config say nothing of age, beside those that a user's class made anew.
            if is_two_runs(order, weights) and both.keeps(fixed, order):
                yield order

    for order in candidates():
        if len(order) == len(weights) and [weight.shape for weight in order] == list(shapes):
            return order
    if known_order or sorted(shapes) != sorted(weight.shape for weight in weights):
        return as_now
    return by_kinds(both.owners, weights, as_now, both.theirs, shapes)


class _Names:
    """Ways to match a layer's weights with stored ones by their paths. Each may give too few.

    Args:
        is_certain: Whether the order of `weights` may settle what the paths do not.
    """

    def __init__(
        self,
        layer: Layer,
        weights: list[Weight],
        names: Sequence[str],
        respelt: Callable[[str], str],
        is_certain: bool,
    ) -> None:
        self._layer, self._weights, self._is_certain = layer, weights, is_certain
        self._layers = [each for each in all_layers(layer) if each.weights]
        self.owners = {weight: each for each in self._layers for weight in direct_weights(each)}
        known = {each.name for each in self._layers}
        own = (f"{self.owners[each].path}/{each.name.replace('/', '_')}" for each in weights)
        self.ours, self.theirs = (
            [_path(name, known, respelt) for name in each] for each in (own, names)
        )

    def _labelled(self, own: Sequence[Any], stored: Sequence[Any]) -> list[Weight]:
        owned = set(zip(own, map(self.owners.get, self._weights), strict=True))
        if len(set(own)) < len(owned) and not self._is_certain:
            return []
        by_label = dict(zip(counted(own), self._weights, strict=True))
        return [by_label[each] for each in counted(stored) if each in by_label]

    def by_name(self) -> Iterator[list[Weight]]:
        """By the names that a user gave."""
        automatic = automatic_stems(self._layers)
        if not any(stem(path[-2]) in automatic for path in self.ours):
            yield self._labelled(self.ours, self.theirs)
            ours, theirs = ([path[-2:] for path in each] for each in (self.ours, self.theirs))
            if len(set(ours)) == len(ours):
                yield self._labelled(ours, theirs)

    def by_place(self, layer_names: Sequence[str]) -> list[Weight]:
        """By the place of each name among these, from the file's config."""
        own_names = [each.name for each in self._layers]
        if any(len(set(each)) < len(each) for each in (own_names, layer_names)):
            return []
        return self._labelled(_by_place(self.ours, own_names), _by_place(self.theirs, layer_names))

    def by_age(self) -> Iterator[list[Weight]]:
        """By automatic names. Writers differ in the outer layers that they put in a path."""
        yield self._labelled(_by_age(self.ours), _by_age(self.theirs))
        # All name a user's class. Our paths may not: they tell who called a layer first.
        held_in = _holders(all_layers(self._layer))
        holders = {stem(each.name) for each in self._layers if not graph_of(each)}
        ours = [
            (*held_in[weight], *path[-2:])
            for weight, path in zip(self._weights, self.ours, strict=True)
        ]
        theirs = [
            (*(name for name in path[:-2] if stem(name) in holders), *path[-2:])
            for path in self.theirs
        ]
        yield self._labelled(_by_age(ours), _by_age(theirs))
        # Only layers that share a name need an outer one.
        counts = Counter(owner.name for owner in set(self.owners.values()))
        ours, theirs = (
            [path[-3 if counts[path[-2]] > 1 else -2 :] for path in each]
            for each in (self.ours, self.theirs)
        )
        yield self._labelled(_by_age(ours), _by_age(theirs))

    def keeps(self, names: set[str], order: list[Weight]) -> bool:
        """Whether the stored layers with these names go to their namesakes."""
        pairs = zip(order, self.theirs, strict=False)
        return all(self.owners[each].name == path[-2] for each, path in pairs if path[-2] in names)


def _holders(layers: Sequence[Layer]) -> dict[Weight, Path]:
    """For each weight, the layers around its own that are no graphs. Parents come first."""
    around: dict[Any, Path] = {layers[0]: ()}
    for layer in layers:
        path = around[layer] if graph_of(layer) else (*around[layer], layer.name)
        for inner in layer._sublayers():
            around.setdefault(inner, path)
    return {weight: around[layer] for layer in layers for weight in direct_weights(layer)}


def _path(name: str, known: set[str], respelt: Callable[[str], str]) -> Path:
    """`net/dense_1/kernel:0` gives `net`, `dense_1` and `kernel`."""
    *scopes, kind = re.sub(r":\d+$", "", name).split("/")
    scopes = [each for each in scopes if each != "."]
    # A name with slashes looks like several scopes.
    for start in range(len(scopes)):
        owner = respelt("/".join(scopes[start:]))
        if owner in known and scopes[-1] not in known:
            return (*scopes[:start], owner, kind)
    return (*(scopes or [""]), kind)


def counted(labels: Iterable[Any]) -> Iterator[tuple[Any, int]]:
    """Each label, with how often it has come before."""
    seen = Counter[Any]()
    for label in labels:
        yield label, seen[label]
        seen[label] += 1


def _by_age(paths: Sequence[Path]) -> list[Any]:
    """Automatic names start at any number, but count up in the order that things were made."""
    starts = {path[: end + 1] for path in paths for end in range(len(path))}
    ages, counts = {}, Counter[Any]()
    for start in sorted(starts, key=lambda start: (len(start[-1]), start[-1])):
        kin = start[:-1], stem(start[-1]).lower()
        ages[start] = kin[1], counts[kin]
        counts[kin] += 1
    return [tuple(ages[path[: end + 1]] for end in range(len(path))) for path in paths]


def _by_place(paths: Sequence[Path], order: Sequence[str]) -> list[Any]:
    owners = {path[-2] for path in paths}
    places = {name: place for place, name in enumerate(filter(owners.__contains__, order))}
    kinds = [label[-1] for label in _by_age([path[-2:] for path in paths])]
    return [(places.get(path[-2], object()), kind) for path, kind in zip(paths, kinds, strict=True)]

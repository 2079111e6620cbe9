"""Which of a layer's weights is which in an `.h5` file.

The file lists first the weights that were trainable when it was saved, and does not say which
those were. So the order of the weights of a nested model has to be worked out.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from cnnkit.ops.weight import Weight
from cnnkit.saving import keras2
from cnnkit.saving.matching import automatic_stems, stem

#: The names of the layers that a weight was made inside, and its own.
Path = tuple[str, ...]


def weights_for(
    layer: Any,
    weights: Sequence[Weight],
    names: Sequence[str],
    shapes: Sequence[tuple[int, ...]],
    *,
    is_plain: bool,
    layer_names: Sequence[str],
) -> list[Weight] | None:
    """The layer's weights in the order of these stored ones, or None if there is no telling.

    Args:
        weights: The layer's, in the order that the writer had before it sorted them.
        is_plain: Whether the stored ones are known to be in that order too.
        layer_names: Those of the layers inside it in the file's config, if it has one.
    """
    owners = [each for each in layer._flatten_layers() if each.weights]
    trainable = set(() if is_plain else layer.trainable_weights)
    as_now = sorted(weights, key=lambda weight: weight not in trainable)
    paths = {
        weight: f"{owner.path}/{weight.name.replace('/', '_')}"
        for owner in owners
        for weight in owner._direct_weights()
    }
    known = {owner.name for owner in owners}
    ours = [_path(paths[weight], known) for weight in as_now]
    theirs = [_path(name, known) for name in names]

    def labelled(own: Iterable[Any], stored: Iterable[Any]) -> list[Weight]:
        by_label = dict(zip(_counted(own), as_now, strict=True))
        return [by_label[each] for each in _counted(stored) if each in by_label]

    def candidates() -> Iterator[list[Weight]]:
        automatic = automatic_stems(owners)
        if not any(stem(path[-2]) in automatic for path in ours):
            yield labelled(ours, theirs)
            if len({path[-2:] for path in ours}) == len(ours):
                yield labelled(*([path[-2:] for path in each] for each in (ours, theirs)))
        if is_plain:
            yield as_now
        if len(set(layer_names)) == len(layer_names) and len(known) == len(owners):
            own_names = [owner.name for owner in owners]
            yield labelled(_by_place(ours, own_names), _by_place(theirs, layer_names))
        # Writers differ in the outer layers that they name, but all name a user's class.
        holders = {stem(each.name) for each in owners if not getattr(each, "_graph", None)}
        for is_kept in (lambda _: True, lambda name: stem(name) in holders, lambda _: False):
            order = labelled(_by_age(ours, is_kept), _by_age(theirs, is_kept))
            if _is_two_runs(order, weights):
                yield order

    for order in candidates():
        if len(order) == len(weights) and [weight.shape for weight in order] == list(shapes):
            return order
    return as_now if is_plain else _by_kinds(layer, weights, as_now, theirs, shapes)


def _path(name: str, known: set[str]) -> Path:
    """`net/dense_1/kernel:0` gives `net`, `dense_1` and `kernel`."""
    *scopes, kind = re.sub(r":\d+$", "", name).split("/")
    scopes = [each for each in scopes if each != "."]
    for start in range(len(scopes)):
        if (owner := keras2.layer_name("/".join(scopes[start:]))) in known and scopes[
            -1
        ] not in known:
            return (*scopes[:start], owner, kind)
    return (*(scopes or [""]), kind)


def _counted(labels: Iterable[Any]) -> Iterator[tuple[Any, int]]:
    seen = Counter[Any]()
    for label in labels:
        yield label, seen[label]
        seen[label] += 1


def _by_age(paths: Sequence[Path], is_kept: Callable[[str], bool]) -> list[Any]:
    """Automatic names start at any number, but count up in the order that things were made."""
    paths = [(*filter(is_kept, path[:-2]), *path[-2:]) for path in paths]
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
    kinds = [label[-1] for label in _by_age(paths, lambda _: False)]
    return [(places.get(path[-2], object()), kind) for path, kind in zip(paths, kinds, strict=True)]


def _is_two_runs(order: Sequence[Weight], weights: Sequence[Weight]) -> bool:
    """Whether freezing some of `weights` could give this order."""
    places = {weight: place for place, weight in enumerate(weights)}
    return sum(places[one] > places[other] for one, other in itertools.pairwise(order)) <= 1


def _by_kinds(
    layer: Any,
    weights: Sequence[Weight],
    as_now: list[Weight],
    paths: Sequence[Path],
    shapes: Sequence[Any],
) -> list[Weight] | None:
    """Where names tell nothing: frozen as now, or not at all, or wholly."""
    kinds = [stem(path[-1]) for path in paths]
    if sorted(kinds) != sorted(stem(weight.name) for weight in weights):
        return list(as_now)
    learned = {weight for each in layer._flatten_layers() for weight in each._learned}
    all_thawed = sorted(weights, key=lambda weight: weight not in learned)
    orders = [
        order
        for order in (as_now, all_thawed, weights)
        if [stem(weight.name) for weight in order] == kinds
    ]
    orders.sort(key=lambda order: [weight.shape for weight in order] != list(shapes))
    return list(orders[0]) if orders else None

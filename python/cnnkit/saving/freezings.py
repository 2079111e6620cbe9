"""The orders that weights can take when the trainable ones are listed first."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from cnnkit.layers.layer import Layer
from cnnkit.ops.weight import Weight
from cnnkit.saving.matching import stem

#: The names of the layers that a weight was made inside, and its own.
Path = tuple[str, ...]


def with_first(weights: Sequence[Weight], first: set[Weight]) -> list[Weight]:
    """The weights with some moved to the front."""
    return sorted(weights, key=lambda weight: weight not in first)


def is_two_runs(order: Sequence[Weight], weights: Sequence[Weight]) -> bool:
    """Whether freezing some of `weights` could give this order."""
    places = {weight: place for place, weight in enumerate(weights)}
    return sum(places[one] > places[other] for one, other in itertools.pairwise(order)) <= 1


def by_kinds(
    owners: Mapping[Weight, Layer],
    weights: Sequence[Weight],
    as_now: list[Weight],
    paths: Sequence[Path],
    shapes: Sequence[Any],
) -> list[Weight] | None:
    """For stored weights of other names: frozen as now, not at all or wholly, if that is sure."""
    learned = {weight for weight, owner in owners.items() if weight in owner._learned}
    stored = [(stem(path[-1]), shape) for path, shape in zip(paths, shapes, strict=True)]
    kinds = {weight: (stem(weight.name), weight.shape) for weight in weights}
    if sorted(stored) != sorted(kinds.values()):
        kinds = {weight: ("", weight.shape) for weight in weights}
        stored = [("", shape) for shape in shapes]
    # Freezing moves all that a layer learns as one block.
    groups = itertools.groupby(weights, lambda weight: (owners[weight], weight in learned))
    blocks = [list(block) for _, block in groups]
    for order in (as_now, with_first(weights, learned), list(weights)):
        if [kinds[weight] for weight in order] == stored:
            names = {weight: path[:-1] for weight, path in zip(order, paths, strict=True)}
            if _names_agree(blocks, kinds, names, owners) or _is_only_way(
                order, blocks, kinds, learned
            ):
                return order
    return None


def _names_agree(
    blocks: Sequence[Sequence[Weight]],
    kinds: Mapping[Weight, Any],
    names: Mapping[Weight, Path],
    owners: Mapping[Weight, Layer],
) -> bool:
    """Whether the blocks that could change places get their own names, or names that count up."""
    alike: defaultdict[Any, dict[Any, Path]] = defaultdict(dict)
    counts = Counter(owner.name for owner in set(owners.values()))
    for block in blocks:
        owner, path = owners[block[0]], names[block[0]]
        if path[-1] != owner.name or counts[owner.name] > 1:
            alike[tuple(kinds[weight] for weight in block)][owner] = path
    for group in (each.values() for each in alike.values()):
        words = {tuple(re.sub(r"_?\d+", "", name) for name in path) for path in group}
        numbers = [[[*map(int, re.findall(r"\d+", name))] for name in path] for path in group]
        if len(words) > 1 or any(one >= other for one, other in itertools.pairwise(numbers)):
            return False
    return True


def _is_only_way(
    order: Sequence[Weight],
    blocks: Sequence[Sequence[Weight]],
    kinds: Mapping[Weight, Any],
    learned: set[Weight],
) -> bool:
    """Whether no other choice of frozen layers gives a list that looks the same."""
    stored = [kinds[weight] for weight in order]
    for split in range(len(order)):
        # Where the trainable and the frozen run go on, and whether a block has moved so far.
        ways = {(0, split, False)}
        for block in blocks:
            wanted, size, ways_on = [kinds[weight] for weight in block], len(block), set()
            for first, second, moved in ways:
                may_train = block[0] in learned and first + size <= split
                if may_train and stored[first : first + size] == wanted:
                    ways_on.add((first + size, second, moved or order[first] is not block[0]))
                if stored[second : second + size] == wanted:
                    ways_on.add((first, second + size, moved or order[second] is not block[0]))
            if not (ways := ways_on):
                break
        if any(moved for _, _, moved in ways):
            return False
    return True

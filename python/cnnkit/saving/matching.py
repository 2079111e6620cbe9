"""Pairing a model's weights with a file's arrays, before any of them is changed."""

import re
from collections import Counter
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cnnkit._naming import snake_case
from cnnkit.layers.layer import Layer
from cnnkit.ops.weight import Weight

_MOST_LISTED = 8


@dataclass
class Match:
    """The outcome of comparing a model with a file."""

    #: The file's arrays, by path.
    arrays: MutableMapping[str, Any]
    #: The path of the array that each weight takes.
    paths: dict[Weight, str] = field(default_factory=dict)
    #: A sentence for each of the model's layers that the file does not fit.
    problems: list[str] = field(default_factory=list)
    #: The file's layers that have weights and no counterpart.
    surplus: list[str] = field(default_factory=list)
    #: The model's layers that a search by name did not find.
    unnamed: list[str] = field(default_factory=list)

    def pair(self, layer: Layer, weights: Sequence[Weight], paths: Sequence[str]) -> None:
        """Pairs all of a layer's weights, or none."""
        wanted = [weight.shape for weight in weights]
        found = [numbers(self.arrays, path).shape for path in paths]
        if wanted != found:
            self.problems.append(
                f"Layer {layer.name!r} has weights of shapes {wanted!s:.200}, but the file has "
                f"{found or 'none'!s:.200} for it."
            )
        elif torn := [*filter(None, map(self._if_torn, weights, paths))]:
            self.problems.append(
                f"The model shares {torn[0]!r} among its layers, but the file has different "
                "values for each."
            )
        else:
            self.paths.update(zip(weights, paths, strict=True))

    def _if_torn(self, weight: Weight, path: str) -> str | None:
        """The weight's own path, if it has taken other values already."""
        if weight not in self.paths:
            return None
        arrays = self.arrays[self.paths[weight]], self.arrays[path]
        return None if np.array_equal(*arrays, equal_nan=True) else weight.path

    @property
    def is_whole(self) -> bool:
        """Whether nothing is amiss on either side."""
        return not (self.problems or self.surplus)

    def report(self, most: int | None = _MOST_LISTED) -> str:
        """What is amiss, or the first few such things, as text."""
        lacking = [
            f"The file has weights for {each!r}, which the model lacks." for each in self.surplus
        ]
        sentences = self.problems + lacking
        more = len(sentences) - len(sentences[:most])
        return " ".join(sentences[:most]) + (f" And {more} more." if more else "")


def numbers(arrays: Mapping[str, Any], path: str) -> Any:
    """A stored array that can be a weight's value."""
    array = arrays[path]
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path!r} holds {array.dtype}, where real numbers were expected.")
    return array


def stem(name: str) -> str:
    """`dense_12` gives `dense`."""
    return re.sub(r"_\d+$", "", name)


def automatic_stems(layers: Sequence[Layer]) -> set[str]:
    """The stems of the names that these layers get when nobody names them."""
    return {snake_case(type(layer).__name__) for layer in layers} | {"model", "input"}


def places(layers: Sequence[Layer], stored: Sequence[str | None]) -> list[int]:
    """Where each layer is among the file's, whose names are `stored`. It may be past their end.

    Layers go in order, but follow the names that a user gave them if those were plainly only
    moved, added or removed. Automatic names tell nothing, since they change from run to run.
    """
    names, automatic = [layer.name for layer in layers], automatic_stems(layers)
    ours, theirs = (
        {
            name
            for name, count in Counter(each).items()
            if name and count == 1 and stem(name) not in automatic
        }
        for each in (names, stored)
    )
    is_plain = ours <= theirs or theirs <= ours or len(names) != len(stored)
    named = {
        name: place
        for place, name in enumerate(stored)
        if name in ours and name in theirs and is_plain
    }
    taken = set(named.values())
    free = (place for place in range(len(stored) + len(names)) if place not in taken)
    return [named[name] if name in named else next(free) for name in names]

"""Pairing a model's weights with a file's arrays, before any of them is changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cnnkit.ops.weight import Weight

_MOST_LISTED = 8


@dataclass
class Match:
    """The outcome of comparing a model with a file."""

    #: The file's arrays, by path.
    arrays: dict[str, Any]
    #: The path of the array that each weight takes.
    paths: dict[Weight, str] = field(default_factory=dict)
    #: A sentence for each layer, in the model or the file, that has no counterpart.
    problems: list[str] = field(default_factory=list)

    def pair(self, layer: Any, weights: Sequence[Weight], paths: Sequence[str]) -> None:
        """Pairs all of a layer's weights, or none."""
        wanted = [weight.shape for weight in weights]
        found = [self.arrays[path].shape for path in paths]
        if wanted == found:
            self.paths.update(zip(weights, paths, strict=True))
        else:
            self.problems.append(
                f"Layer {layer.name!r} has weights of shapes {wanted!s:.200}, but the file has "
                f"{found or 'none'!s:.200} for it."
            )

    def report(self) -> str:
        """The first few problems, as text."""
        more = len(self.problems) - _MOST_LISTED
        return " ".join(self.problems[:_MOST_LISTED]) + (f" And {more} more." if more > 0 else "")

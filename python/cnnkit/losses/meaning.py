"""What a loss declares about the predictions and targets that it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Meaning:
    """The default declares nothing.

    Attributes:
        exclusive: The units are classes, of which a sample has one.
        independent: Each unit answers its own yes-or-no question.
        probabilities: The loss takes the logarithms of the values, unless they are `logits`.
        logits: The values are scores around 0 rather than probabilities.
        sparse: The loss takes class numbers.
        ignored: The class number that the loss leaves out.
        signed: Targets may be -1 for no.
        bounded: The loss has a minimum only for targets from 0 to 1.
        axis: Where the classes lie.
    """

    exclusive: bool = False
    independent: bool = False
    probabilities: bool = False
    logits: bool = False
    sparse: bool = False
    ignored: int | None = None
    signed: bool = False
    bounded: bool = False
    axis: int = -1


def declares(**fields: Any) -> Callable[[Any], Any]:
    """A decorator that gives a loss function its `Meaning`."""

    def decorate(function: Any) -> Any:
        function._declared = Meaning(**fields)
        return function

    return decorate


def meaning_of(function: Any, options: Mapping[str, Any]) -> Meaning:
    """What a loss function, or a `partial` of one, declares when it is given `options`."""
    meaning = getattr(getattr(function, "func", function), "_declared", Meaning())
    if not meaning.probabilities:
        return meaning
    options = {**getattr(function, "keywords", {}), **options}
    return replace(
        meaning,
        logits=bool(options.get("from_logits")),
        ignored=options.get("ignore_class"),
        axis=options.get("axis", -1) if meaning.exclusive else -1,
    )

"""Which weights a model's own steps train, once it is frozen for the sake of another model."""

import contextlib
import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from cnnkit._context import setting
from cnnkit.layers.container import (
    Container,
    all_layers,
    direct_weights,
    still_frozen,
)
from cnnkit.ops.dependencies import freezing_changed


class Freezing:
    """Lets a GAN's critic learn, which is compiled, then frozen whole and put behind the generator.

    Its own steps train what was trainable before. All other steps go by the `trainable` flags.
    """

    def __init__(self, model: Container) -> None:
        self._model = model
        #: The layers and weights that were frozen at `compile`, or when last any weight was not.
        self._frozen: frozenset[Any] | None = None
        #: Another model that holds this one has been compiled.
        self.is_placed = False
        #: A model around this one that was last frozen whole, so not for a GAN's sake.
        self._frozen_with: Container | None = None

    def note_compile(self, inside: Iterable["Freezing"]) -> None:
        """Starts anew from the flags as they are, and tells the models inside."""
        self._frozen, self._frozen_with = self._frozen_now(), None
        for inner in inside:
            if not inner.is_placed:
                inner.is_placed = True
                freezing_changed(inner._model)

    def note_freezing(self, whole: Container) -> None:
        """Is told that `whole`, which is this model or holds it, is about to be frozen."""
        self.state()
        self._frozen_with = None if whole is self._model else whole

    def state(self) -> Hashable:
        """Takes note of what is frozen, and returns all that a program depends on."""
        frozen = self._frozen_now()
        if self._frozen is not None and self._has_thawed_weights():
            self._frozen = frozen
        return frozen, self._frozen if self.is_overruled() else None

    def is_overruled(self) -> bool:
        """Whether the model is frozen only for the sake of another."""
        is_alone = self._frozen_with is None or self._frozen_with._trainable
        is_critic = self.is_placed and is_alone and self._frozen is not None
        return is_critic and not self._has_thawed_weights()

    def own_step(self) -> contextlib.AbstractContextManager[Any]:
        """Inside, the model's layers answer as in its own steps whether they are trainable."""
        return setting(still_frozen, self._frozen if self.is_overruled() else None)

    def _has_thawed_weights(self) -> bool:
        return any(weight.trainable for weight in self._model.weights)

    def _frozen_now(self) -> frozenset[Any]:
        layers = all_layers(self._model)
        weights = [weight for layer in layers for weight in direct_weights(layer)]
        return frozenset(each for each in (*layers, *weights) if not each._trainable)

    def parts(self) -> list[Any]:
        """The layers and weights that can be frozen."""
        return [*all_layers(self._model), *self._model.weights]

    def get_notes(self) -> dict[str, Any]:
        """What a file must keep for the model's own steps to go on as they were."""
        if self._frozen is None or not self.is_overruled():
            return {}
        return {"frozen_in_own_steps": [each in self._frozen for each in self.parts()]}

    def set_notes(self, notes: Mapping[str, Any]) -> None:
        """Takes on the result of `get_notes`."""
        flags, parts = notes.get("frozen_in_own_steps"), self.parts()
        if flags and len(flags) == len(parts):
            self._frozen = frozenset(itertools.compress(parts, flags))
            self.is_placed = True

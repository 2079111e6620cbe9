"""The habits in which the writers of files differ."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from cnnkit.layers.layer import Layer
from cnnkit.ops.weight import Weight
from cnnkit.saving.entries import Entry
from cnnkit.saving.keyed_layout import WALKS, Keys, Stored, Walk

Version = tuple[int, ...]
#: Gives the keys of the first of these walks that fits the file, if any does.
Fitting = Callable[[Sequence[Walk]], Keys | None]


@dataclass
class Dialect:
    """Those of Keras 3 and cnnkit. A reader of older files overrides what differs there."""

    #: Empty if the file does not say.
    version: Version
    #: Whether the file has the layout of `.h5` files.
    is_listed: bool = False

    def check_whole_model(self) -> None:
        """Raises if no model can be made from such a file."""

    def upgraded(self, model: Entry) -> Entry | None:
        """A model's config in Keras 3's form, or None if it has that form."""
        return None

    def upgrade_compile_config(self, config: Entry) -> None:
        """Gives the arguments of `compile` Keras 3's form."""

    def key(self, path: str) -> str:
        """A path in a `.keras` file as today's Keras has it. Windows gave backslashes."""
        return path.replace("\\", "/")

    def layer_name(self, name: str) -> str:
        """The name that a stored layer has in cnnkit."""
        return name

    @property
    def walks(self) -> Sequence[Walk]:
        """The ways in which the writer may have gone through a model, the likeliest first."""
        return WALKS

    def reconsidered(self, keys: Keys, stored: Stored, fitting: Fitting) -> Keys:
        """The keys that `walks` led to, unless the file shows that they are others."""
        return keys

    def lists_own_weights_last(self, layer: Layer) -> bool:
        """Whether they come after those of the layers inside."""
        return False

    def mend_kernels(
        self,
        model: Layer,
        arrays: MutableMapping[str, Any],
        paths: Mapping[Weight, str],
        stored_paths: Sequence[str],
        backend: str | None,
    ) -> None:
        """Gives the kernels of an `.h5` file today's orientation, or raises."""

    def pairs_slots(self, config: Mapping[str, Any] | None) -> bool:
        """Whether a weight's first two slots lie together, or else each kind of slot does."""
        return True

    def slot_owners(self, weights: list[Weight], paths: Mapping[Weight, str]) -> list[Weight]:
        """The trainable weights in the optimizer's order."""
        return weights

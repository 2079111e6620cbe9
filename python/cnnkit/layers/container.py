"""The part of a layer that holds weights and other layers."""

from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cnnkit import constraints, regularizers
from cnnkit._dtypes import is_float, numpy_dtype, standardize_dtype
from cnnkit.ops.dependencies import freezing_changed
from cnnkit.ops.weight import Weight

Kind = TypeVar("Kind")

#: While a frozen model's own step is traced: the layers and weights that stay frozen even there.
still_frozen: ContextVar[frozenset[Any] | None] = ContextVar("still_frozen", default=None)


class Container:
    """Owns the weights that it adds, and whatever weights and layers its attributes hold."""

    #: Attributes that may mention layers or weights without owning them.
    _untracked = frozenset({"_caller", "_constructor_call", "_own_weights", "_learned"})

    def __init__(self, name: str, trainable: bool) -> None:
        self._own_weights: list[Weight] = []
        #: Those of its own weights that were made trainable, which `trainable` freezes and thaws.
        self._learned: set[Weight] = set()
        self._caller: Container | None = None
        self._trainable = bool(trainable)
        self.name = name

    def _sublayers(self) -> list[Any]:
        return held(self, Container)

    def _hidden_weights(self) -> list[Weight]:
        return []

    def _adopt(self, weight: Weight) -> None:
        self._own_weights.append(weight)
        weight.path = f"{self.path}/{weight.name}"
        if weight.trainable:
            self._learned.add(weight)
            weight.trainable = self._trainable

    def _set_caller(self, caller: "Container") -> None:
        ancestor: Container | None = caller
        while ancestor is not None and ancestor is not self:
            ancestor = ancestor._caller
        if ancestor is None and not self._own_weights:
            self._caller = caller

    @property
    def path(self) -> str:
        """The name, after those of the layers inside which this one was built."""
        return f"{self._caller.path}/{self.name}" if self._caller else self.name

    def add_weight(
        self,
        shape: Sequence[int] | None = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        regularizer: Any = None,
        constraint: Any = None,
        name: str | None = None,
        *,
        autocast: bool = True,
        aggregation: str | None = None,
    ) -> Weight:
        """Makes a weight of this layer. Call it in `build` or `__init__`.

        Args:
            shape: A scalar by default.
            initializer: By default "glorot_uniform", or "zeros" for whole numbers and booleans.
            dtype: float32 by default. Only floats can be trained.
            regularizer: Its penalty joins the loss while the weight is trainable.
            constraint: Applied after each update.
            autocast, aggregation: Hints for other engines.
        """
        dtype = standardize_dtype(dtype)
        if isinstance(shape, str):
            raise ValueError(f"`add_weight` takes the shape first. Pass name={shape!r} by keyword.")
        self._check_can_add_weight()
        if initializer is None:
            initializer = "glorot_uniform" if is_float(dtype) else "zeros"
        weight = Weight(
            initializer,
            () if shape is None else shape,
            "float32" if is_float(dtype) else dtype,
            trainable=trainable,
            name=name,
        )
        weight.regularizer = regularizers.get(regularizer)
        weight.constraint = constraints.get(constraint)
        self._adopt(weight)
        return weight

    def _check_can_add_weight(self) -> None:
        """Raises if it is too late for new weights."""

    @property
    def trainable(self) -> bool:
        """Whether `fit` changes this layer. Setting it sets the layers inside too.

        A change holds from the next step, with no need to compile again.
        """
        frozen = still_frozen.get()
        return self._trainable if frozen is None else self not in frozen

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        layers = all_layers(self)
        if not trainable:
            for layer in layers:
                layer._before_freezing(self)
        for layer in layers:
            direct_weights(layer)
            if layer._trainable != bool(trainable):
                layer._trainable = bool(trainable)
                freezing_changed(layer)
            for weight in layer._learned:
                weight.trainable = layer._trainable

    def _before_freezing(self, whole: "Container") -> None:
        """Is called before `whole`, which is this layer or holds it, is frozen."""

    @property
    def weights(self) -> list[Weight]:
        """Every weight of this layer and of those inside it, in Keras's order."""
        found = (weight for layer in all_layers(self) for weight in direct_weights(layer))
        return list(dict.fromkeys(found))

    @property
    def trainable_weights(self) -> list[Weight]:
        """The weights that `fit` changes by their gradients."""
        weights, frozen = self.weights, still_frozen.get()
        if frozen is None:
            return [weight for weight in weights if weight.trainable and self._trainable]
        thawed = (layer for layer in all_layers(self) if layer not in frozen)
        learned = {weight for layer in thawed for weight in layer._learned} - frozen
        return [weight for weight in weights if weight in learned and self not in frozen]

    @property
    def non_trainable_weights(self) -> list[Weight]:
        """The frozen weights and the statistics."""
        trained = set(self.trainable_weights)
        return [weight for weight in self.weights if weight not in trained]

    variables = weights
    trainable_variables = trainable_weights
    non_trainable_variables = non_trainable_weights

    def get_weights(self) -> list[NDArray[Any]]:
        """A copy of each weight, as an array."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Assigns arrays like those of `get_weights`. If any does not fit, nothing changes."""
        targets, given = self.weights, list(weights)
        if len(given) != len(targets):
            hint = "" if targets else " Build it first, by calling it or giving it an Input."
            raise ValueError(
                f"{self.name!r} has {len(targets)} weights, but got {len(given)} arrays.{hint}"
            )
        arrays = [
            np.asarray(each, numpy_dtype(target.dtype))
            for target, each in zip(targets, given, strict=True)
        ]
        for target, array in zip(targets, arrays, strict=True):
            if target.shape != array.shape:
                raise ValueError(
                    f"Weight {target.path!r} has shape {target.shape}, but got {array.shape}."
                )
        for target, array in zip(targets, arrays, strict=True):
            target.assign(array)


def held(layer: Container, kind: type[Kind]) -> list[Kind]:
    """The objects of one kind in a layer's attributes, or in lists and dicts there."""

    def search(items: Iterable[Any]) -> Iterator[Kind]:
        for item in items:
            if isinstance(item, kind):
                yield item
            elif isinstance(item, list | tuple | dict):
                yield from search(item.values() if isinstance(item, dict) else item)

    attributes = [value for name, value in vars(layer).items() if name not in layer._untracked]
    return [each for each in dict.fromkeys(search(attributes)) if each is not layer]


def all_layers(outermost: Container) -> list[Any]:
    """A layer and all those inside it, each once, parents first."""
    found: dict[Container, None] = {}
    waiting = [outermost]
    while waiting:
        layer = waiting.pop()
        if layer not in found:
            found[layer] = None
            waiting.extend(reversed(layer._sublayers()))
    return list(found)


def direct_weights(layer: Container) -> list[Weight]:
    """A layer's own weights in Keras's order: those made trainable come first."""
    known = set(layer._own_weights)
    for weight in held(layer, Weight):
        # A weight that was made as `Variable(...)` belongs to the first layer that holds it.
        if weight not in known and weight.path == weight.name:
            layer._adopt(weight)
        elif weight not in known:
            layer._own_weights.append(weight)
    return sorted(layer._own_weights, key=lambda weight: weight not in layer._learned)


def hidden_weights(layer: Container) -> list[Weight]:
    """State that Keras has no weight for, but that copies and cnnkit's files must keep."""
    return layer._hidden_weights()

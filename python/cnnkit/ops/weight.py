"""Weights: tensors whose numbers are stored."""

import contextlib
import gc
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from cnnkit import _core, ops
from cnnkit._arguments import check_float32, check_integer
from cnnkit._context import setting
from cnnkit._naming import unique_name
from cnnkit.ops.scope import current_scope, freezing_changed, not_tracing, structure_changed
from cnnkit.ops.tensor import Array, Tensor, to_tensor
from cnnkit.serialization import resolve

_elements_left: ContextVar[float] = ContextVar("elements_left", default=math.inf)
_ELEMENTS_BETWEEN_COLLECTIONS = 2**23
_elements_since_collection = 0


def element_budget(count: int) -> contextlib.AbstractContextManager[int]:
    """Bounds the new weights inside, so that a small file cannot ask for all the memory."""
    return setting(_elements_left, count)


def _make_room(elements: int) -> None:
    """Frees dropped models. They are cycles, and Python's collector counts objects, not bytes."""
    global _elements_since_collection
    _elements_since_collection += elements
    if _elements_since_collection > _ELEMENTS_BETWEEN_COLLECTIONS and gc.isenabled():
        _elements_since_collection = 0
        gc.collect()


class Weight(Tensor):
    """A layer's stored tensor, which Keras calls `Variable`.

    Inside a layer's `call` it is symbolic. Elsewhere it acts as the array that it holds.

    Args:
        initializer: The first values, or an initializer (or its name) together with `shape`.
        trainable: Whether `fit` changes it.
    """

    def __init__(
        self,
        initializer: Any,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        check_float32(dtype)
        self._name = name or unique_name("Variable")
        #: The name, after those of the layers that hold this weight.
        self.path = self._name
        self.variable = _core.Variable(self._first_values(initializer, shape), self._name)
        super().__init__(_core.read(self.variable))
        self._trainable = bool(trainable)
        self.regularizer: Callable[[Any], Any] | None = None
        self.constraint: Callable[[Any], Any] | None = None

    def _first_values(self, initializer: Any, shape: Sequence[int] | None) -> Any:
        extents = None
        if shape is not None:
            extents = tuple(check_integer(each, f"shape of {self._name}") for each in shape)
            if math.prod(extents) > _elements_left.get():
                raise ValueError(
                    f"Weight {self._name!r} has shape {extents}, which is more than the file holds."
                )
            _elements_left.set(_elements_left.get() - math.prod(extents))
            _make_room(math.prod(extents))
        if callable(initializer) or isinstance(initializer, str | dict):
            if extents is None:
                raise ValueError(f"Weight {self._name!r} needs a `shape` for its initializer.")
            with not_tracing():
                initializer = resolve(initializer, "initializers")(extents, dtype="float32")
        values = np.asarray(initializer, dtype=np.float32)
        if extents is not None and values.shape != extents:
            raise ValueError(
                f"Weight {self._name!r} has shape {extents}, but its initializer gave "
                f"{values.shape}."
            )
        return values

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("regularizer", "constraint") and vars(self).get(name, value) is not value:
            structure_changed()
        super().__setattr__(name, value)

    @property
    def name(self) -> str:
        """The name within its layer, such as "kernel"."""
        return self._name

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents."""
        return self.variable.shape

    @property
    def value(self) -> Any:
        """As in Keras, what the weight holds: a tensor in a trace, and elsewhere an array."""
        return self._read() if current_scope() else self.numpy().view(Array)

    def _read(self) -> Tensor:
        scope = current_scope()
        if not scope:
            return Tensor(self._value, self.dtype)
        scope.weights[self.variable.id] = self
        return Tensor(scope.assigned.get(id(self), self._value), self.dtype)

    @property
    def trainable(self) -> bool:
        """Whether `fit` changes this weight. A change holds from the next step."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if bool(trainable) != self._trainable:
            self._trainable = bool(trainable)
            freezing_changed()

    def numpy(self) -> Any:
        """A copy of the numbers."""
        return self.variable.numpy().astype(self.dtype, copy=False)

    def _known_values(self) -> Any:
        return super()._known_values() if current_scope() else self.numpy()

    def assign(self, values: Any) -> None:
        """Replaces the numbers: at once or, inside a layer's `call`, at the end of each step."""
        scope = current_scope()
        if scope and not scope.layers and not scope.rehearsal:
            raise ValueError(f"Weight {self.path!r} can be assigned in a layer, but not in a loss.")
        new = to_tensor(values) if scope else np.asarray(values, dtype=np.float32)
        if new.shape != self.shape:
            raise ValueError(f"Weight {self.path!r} has shape {self.shape}, but got {new.shape}.")
        if isinstance(new, np.ndarray):
            self.variable.assign(new)
        elif scope:
            scope.assigned[id(self)] = new.value
            scope.pending[id(self)] = self

    def assign_add(self, values: Any) -> None:
        """Adds `values` to the numbers."""
        self.assign(ops.add(self, values))

    def assign_sub(self, values: Any) -> None:
        """Takes `values` from the numbers."""
        self.assign(ops.subtract(self, values))

    def __repr__(self) -> str:
        return f"<Weight path={self.path}, shape={self.shape}, trainable={self.trainable}>"

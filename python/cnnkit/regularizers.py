"""Penalties on weights or activations, which are added to the loss."""

import functools
from typing import Any

from cnnkit import ops
from cnnkit._arguments import check_number
from cnnkit._configurable import Configurable
from cnnkit.ops.tensor import Tensor
from cnnkit.serialization import CustomObjects, resolve, serialize_keras_object


class Regularizer(Configurable):
    """The base of regularizers. A subclass defines `__call__` in `ops`."""

    def __call__(self, x: Tensor) -> Tensor:
        """The scalar penalty for x."""
        raise NotImplementedError(f"{type(self).__name__} must define `__call__(x)`.")


class L1L2(Regularizer):
    """l1 * sum(|x|) + l2 * sum(x * x)."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1 = check_number(l1, "l1", low=0)
        self.l2 = check_number(l2, "l2", low=0)

    def __call__(self, x: Tensor) -> Tensor:
        """The scalar penalty for x."""
        pairs = ((self.l1, ops.absolute), (self.l2, ops.square))
        terms = [
            ops.multiply(ops.sum(size(ops.cast(x, "float32"))), factor)
            for factor, size in pairs
            if factor
        ]
        return functools.reduce(ops.add, terms) if terms else ops.zeros(())


class L1(L1L2):
    """l1 * sum(|x|)."""

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """l2 * sum(x * x)."""

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


l1 = L1
l2 = L2
l1_l2 = L1L2


def get(identifier: Any, custom_objects: CustomObjects = None) -> Any:
    """The regularizer that a name, config or callable stands for."""
    return resolve(identifier, "regularizers", custom_objects)


serialize = serialize_keras_object
deserialize = get

__all__ = [
    "L1",
    "L1L2",
    "L2",
    "Regularizer",
    "deserialize",
    "get",
    "l1",
    "l1_l2",
    "l2",
    "serialize",
]

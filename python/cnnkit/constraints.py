"""Projections that are applied to a weight after each update."""

from typing import Any

from cnnkit import config, ops
from cnnkit._arguments import check_number
from cnnkit._configurable import Configurable
from cnnkit.ops.tensor import Tensor
from cnnkit.serialization import CustomObjects, resolve, serialize_keras_object


class Constraint(Configurable):
    """The base of constraints. A subclass defines `__call__` in `ops`."""

    def __call__(self, w: Tensor) -> Tensor:
        """The allowed values that take the place of w."""
        raise NotImplementedError(f"{type(self).__name__} must define `__call__(w)`.")


class NonNeg(Constraint):
    """Sets negative elements to 0."""

    def __call__(self, w: Tensor) -> Tensor:
        return ops.relu(w)


class MinMaxNorm(Constraint):
    """Moves the norms over `axis` a share `rate` of the way into [min_value, max_value]."""

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Any = 0
    ) -> None:
        self.min_value = check_number(min_value, "min_value", low=0)
        self.max_value = check_number(max_value, "max_value", low=min_value)
        self.rate = check_number(rate, "rate", 0, 1)
        self.axis = axis

    def __call__(self, w: Tensor) -> Tensor:
        norms = ops.norm(w, axis=self.axis, keepdims=True)
        allowed = ops.clip(norms, self.min_value, self.max_value)
        if self.rate < 1:
            allowed = self.rate * allowed + (1 - self.rate) * norms
        return ops.multiply(w, allowed / (config.epsilon() + norms))


class MaxNorm(MinMaxNorm):
    """Scales down the norms over `axis` that exceed `max_value`."""

    def __init__(self, max_value: float = 2, axis: Any = 0) -> None:
        super().__init__(max_value=max_value, axis=axis)


class UnitNorm(MinMaxNorm):
    """Scales the norms over `axis` to 1."""

    def __init__(self, axis: Any = 0) -> None:
        super().__init__(min_value=1, max_value=1, axis=axis)


max_norm = MaxNorm
min_max_norm = MinMaxNorm
non_neg = NonNeg
unit_norm = UnitNorm


def get(identifier: Any, custom_objects: CustomObjects = None) -> Any:
    """The constraint that a name, config or callable stands for."""
    return resolve(identifier, "constraints", custom_objects)


serialize = serialize_keras_object
deserialize = get

__all__ = [
    "Constraint",
    "MaxNorm",
    "MinMaxNorm",
    "NonNeg",
    "UnitNorm",
    "deserialize",
    "get",
    "max_norm",
    "min_max_norm",
    "non_neg",
    "serialize",
    "unit_norm",
]

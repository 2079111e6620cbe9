"""Learning rates that change with the optimizer's step count."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnkit._arguments import check_number
from cnnkit._configurable import Configurable
from cnnkit._warnings import warn
from cnnkit.ops.tensor import Array
from cnnkit.serialization import CustomObjects, resolve, serialize_keras_object


class LearningRateSchedule(Configurable):
    """The base of schedules. A subclass defines `__call__(step)`, in `ops` or plain Python."""

    def __call__(self, step: Any) -> Any:
        """The rate after `step` updates."""
        raise NotImplementedError(f"{type(self).__name__} must define `__call__(step)`.")


class _Formula(LearningRateSchedule):
    """A schedule that takes an array of steps as readily as one."""

    def __call__(self, step: Any) -> Any:
        return np.asarray(self._rates(np.asarray(step, np.float64))).view(Array)

    def _rates(self, steps: Any) -> Any:
        raise NotImplementedError


def _positive(value: Any, name: str) -> Any:
    if check_number(value, name) <= 0:
        raise ValueError(f"`{name}` must be above 0, but got {value!r}.")
    return value


class _Periodic(_Formula):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        name: str | None = None,
    ) -> None:
        self.initial_learning_rate = check_number(initial_learning_rate, "initial_learning_rate", 0)
        self.decay_steps = _positive(decay_steps, "decay_steps")
        self.decay_rate = check_number(decay_rate, "decay_rate", 0)
        self.staircase = staircase
        self.name = name or type(self).__name__

    def _periods(self, steps: Any) -> Any:
        return steps // self.decay_steps if self.staircase else steps / self.decay_steps


class ExponentialDecay(_Periodic):
    """Multiplies the rate by `decay_rate` every `decay_steps`: smoothly, or as a `staircase`."""

    def _rates(self, steps: Any) -> Any:
        return self.initial_learning_rate * self.decay_rate ** self._periods(steps)


class InverseTimeDecay(_Periodic):
    """Divides the rate by 1 + `decay_rate` x step / `decay_steps`."""

    def _rates(self, steps: Any) -> Any:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(steps))


class PiecewiseConstantDecay(_Formula):
    """`values[i]` up to and including step `boundaries[i]`, and the last value after them all."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], name: str = "PiecewiseConstant"
    ) -> None:
        if len(values) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
            raise ValueError(
                "`boundaries` must rise, and be one shorter than `values`, but got "
                f"{boundaries} and {values}."
            )
        self.boundaries = list(boundaries)
        self.values = [check_number(value, "values", 0) for value in values]
        self.name = name

    def _rates(self, steps: Any) -> Any:
        return np.array(self.values)[np.searchsorted(self.boundaries, steps)]


class PolynomialDecay(_Formula):
    """Falls to `end_learning_rate` over `decay_steps`; with `cycle`, over its next multiple."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str = "PolynomialDecay",
    ) -> None:
        self.initial_learning_rate = check_number(initial_learning_rate, "initial_learning_rate", 0)
        self.decay_steps = _positive(decay_steps, "decay_steps")
        self.end_learning_rate = check_number(end_learning_rate, "end_learning_rate", 0)
        self.power = check_number(power, "power")
        self.cycle = cycle
        self.name = name

    def _rates(self, steps: Any) -> Any:
        done = steps / self.decay_steps
        done = done / np.maximum(np.ceil(done), 1) if self.cycle else np.minimum(done, 1)
        span = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + span * (1 - done) ** self.power


def _cosine(done: Any, floor: float, height: Any = 1.0) -> Any:
    return floor + (1 - floor) * height * (1 + np.cos(np.pi * done)) / 2


class CosineDecay(_Formula):
    """Falls along half a cosine, over `decay_steps`, to a share `alpha` of its peak.

    Given `warmup_target`, it first climbs to that rate in a straight line over `warmup_steps`.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        alpha: float = 0.0,
        name: str = "CosineDecay",
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        self.initial_learning_rate = check_number(initial_learning_rate, "initial_learning_rate", 0)
        self.decay_steps = _positive(decay_steps, "decay_steps")
        self.alpha = check_number(alpha, "alpha", 0)
        self.name = name
        if warmup_steps and warmup_target is None:
            warn("CosineDecay: `warmup_steps` has no effect without a `warmup_target`.")
        self.warmup_target = warmup_target
        self.warmup_steps = warmup_steps

    def _rates(self, steps: Any) -> Any:
        start = self.initial_learning_rate
        peak, warmup = self.warmup_target, self.warmup_steps
        if peak is None:
            peak, warmup = start, 0
        done = np.minimum((steps - warmup) / self.decay_steps, 1)
        climbing = start + (peak - start) * steps / (warmup or 1)
        return np.where(steps < warmup, climbing, peak * _cosine(done, self.alpha))


class CosineDecayRestarts(_Formula):
    """Cosine decays in a row, each `t_mul` times as long and `m_mul` times as high as the last."""

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: int,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str = "SGDRDecay",
    ) -> None:
        self.initial_learning_rate = check_number(initial_learning_rate, "initial_learning_rate", 0)
        self.first_decay_steps = _positive(first_decay_steps, "first_decay_steps")
        self.t_mul = _positive(t_mul, "t_mul")
        self.m_mul = check_number(m_mul, "m_mul", 0)
        self.alpha = check_number(alpha, "alpha", 0)
        self.name = name

    def _rates(self, steps: Any) -> Any:
        periods, growth = steps / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts, done = np.divmod(periods, 1)
        else:
            restarts = np.floor(np.log1p(periods * (growth - 1)) / np.log(growth) + 1e-12)
            done = (periods - (growth**restarts - 1) / (growth - 1)) / growth**restarts
        return self.initial_learning_rate * _cosine(done, self.alpha, self.m_mul**restarts)


def deserialize(config: Any, custom_objects: CustomObjects = None) -> Any:
    """The schedule that a config stands for."""
    return resolve(config, "optimizers.schedules", custom_objects)


serialize = serialize_keras_object

__all__ = [
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
    "deserialize",
    "serialize",
]

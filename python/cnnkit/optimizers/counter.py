"""An optimizer's count and rate as tensors, which move on from batch to batch inside a run."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cnnkit import _core
from cnnkit.ops.scope import not_tracing
from cnnkit.ops.step import RATES_IN_A_RUN, Step
from cnnkit.ops.tensor import Tensor, apply
from cnnkit.ops.weight import Weight


class Counted(Protocol):
    """What a counter needs of its optimizer."""

    engine: _core.Optimizer
    _schedule: Any

    def _scheduled(self, count: int) -> NDArray[Any]: ...


class StepCounter:
    """Variables that are loaded from an optimizer before each run of one step."""

    def __init__(self, optimizer: Counted, step: Step) -> None:
        self._optimizer, self._step = optimizer, step
        self._is_scheduled = optimizer._schedule is not None
        with not_tracing():
            self._first = Weight(0, dtype="int64", trainable=False, name="iterations")
            self._made = Weight(0, trainable=False, name="updates_in_run")
            rates = np.zeros(RATES_IN_A_RUN if self._is_scheduled else ())
            self._rates = Weight(rates, trainable=False, name="learning_rate")
        self._reads_rate = False
        step.parts[id(optimizer)] = optimizer
        step.before_run.append(self._load)
        for _ in range(step.applications[optimizer]):
            self.advance()

    def advance(self) -> None:
        """Counts one update."""
        self._made.assign_add(1)

    def iterations(self) -> Tensor:
        """The number of updates up to this point of the step."""
        return self._first + self._made

    def rate(self) -> Tensor:
        """The rate of the next update."""
        self._reads_rate = True
        if not self._is_scheduled:
            return self._rates._read()
        self._step.reads_schedule = True
        return apply("gather", self._rates, self._made, axis=0)

    def _load(self, steps: int) -> None:
        optimizer = self._optimizer
        self._first.variable.assign(np.array(optimizer.engine.iterations))
        self._made.variable.assign(np.array(0))
        if not self._is_scheduled:
            self._rates.variable.assign(np.array(optimizer.engine.learning_rate))
        elif self._reads_rate:
            rates = optimizer._scheduled(steps * self._step.applications[optimizer] + 1)
            self._rates.variable.assign(np.pad(rates, (0, RATES_IN_A_RUN - len(rates))))

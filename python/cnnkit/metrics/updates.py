"""How a traced step updates and reads a metric whose state Python keeps.

The engine sums a metric's totals over a whole run in float64, and Python adds them up afterwards.
That costs a step nothing, and loses no digits in a long epoch. Only a step that computes with a
metric's result carries the sums in variables too.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cnnkit import _core, ops
from cnnkit.ops.scope import current_scope, not_tracing
from cnnkit.ops.step import Step
from cnnkit.ops.tensor import NeedsNumbersError, Tensor, to_tensor
from cnnkit.ops.weight import Weight


class Stateful(Protocol):
    """What this module needs of a metric."""

    name: str

    def result(self) -> Any:
        """The value over all batches since the last reset."""


def current_step() -> Step | None:
    """The step that is being traced. A trace that only finds shapes has none."""
    scope = current_scope()
    return scope.step if scope else None


@dataclass(eq=False)
class Update:
    """What a step computes for a metric, and where that goes after a run.

    Attributes:
        totals: Summed over the batches.
        samples: Joined over the batches.
        each_batch: A run may have only one batch.
        resets: It stands for `reset_state`.
    """

    metric: Stateful
    totals: Sequence[Tensor]
    samples: Sequence[Tensor]
    receive: Callable[[list[Any], list[Any]], None]
    each_batch: bool = False
    resets: bool = False


def updates_of(step: Step, metric: Stateful) -> list[Update]:
    """Those that the step has made so far."""
    return [each for each in step.reports if isinstance(each, Update) and each.metric is metric]


class Result(Tensor):
    """A metric's result in a step. One that is only returned is worked out after the run.

    Args:
        sums: Gives the metric's totals so far, or None if it has none yet.
        formula: Gives the result from those, if it can do so in `ops`.
    """

    totals = samples = ()

    def __init__(
        self,
        metric: Stateful,
        step: Step,
        sums: Callable[[], Any] = lambda: None,
        formula: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        self.metric, self._step, self._sums, self._formula = metric, step, sums, formula
        self._earlier = updates_of(step, metric)
        self._variables: list[Weight] = []
        self._latest: Any = None
        step.reports.append(self)

    def receive(self, totals: list[Any], samples: list[Any]) -> None:
        """Notes the result, between the updates that come before it and after."""
        self._latest = self.metric.result()

    def resolve(self) -> Any:
        """The result in the latest run."""
        return self._latest

    @functools.cached_property
    def _value(self) -> _core.Value:  # type: ignore[override]
        if not self._earlier:
            self._load([np.shape(self._result_now())], lambda: [self._result_now()])
            return self._variables[0]._read().value
        if self._formula is None or any(each.samples for each in self._earlier):
            raise NeedsNumbersError(
                f"The result of {self.metric.name!r} is worked out in Python after the step, so "
                "a trace cannot compute with it. Return it as it is, or use it in a callback."
            )
        counted = self._earlier
        while any(each.resets for each in counted):
            counted = counted[1:]
        terms = [[*map(_flat, each.totals)] for each in counted if each.totals]
        if not terms:
            return to_tensor(0.0).value
        if counted is self._earlier:
            self._load([each.shape for each in terms[0]], self._sums)
            terms.append([each._read() for each in self._variables])
        sums = [functools.reduce(ops.add, column) for column in zip(*terms, strict=True)]
        return to_tensor(self._formula(sums)).value

    def _result_now(self) -> Any:
        with not_tracing():
            return self.metric.result()

    def _load(self, shapes: Sequence[Any], values: Callable[[], Any]) -> None:
        """Makes variables that hold `values()` as each run starts."""
        with not_tracing():
            self._variables = [
                Weight("zeros", each, trainable=False, name="sum") for each in shapes
            ]

        def load(steps: int) -> None:
            for variable, value in zip(self._variables, values() or [0] * len(shapes), strict=True):
                variable.variable.assign(np.broadcast_to(np.float32(value), variable.shape))

        self._step.before_run.append(load)

    def carry_on(self) -> None:
        """Ends the trace of a step that may run for many batches before Python sees it again."""
        for update in updates_of(self._step, self.metric) if self._variables else ():
            if not self._earlier:
                update.each_batch = True
            elif update.totals:
                for variable, total in zip(self._variables, update.totals, strict=True):
                    variable.assign_add(_flat(total))


def _flat(total: Tensor) -> Any:
    return ops.cast(ops.ravel(total), "float32")

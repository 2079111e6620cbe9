"""The running results of one pass over data."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnkit._configurable import parameter_names
from cnnkit.losses.targets import targets_for
from cnnkit.metrics.head import Head
from cnnkit.metrics.metric import EngineMetric, Measurement, Metric
from cnnkit.ops.tensor import Array, Tensor


class Slot(NamedTuple):
    """Where a metric finds its part of a program's totals and outputs."""

    metric: EngineMetric
    totals: slice
    samples: slice


class ByBatch(EngineMetric):
    """Hands each batch's arrays to a metric whose `update_state` is the user's."""

    def __init__(self, metric: Metric) -> None:
        super().__init__(metric.name)
        self.metric = metric
        self._direction = metric._direction
        #: Its name, or the keys of its latest result if that was a dict.
        self.logged_names = [metric.name]

    def _measure(self, y_true: Tensor, y_pred: Tensor, weights: Any, head: Head) -> Measurement:
        samples = (targets_for(self._rehearse, y_true, y_pred), y_pred)
        return Measurement([], samples if weights is None else (*samples, weights))

    def _add(self, state: Any, totals: list[Any], samples: Any, rows: int) -> Any:
        if state is None:
            self.metric.reset_state()
        _update(self.metric, *(each.view(Array) for each in samples))
        return True

    def _rehearse(self, y_true: Tensor, y_pred: Tensor) -> None:
        """Updates a copy, since the metric may count or collect in plain attributes."""
        stand_in = copy.copy(self.metric)
        for name, held in vars(self.metric).items():
            if isinstance(held, list | dict | set | deque | np.ndarray):
                vars(stand_in)[name] = copy.copy(held)
        _update(stand_in, y_true, y_pred)

    def _value(self, state: Any) -> Any:
        result = self.metric.result()
        if isinstance(result, Mapping):
            self.logged_names = list(result)
            return {name: _plain(each) for name, each in result.items()}
        return _plain(result)


def _update(metric: Metric, y_true: Any, y_pred: Any, weights: Any = None) -> None:
    asks = "sample_weight" in parameter_names(type(metric).update_state)
    options = {"sample_weight": weights} if asks or weights is not None else {}
    metric.update_state(y_true, y_pred, **options)


def _plain(value: Any) -> Any:
    return float(np.asarray(value).item()) if np.size(value) == 1 else np.array(value)


def by_name(logs: dict[str, Any]) -> dict[str, Any]:
    """The logs in the order of the alphabet."""
    return logs if len(logs) == 1 else {name: logs[name] for name in sorted(logs)}


class Tally:
    """A state for each metric. Passes keep their own, so that they may nest or run at once."""

    def __init__(self) -> None:
        self._states: dict[EngineMetric, Any] = {}

    def add(self, slots: Sequence[Slot], totals: list[Any], samples: list[Any], rows: int) -> None:
        """Takes in the result of a run over `rows` rows."""
        states = self._states
        for metric, its_totals, its_samples in slots:
            states[metric] = metric._state = metric._add(
                states.get(metric), totals[its_totals], samples[its_samples], rows
            )

    def logs(self, final: bool = True) -> dict[str, Any]:
        """Each value, by name in Keras's order. Unless `final`, a costly one may lag a little."""
        return by_name(self.results(final))

    def results(self, final: bool = True) -> dict[str, Any]:
        """Like `logs`, but unsorted."""
        logs = {}
        for metric, state in self._states.items():
            value = metric._value(state) if final else metric._running_value(state)
            if type(value) is dict:
                logs.update(value)
            else:
                logs[metric.name] = value
        return logs

    def preview(self, slots: Sequence[Slot], totals: list[Any], rows: int) -> dict[str, Any]:
        """The logs in the middle of a run, whose totals so far are given but not kept."""
        ahead = Tally()
        ahead._states = dict(self._states)
        for metric, its_totals, its_samples in slots:
            if its_samples.start == its_samples.stop:
                ahead._states[metric] = metric._add(
                    self._states.get(metric), totals[its_totals], (), rows
                )
        return ahead.logs(final=False)

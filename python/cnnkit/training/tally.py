"""The running results of one pass over data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnkit import _core
from cnnkit.metrics.metric import EngineMetric, Metric
from cnnkit.metrics.updates import Update
from cnnkit.ops.tensor import Tensor
from cnnkit.ops.weight import Weight
from cnnkit.serialization import is_built_in


class LastRows:
    """A log with a value for each row, which stands for the latest batch alone."""

    name = "log"

    def __init__(self, values: Tensor) -> None:
        self._values: Any = None
        self.update = Update(self, (), [values], self._receive, each_batch=True)

    def _receive(self, totals: list[Any], samples: list[Any]) -> None:
        self._values = samples[0]

    def result(self) -> Any:
        """The values."""
        return self._values


class Slot(NamedTuple):
    """Where an update finds its part of a program's totals and outputs."""

    update: Update
    totals: slice
    samples: slice
    #: Its metric, if each pass keeps a state of its own for that.
    private: EngineMetric | None


def _is_plain_metric(source: object) -> bool:
    if not isinstance(source, EngineMetric):
        return False
    return is_built_in(type(source).update_state) and is_built_in(type(source).result)


class Readout:
    """How a program's results become logs.

    Args:
        sources: For each log: a metric, a variable or a constant.
        compiled: The metrics that `compile` made, which no other code updates.
        places: Where logs go in the list that `evaluate` returns. The rest follow, sorted.
    """

    def __init__(
        self,
        updates: Sequence[Update],
        sources: Mapping[str, Any],
        compiled: Sequence[Metric],
        places: Mapping[str, int],
    ) -> None:
        self.totals: list[Tensor] = []
        self.samples: list[Tensor] = []
        private: set[Any] = {each for each in compiled if _is_plain_metric(each)}
        private -= {each.metric for each in updates if each.resets}
        self.slots = [
            Slot(
                each,
                _append(self.totals, each.totals),
                _append(self.samples, each.samples),
                each.metric if each.metric in private else None,  # type: ignore[arg-type]
            )
            for each in updates
        ]
        involved = [*(each.metric for each in updates), *sources.values()]
        #: Whether any metric has state that outlasts a pass.
        self.has_shared = any(isinstance(m, Metric) and m not in private for m in involved)
        self.places = places
        #: In order, each with whether it is a built-in metric.
        self.sources = [
            (name, each, _is_plain_metric(each)) for name, each in in_order(sources, places).items()
        ]


def in_order(logs: Mapping[str, Any], places: Mapping[str, int]) -> dict[str, Any]:
    """The logs in the order of the list that `evaluate` returns."""
    names = sorted(logs, key=lambda name: (places.get(name, len(places)), name))
    return {name: logs[name] for name in names}


def _append(items: list[Tensor], more: Sequence[Tensor]) -> slice:
    items.extend(more)
    return slice(len(items) - len(more), len(items))


def plain(value: Any) -> Any:
    """A log as a float, or as an array if it has several values."""
    if isinstance(value, str) or value is None:
        return value
    return float(np.asarray(value).item()) if np.size(value) == 1 else np.array(value)


def by_name(logs: dict[str, Any]) -> dict[str, Any]:
    """A copy of the logs, in the order of the alphabet."""
    return dict(sorted(logs.items()))


class Tally:
    """A state for each compiled metric. Passes keep their own, so they may nest or run at once."""

    def __init__(self) -> None:
        self._states: dict[Any, Any] = {}
        self._readout: Readout | None = None
        self._given: dict[str, Any] = {}

    def take(self, logs: dict[str, Any]) -> None:
        """Takes in the logs of a step that ran on arrays, whose metrics keep their own state."""
        self._readout, self._given = None, logs

    def add(self, readout: Readout, totals: list[Any], samples: list[Any]) -> None:
        """Takes in the result of a run."""
        states, self._readout = self._states, readout
        for update, its_totals, its_samples, metric in readout.slots:
            if metric is None:
                update.receive(totals[its_totals], samples[its_samples])
            else:
                states[metric] = metric._state = metric._add(
                    states.get(metric), totals[its_totals], samples[its_samples]
                )

    def logs(self, final: bool = True) -> dict[str, Any]:
        """Each value, in `evaluate`'s order. Unless `final`, a costly one may lag a little."""
        if self._readout is None:
            return self._given
        logs, is_in_order = {}, True
        for name, source, is_plain_metric in self._readout.sources:
            if is_plain_metric:
                if (state := self._states.get(source) or source._state) is None:
                    logs[name] = 0.0
                else:
                    logs[name] = source._value(state) if final else source._running_value(state)
                continue
            result = source.result() if isinstance(source, Metric | LastRows) else source
            if isinstance(result, Mapping):
                logs.update((key, plain(each)) for key, each in result.items())
                is_in_order = False
            else:
                logs[name] = plain(result.numpy() if isinstance(result, Weight) else result)
        return logs if is_in_order else in_order(logs, self._readout.places)

    def preview(self, readout: Readout, totals: list[Any]) -> dict[str, Any]:
        """The logs in the middle of a run, whose totals so far are given but not kept."""
        states = dict(self._states)
        for update, its_totals, _, private in readout.slots:
            metric = update.metric
            if isinstance(metric, EngineMetric) and update.totals:
                before = states.get(metric, None if private else metric._state)
                states[metric] = metric._add(before, totals[its_totals], ())
        logs = {}
        for name, source, is_plain_metric in readout.sources:
            if is_plain_metric and source in states:
                logs[name] = source._running_value(states[source])
            # A GPU hands variables back only as a run ends.
            elif isinstance(source, Weight) and _core.device() == "cpu":
                logs[name] = plain(source.numpy())
        return by_name(logs)

"""The base of callbacks that act on one logged value."""

from __future__ import annotations

import itertools
import math
import re

import numpy as np

from cnnkit._warnings import warn
from cnnkit.callbacks.callback import Callback, Logs, runs_users_code

_RISING = re.compile(r"(^|_)(acc|accuracy|auc|precision|recall|f1|iou)(_|$)")
_FALLING = re.compile(r"(^|_)(loss|error|mse|mae|rmse)(_|$)")


def _canonical(name: str) -> str:
    return re.sub(r"(^|_)acc$", r"\1accuracy", name)


class MonitorCallback(Callback):
    """Reads `monitor` from each epoch's logs, and knows which way is better."""

    def __init__(self, monitor: str = "val_loss", mode: str = "auto", min_delta: float = 0) -> None:
        if mode not in ("auto", "min", "max"):
            warn(f'{type(self).__name__} has no mode {mode!r}, and takes "auto" for it.')
            mode = "auto"
        self.monitor = monitor
        self.mode = mode
        self.min_delta = abs(min_delta)
        self.best: float | None = None
        self._is_expected = False

    def get_monitor_value(self, logs: Logs | None) -> float | None:
        """The monitored value, or None if it is yet to come. Raises if it can never be logged."""
        logs = logs or {}
        values = {_canonical(name): value for name, value in logs.items()}
        name = _canonical(self.monitor)
        if name in values:
            self._is_expected = True
        elif not self._awaits_validation(name, values):
            self._report_absence(name, logs)
        value = values.get(name)
        if value is None:
            return None
        if np.size(value) != 1:
            raise ValueError(
                f"{type(self).__name__} needs one number, but {self.monitor!r} has "
                f'{np.size(value)}. Give the metric one threshold, or average="macro".'
            )
        return float(np.asarray(value).item())

    def _awaits_validation(self, name: str, values: Logs) -> bool:
        is_metric = name.startswith("val_") and name.removeprefix("val_") in values
        has_validated = any(each.startswith("val_") for each in values)
        return bool(is_metric and (self.params or {}).get("validates") and not has_validated)

    def _report_absence(self, name: str, logs: Logs) -> None:
        problem = f"{type(self).__name__} monitors {self.monitor!r}, but this fit logs only "
        problem += f"{', '.join(logs)}."
        is_unvalidated = name.startswith("val_") and not (self.params or {}).get("validates")
        callbacks = self.model.fit_state.callbacks if self.model else []
        earlier = itertools.takewhile(lambda each: each is not self, callbacks)
        advice = (
            "Give fit validation_data or validation_split, or monitor one of those."
            if is_unvalidated
            else "Monitor one of those, add the metric in compile, or put the callback that logs "
            "it earlier in the list."
        )
        if not any(map(runs_users_code, earlier)):
            raise ValueError(f"{problem} {advice}")
        # A user's callback may log a costly score only now and then.
        if not self._is_expected:
            self._is_expected = True
            warn(f"{problem} It waits for another callback to log that. If none does: {advice}")

    def _higher_is_better(self) -> bool:
        if self.mode != "auto":
            return self.mode == "max"
        name = _canonical(self.monitor).removeprefix("val_")
        for metric in getattr(self.model, "metrics", ()):
            if _canonical(metric.name) == name and metric._direction:
                return bool(metric._direction == "up")
        if _FALLING.search(name):
            return False
        if _RISING.search(name):
            return True
        raise ValueError(
            f"{type(self).__name__} cannot tell whether {self.monitor!r} should rise or fall. "
            'Give it mode="max" or mode="min".'
        )

    def _is_improvement(self, value: float, reference: float | None) -> bool:
        sign = 1 if self._higher_is_better() else -1
        if reference is None:
            return not math.isnan(value)
        return sign * (value - reference) > self.min_delta

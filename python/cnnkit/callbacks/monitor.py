"""The base of callbacks that act on one logged value."""

from __future__ import annotations

import math
import re

import numpy as np

from cnnkit.callbacks.callback import Callback, Logs

_RISING = re.compile(r"(^|_)(acc|accuracy|auc|precision|recall|f1|iou)(_|$)")
_FALLING = re.compile(r"(^|_)(loss|error|mse|mae|rmse)(_|$)")


def _canonical(name: str) -> str:
    return re.sub(r"(^|_)acc$", r"\1accuracy", name)


def _mentions(callback: Callback, name: str) -> bool:
    code = getattr(callback.on_epoch_end, "__code__", None)
    texts = [*getattr(code, "co_consts", ()), *vars(callback).values()]
    return any(isinstance(text, str) and text == name for text in texts)


class MonitorCallback(Callback):
    """Reads `monitor` from each epoch's logs, and knows which way is better."""

    def __init__(self, monitor: str = "val_loss", mode: str = "auto", min_delta: float = 0) -> None:
        if mode not in ("auto", "min", "max"):
            raise ValueError(
                f'{type(self).__name__}: mode must be "auto", "min" or "max", but is {mode!r}.'
            )
        self.monitor = monitor
        self.mode = mode
        self.min_delta = abs(min_delta)
        self.best: float | None = None

    def get_monitor_value(self, logs: Logs | None) -> float | None:
        """The monitored value, or None if it is yet to come. Raises if it can never be logged."""
        logs = logs or {}
        values = {_canonical(name): value for name, value in logs.items()}
        name = _canonical(self.monitor)
        if name not in values and not self._may_come_later(name, values):
            unvalidated = name.startswith("val_") and not (self.params or {}).get("validates")
            raise ValueError(
                f"{type(self).__name__} monitors {self.monitor!r}, but this fit logs only "
                f"{', '.join(logs)}. "
                + (
                    "Give fit validation_data or validation_split, or monitor one of those."
                    if unvalidated
                    else "Monitor one of those, add the metric in compile, or put the callback "
                    "that logs it earlier in the list."
                )
            )
        value = values.get(name)
        if value is None:
            return None
        if np.size(value) != 1:
            raise ValueError(
                f"{type(self).__name__} needs one number, but {self.monitor!r} has "
                f'{np.size(value)}. Give the metric one threshold, or average="macro".'
            )
        return float(np.asarray(value).item())

    def _may_come_later(self, name: str, values: Logs) -> bool:
        validates = (self.params or {}).get("validates")
        if validates and name.startswith("val_") and name.removeprefix("val_") in values:
            return not any(logged.startswith("val_") for logged in values)
        # A user's callback may log a costly score only now and then.
        for callback in getattr(self.model, "_callbacks", ()):
            if callback is self:
                break
            if not isinstance(callback, MonitorCallback) and _mentions(callback, self.monitor):
                return True
        return False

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

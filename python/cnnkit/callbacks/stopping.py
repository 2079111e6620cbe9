"""Callbacks that end `fit` before its last epoch."""

from __future__ import annotations

from typing import Any

from cnnkit._ranks import report
from cnnkit.callbacks.callback import Callback, Logs
from cnnkit.callbacks.monitor import MonitorCallback


class EarlyStopping(MonitorCallback):
    """Stops once `monitor` has not improved by over `min_delta` for `patience` epochs.

    An improvement that does not beat `baseline` does not restart the count. Epochs before
    `start_from_epoch` are ignored. With `restore_best_weights`, the model gets its best epoch's
    weights back when `fit` returns, whether or not it stopped early.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        if patience < 0:
            raise ValueError(f"EarlyStopping: patience must be 0 or more, but is {patience}.")
        self.patience = patience
        self.verbose = verbose
        self.baseline = baseline
        self.restore_best_weights = restore_best_weights
        self.start_from_epoch = start_from_epoch
        self._reset()

    def _reset(self) -> None:
        self.wait = 0
        self.stopped_epoch = 0
        self.best = None
        self.best_epoch = 0
        self.best_weights: list[Any] | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._reset()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        value = self.get_monitor_value(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._is_improvement(value, self.best):
            self.best = value
            self.best_epoch = epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
            if self._is_improvement(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch = epoch
            self.model.stop_training = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.verbose and self.stopped_epoch:
            report(f"Epoch {self.stopped_epoch + 1}: early stopping")
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            if self.verbose:
                report(f"Restored the weights of epoch {self.best_epoch + 1}, the best.")


class TerminateOnNaN(Callback):
    """Makes `fit` return at a non-finite step, where it would raise.

    Either way, the model keeps its last good weights.
    """

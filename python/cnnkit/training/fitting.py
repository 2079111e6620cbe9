"""The loop over epochs."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnkit import _core, _ranks
from cnnkit._arguments import check_integer
from cnnkit.callbacks import CallbackList, History, TerminateOnNaN
from cnnkit.data.feed import Feed, is_batched, make_feed
from cnnkit.data.training_signal import feeding_fit
from cnnkit.metrics.head import Head
from cnnkit.training import validation_split
from cnnkit.training.arguments import Data, at_most_one_pass, prepared, validation_parts
from cnnkit.training.labels import ClassWeights, check_binary_targets, chunks, class_counts
from cnnkit.training.passes import ScoredPass, is_stopped
from cnnkit.training.programs import arrays_of
from cnnkit.training.progress import Progress


@dataclass
class Validation:
    """The validation arguments of `fit`."""

    data: Any
    split: float | None
    steps: int | None
    batch_size: int | None
    frequency: Any

    def __post_init__(self) -> None:
        if self.split and self.data is not None:
            raise ValueError("Give `validation_split` or `validation_data`, but not both.")
        if not isinstance(self.frequency, Container):
            check_integer(self.frequency, "validation_freq")
        if self.steps is not None:
            check_integer(self.steps, "validation_steps")
        is_tuned = self.steps is not None or self.batch_size is not None or self.frequency != 1
        if is_tuned and not self.split and self.data is None:
            raise ValueError(
                "`validation_steps`, `validation_batch_size` and `validation_freq` need "
                "`validation_data` or `validation_split`."
            )

    def is_due(self, epoch: int) -> bool:
        """Whether to validate after this epoch, which counts from 0."""
        if isinstance(self.frequency, Container):
            return epoch + 1 in self.frequency
        return bool((epoch + 1) % self.frequency == 0)


class Fit:
    """One call of `fit`. Whatever can be checked before the first step is checked on creation."""

    def __init__(
        self,
        model: Any,
        data: Data,
        batch_size: int | None,
        shuffle: bool,
        class_weight: Any,
        validation: Validation,
    ) -> None:
        self._model, self._validation = model, validation
        columns = dict(model._training_state.columns)
        whole = prepared(model, data, columns)
        data = whole
        held_out: Data | None = None
        if validation.split:
            if is_batched(data[0]):
                raise ValueError(
                    f"`validation_split` needs arrays, but `x` is a {type(data[0]).__name__}. "
                    "Give `validation_data`."
                )
            data, held_out = validation_split.split_rows(data, validation.split)
        elif validation.data is not None:
            held_out = prepared(model, validation_parts(validation.data), dict(columns))
        self._feed = make_feed(*data, batch_size, shuffle)
        self._held_out: Feed | None = None
        if held_out:
            size = batch_size if validation.batch_size is None else validation.batch_size
            self._held_out = make_feed(*held_out, size, any_order=not validation.steps)

        self._check_arrays(whole, model.optimizer)
        if held_out and validation.split:
            self._check_split(whole, data, held_out)
        elif held_out:
            try:
                self._check_arrays(held_out, None)
            except ValueError as error:
                raise ValueError(f"`validation_data`: {error}") from error
        self._class_weights = self._parse_class_weight(class_weight, data)
        model._training_state.columns = columns

    def _check_arrays(self, data: Data, optimizer: Any) -> None:
        if not is_batched(data[0]):
            step = self._model._programs.step(self._model, data, optimizer, None)
            arrays = arrays_of(self._model, *data)
            step.check_labels(arrays)
            # A weight of zero is the way to leave out pixels that carry a code such as 255.
            for place, target in step.targets if data[2] is None else ():
                if target.head.bounded and isinstance(arrays[place], np.ndarray):
                    check_binary_targets(arrays[place])

    def _targets(self, data: Data) -> list[tuple[Any, Any]]:
        step = self._model._programs.step(self._model, data, self._model.optimizer, None)
        arrays = arrays_of(self._model, *data)
        return [(arrays[place], target) for place, target in step.targets]

    def _check_split(self, *sides: Data) -> None:
        for (y, target), *parts in zip(*map(self._targets, sides), strict=True):
            shape, head = target.output_shape, target.head
            # The pixels of an image are too alike for a test of chance.
            if len(shape) <= 2 and _holds_classes(y, head):
                validation_split.check_classes(
                    *(class_counts(part, shape, head) for part, _ in parts)
                )

    def _parse_class_weight(self, given: Any, data: Data) -> ClassWeights | None:
        if given is None:
            return None
        if not (isinstance(given, str) and given == "balanced"):
            return ClassWeights.parse(given)
        if is_batched(data[0]):
            labels = getattr(data[0], "labels", None)
            if labels is None or np.ndim(labels) != 1:
                raise ValueError(
                    '`class_weight="balanced"` must count the classes, but `x` makes its own '
                    "batches and has no `labels`. Give the weights as a dict."
                )
            return ClassWeights.balanced(class_counts(np.asarray(labels), (None,), Head()))
        targets = self._targets(data)
        if not targets:
            raise ValueError('`class_weight="balanced"` needs targets to count.')
        y, target = targets[0]
        counts = class_counts(y, target.output_shape, target.head)
        counts.pop(target.ignore_class, None)
        return ClassWeights.balanced(counts)

    def run(self, epochs: range, steps: int | None, verbose: int, given_callbacks: Any) -> History:
        """Trains, and returns the history."""
        model, history = self._model, History()
        callbacks = CallbackList(
            [given_callbacks, history],
            model,
            verbose=verbose,
            epochs=epochs.stop,
            steps=steps or self._feed.steps,
            validates=self._held_out is not None and any(map(self._validation.is_due, epochs)),
        )
        model.history, model._callbacks, model._initial_epoch = history, callbacks, epochs.start
        model.stop_training = False
        logs: dict[str, Any] = {}
        with callbacks:
            callbacks.call("on_train_begin", {})
            try:
                # A callback that restores a backup moves the first epoch.
                first = _ranks.current.from_first(model._initial_epoch, "the first epoch")
                for epoch in range(first, epochs.stop):
                    if is_stopped(model, "stop_training"):
                        break
                    if verbose and epochs.stop > 1:
                        _ranks.report(f"Epoch {epoch + 1}/{epochs.stop}")
                    logs = self._run_epoch(epoch, steps, verbose, callbacks)
            except _core.NonFiniteError as error:
                if not any(isinstance(callback, TerminateOnNaN) for callback in callbacks):
                    raise
                model.stop_training = True
                _ranks.report(f"Training stopped. {error}")
            callbacks.call("on_train_end", logs)
        return history

    def _run_epoch(
        self, epoch: int, steps: int | None, verbose: int, callbacks: CallbackList
    ) -> dict[str, Any]:
        model, state = self._model, self._model._training_state
        callbacks.call("on_epoch_begin", epoch, {})
        progress = Progress(verbose, steps or self._feed.steps)
        training = ScoredPass(model, callbacks, progress, True, self._class_weights)
        key = _ranks.current.from_first((state.seed(), state.epochs_run), "the epoch's shuffle")
        state.shuffle_seed, state.epochs_run = key
        logs = training.run(feeding_fit(self._feed.epoch(*key, steps)))
        state.epochs_run += 1
        if self._held_out and self._validation.is_due(epoch):
            model.stop_evaluating = False
            with progress:
                if progress.was_drawn:
                    progress.draw(training.steps, logs)
                callbacks.call("on_test_begin", {})
                scoring = ScoredPass(model, callbacks, Progress(0, None), False)
                limit = at_most_one_pass(self._validation.steps, self._held_out)
                results = scoring.run(self._held_out.epoch(0, 0, limit))
                callbacks.call("on_test_end", results)
            logs.update((f"val_{name}", value) for name, value in results.items())
        try:
            callbacks.call("on_epoch_end", epoch, logs)
        finally:
            progress.finish(training.steps, logs)
        return logs


def _holds_classes(y: Any, head: Head) -> bool:
    if head.exclusive or not head.independent:
        return head.exclusive
    # A sigmoid may also regress, or give several labels at once.
    for part in chunks(y):
        rows = part.reshape(len(part), -1)
        is_whole = ((rows == 0) | (abs(rows) == 1)).all()
        if not is_whole or (rows.shape[1] > 1 and ((rows > 0).sum(1) != 1).any()):
            return False
    return True

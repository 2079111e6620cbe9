"""The methods by which a model is trained and run."""

import threading
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from cnnkit import _ranks, optimizers
from cnnkit._arguments import check_integer
from cnnkit._locks import new_lock
from cnnkit._seeds import draw_step
from cnnkit._warnings import warn
from cnnkit.callbacks import CallbackList, History
from cnnkit.data.block import Block, is_plain, is_plain_batch
from cnnkit.data.feed import DEFAULT_BATCH_SIZE
from cnnkit.data.sources import is_batched
from cnnkit.data.structure import leaves
from cnnkit.data.training_signal import trained
from cnnkit.ops.scope import structure_version
from cnnkit.serialization import deserialize_keras_object, serialize_keras_object
from cnnkit.training.arguments import (
    one_batch,
    prediction_feed,
    prepared,
    refuse_keywords,
    scored_feed,
)
from cnnkit.training.columns import Columns
from cnnkit.training.fitting import Fit, Validation
from cnnkit.training.freezing import Freezing
from cnnkit.training.gradients import gradients
from cnnkit.training.labels import ClassWeights
from cnnkit.training.objective import Objective
from cnnkit.training.passes import PredictionPass, ScoredPass, run_step
from cnnkit.training.plan_text import describe_plan
from cnnkit.training.programs import Programs, arrays_of
from cnnkit.training.progress import Progress, verbosity
from cnnkit.training.state import TrainingState
from cnnkit.training.tally import ByBatch, Tally
from cnnkit.training.targets import balanced_weights, check_targets, is_balanced

_CUSTOM_STEPS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


def _retired(old: str, new: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise AttributeError(f"`{old}` is retired. `{new}` takes generators: use that.")

    method.__doc__ = f"Retired. Use `{new}`."
    return method


class Trainer:
    """The part of `Model` that trains, scores and predicts."""

    _graph: Any
    name: str
    output_names: Any
    _output_nest: Any

    def __init__(self) -> None:
        self.optimizer: Any = None
        #: As `compile` was given it.
        self.loss: Any = None
        self.history: History | None = None
        #: A callback sets one of these to end a run after the current batch.
        self.stop_training = self.stop_evaluating = self.stop_predicting = False
        self._objective: Objective | None = None
        self._training_state = TrainingState()
        self._programs = Programs()
        self._freezing = Freezing(self)
        self._training_thread = new_lock()
        self._callbacks: CallbackList | tuple[()] = ()
        self._fitting_thread: threading.Thread | None = None
        self._warned_of: set[str] = set()

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: Any = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Chooses how to train. Optimizers, losses and metrics may be names or objects.

        Args:
            loss: With several outputs: one for all, a list, or a dict by output name. So too
                `loss_weights`.
            metrics: A list; with several outputs, also a list of lists or a dict by output name.
            weighted_metrics: Like `metrics`, but weighted by `sample_weight` and `class_weight`.
            run_eagerly, steps_per_execution, jit_compile, auto_scale_loss: Hints for other engines.
        """
        for method in _CUSTOM_STEPS:
            if hasattr(self, method):
                raise NotImplementedError(
                    f"{type(self).__name__} defines `{method}`, which the engine would never call. "
                    "Write the loss as a function in `ops`, or use `add_loss` in `call`."
                )
        multi_label = self._training_state.multi_label
        objective = Objective(
            loss, loss_weights, metrics, weighted_metrics, multi_label, self._outputs_as_declared
        )
        if self._graph:
            objective.scoring(self.output_names)
        self.optimizer = optimizers.get(optimizer)
        self.loss = loss
        self._objective, self._programs = objective, Programs()
        self._freezing.note_compile()
        self._warned_of.discard("frozen")

    def _before_freezing(self, whole: Any) -> None:
        self._freezing.note_freezing(whole)

    def _warn_once(self, subject: str, text: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            warn(text)

    @property
    def compiled(self) -> bool:
        """Whether `compile` has been called."""
        return self._objective is not None

    @property
    def metrics(self) -> list[Any]:
        """The objects behind the logged values, in the order that `evaluate` returns them."""
        logged = self._logged()
        ordered = dict.fromkeys(logged[name] for name in self.metrics_names)
        return [each.metric if isinstance(each, ByBatch) else each for each in ordered]

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns."""
        return self._objective.matched.in_order(sorted(self._logged())) if self._objective else []

    def _logged(self) -> dict[str, Any]:
        logged = self._objective.matched.logged if self._objective else []
        return {
            name: metric
            for metric in logged
            for name in (metric.logged_names if isinstance(metric, ByBatch) else [metric.name])
        }

    def _results(self, logs: dict[str, Any], return_dict: bool) -> Any:
        if return_dict:
            return logs
        if len(logs) == 1:
            return logs["loss"]
        return [logs[name] for name in self._compiled_objective("evaluate").matched.in_order(logs)]

    def _outputs_as_declared(self) -> Any:
        return self._graph.output_nest if self._graph else self._output_nest

    def reset_metrics(self) -> None:
        """Clears `metrics`. Each epoch, evaluation and `_on_batch` call starts afresh anyway."""
        for metric in self.metrics:
            metric.reset_state()

    def get_metrics_result(self) -> dict[str, Any]:
        """The latest value of each of `metrics`, by name."""
        results: dict[str, Any] = {}
        for metric in self.metrics:
            result = metric.result()
            results.update(result if isinstance(result, Mapping) else {metric.name: result})
        return {name: np.asarray(result).tolist() for name, result in results.items()}

    def get_compile_config(self) -> dict[str, Any]:
        """The arguments of `compile` in Keras 3's format; empty if it has not been called."""
        if self._objective is None:
            return {}
        hints = {"run_eagerly": False, "steps_per_execution": 1, "jit_compile": False}
        return serialize_keras_object(
            {"optimizer": self.optimizer, **self._objective.arguments, **hints}
        )

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        """Compiles from the result of `get_compile_config`."""
        Trainer.compile(self, **deserialize_keras_object(dict(config)))

    def _compiled_objective(self, method: str) -> Objective:
        if self._objective is None:
            raise ValueError(f"Call `compile` on {self.name!r} before `{method}`.")
        return self._objective

    def _begin_training(self, method: str) -> None:
        """Takes `_training_thread`, which the caller must release."""
        self._compiled_objective(method)
        if self.optimizer is None:
            raise ValueError(f"`{method}` needs an optimizer, but `compile` was given None.")
        if not self._training_thread.acquire(blocking=False):
            raise RuntimeError(
                f"{self.name!r} is already being trained in another thread. Wait for that to end, "
                "or train a copy."
            )

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
        **unknown: Any,
    ) -> History:
        """Trains the model, and returns the `History` of its logs.

        Args:
            x: An array or DataFrame, a list or dict of them, or a source of `(x, y)` batches.
            y: The targets, in the same forms.
            batch_size: 32 by default. The last batch may be short.
            epochs: The epoch to stop at, counting those before `initial_epoch`.
            verbose: 0 is silent, 1 shows a bar where it can, and 2 prints a line an epoch.
            validation_split: The share of the rows, at the end, to validate on and not train on.
            validation_data: `(x, y)`, `(x, y, sample_weight)` or a source of batches.
            class_weight: A dict by class number, a list, or "balanced".
            sample_weight: A weight for each sample or pixel. It multiplies `class_weight`.
            steps_per_epoch: Ends each epoch after this many batches. The next goes on from there.
            validation_freq: Validates every so many epochs, or after those listed, from 1.
        """
        refuse_keywords(Trainer.fit, unknown)
        span = range(
            check_integer(initial_epoch, "initial_epoch", 0), check_integer(epochs, "epochs", 0)
        )
        validation = Validation(
            validation_data,
            validation_split,
            validation_steps,
            validation_batch_size,
            validation_freq,
        )
        self._begin_training("fit")
        if self._fitting_thread is threading.current_thread():
            self._training_thread.release()
            raise RuntimeError(f"{self.name!r} is already in `fit`, so a callback cannot call it.")
        try:
            self._fitting_thread = threading.current_thread()
            data = (x, y, sample_weight)
            fit = Fit(
                self, data, batch_size, bool(shuffle), class_weight, validation, steps_per_epoch
            )
            return fit.run(span, verbosity(verbose), callbacks)
        finally:
            self._fitting_thread, self._callbacks = None, ()
            self._training_thread.release()

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **unknown: Any,
    ) -> Any:
        """The loss, or a list of the values in `metrics_names`, or with `return_dict` a dict."""
        refuse_keywords(Trainer.evaluate, unknown)
        self._compiled_objective("evaluate")
        feed = scored_feed(self, (x, y, sample_weight), batch_size, any_order=not steps)
        verbose, total = verbosity(verbose), feed.checked_steps(steps) or feed.steps
        check_targets(self, feed.arrays, None)
        self.stop_evaluating = False
        with CallbackList(callbacks, self, verbose=verbose, epochs=1, steps=total) as hooks:
            hooks.call("on_test_begin", {})
            progress = Progress(verbose, total)
            scoring = ScoredPass(self, hooks, progress, training=False)
            logs = scoring.run(feed.once(steps))
            progress.finish(scoring.steps, logs)
            hooks.call("on_test_end", logs)
        return self._results(logs, return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
        **unknown: Any,
    ) -> Any:
        """The outputs for all of `x`: an array, or a list or dict of them."""
        refuse_keywords(Trainer.predict, unknown)
        verbose = verbosity(verbose)
        size = DEFAULT_BATCH_SIZE if batch_size is None else check_integer(batch_size, "batch_size")
        is_alone = steps is None and callbacks is None and _ranks.current.size == 1
        if not (is_alone and is_plain(x) and len(x) <= size):
            return self._predict(x, batch_size, verbose, steps, callbacks)[0]
        # Servers and loops call this row by row, where a feed would cost more than the model.
        if not verbose:
            return Trainer.predict_on_batch(self, x)
        progress = Progress(verbose, 1)
        outputs = Trainer.predict_on_batch(self, x)
        progress.finish(1, {})
        return outputs

    def _predict(
        self, x: Any, batch_size: int | None, verbose: int, steps: int | None, callbacks: Any
    ) -> Any:
        if not is_batched(x):
            x = prepared(self, (x, None, None))[0]
            if not len(leaves(x)[0]):
                return Trainer.predict_on_batch(self, x), self._programs.predictor(self, x)
        feed = prediction_feed(self, x, batch_size, any_order=not (steps or callbacks))
        total = feed.checked_steps(steps) or feed.steps
        self.stop_predicting = False
        with CallbackList(callbacks, self, verbose=verbose, epochs=1, steps=total) as hooks:
            hooks.call("on_predict_begin", {})
            progress = Progress(verbose, total)
            prediction = PredictionPass(self, hooks, progress)
            outputs = prediction.run(feed.once(steps))
            progress.finish(prediction.steps, {})
            hooks.call("on_predict_end", {})
        return feed.in_given_order(outputs), prediction.predictor

    def predict_classes(self, x: Any, batch_size: int | None = None, verbose: Any = 0) -> Any:
        """The number of the highest unit or, with one unit, a column of 0 and 1."""
        scores, predictor = self._predict(x, batch_size, verbosity(verbose), None, None)
        if not isinstance(scores, np.ndarray):
            raise ValueError("`predict_classes` needs a model with one output. Use `predict`.")
        head = predictor.head(self)
        if scores.ndim > 1 and scores.shape[head.axis] > 1:
            return scores.argmax(head.axis)
        return (scores > (0 if head.logits else 0.5)).astype(np.int32)

    def predict_on_batch(self, x: Any) -> Any:
        """The outputs for one batch, with the least delay. Many threads may call it at once."""
        if type(x) is np.ndarray and x.size and x.dtype.kind in "fiub":
            programs = self._programs
            predictor = programs.version == structure_version() and programs.kept.get(x.shape[1:])
            if predictor and predictor.is_plain and x.ndim:
                return predictor.program.run((x,), 0, None, draw_step())[0][0]
        x = one_batch(self, (x, None, None))[0]
        return self._programs.predictor(self, x).run(self, arrays_of(self, x))

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Takes one step. Returns this batch's results from before it, as `evaluate` does."""
        self._begin_training("train_on_batch")
        try:
            logs = self._run_batch((x, y, sample_weight), self.optimizer, class_weight)
        finally:
            self._training_thread.release()
        return self._results(logs, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """The results for one batch, as `evaluate` returns them."""
        self._compiled_objective("test_on_batch")
        return self._results(self._run_batch((x, y, sample_weight), None, None), return_dict)

    def _run_batch(self, data: Any, optimizer: Any, class_weight: Any) -> dict[str, Any]:
        columns = class_weights = None
        if not is_plain_batch(*data):
            columns = Columns(self)
            data = one_batch(self, data, columns)
            if not len(leaves(data[0])[0]):
                # As in Keras. A loop over `len(x) // size + 1` slices may end on an empty one.
                self._programs.step(self, data, optimizer, None)
                return dict.fromkeys(sorted(self.metrics_names), 0.0)
        if class_weight is not None:
            class_weights = (
                balanced_weights(self, [data])
                if is_balanced(class_weight)
                else ClassWeights.parse(class_weight)
            )
        step = self._programs.step(self, data, optimizer, class_weights)
        arrays = arrays_of(self, *data)
        ranks = _ranks.current
        if ranks.size > 1 and ranks.align(
            self, optimizer, Block(data[0], data[1], None, len(arrays[0]))
        ):
            step = self._programs.step(self, data, optimizer, class_weights)
        if step.needs_checks:
            step.check_targets(arrays)
        samples, totals = run_step(self, step, arrays, 1)
        if optimizer:
            trained.rows += len(arrays[0])
        if columns and optimizer:
            columns.remember()
        tally = Tally()
        tally.add(step.slots, totals, samples, len(arrays[0]))
        return tally.logs()

    def gradients(
        self,
        x: Any,
        y: Any = None,
        *,
        of: Any = None,
        wrt: Any = "input",
        sample_weight: Any = None,
        logits: bool = False,
        training: bool = False,
    ) -> Any:
        """The gradient of something summed over the batch `x`, as arrays in the form of `wrt`.

        Args:
            of: "loss" (the default given `y`); "output" (the default otherwise); the number of
                one output unit; a layer, its name or a tensor of the model; or a function, in
                `ops`, of the outputs.
            wrt: "input"; "weights", for a list like `trainable_weights`; a layer or its name, for
                its output; a tensor or weight of the model; or a list or dict of these.
            logits: Leaves out the final softmax or sigmoid, as Grad-CAM does.
            training: Runs dropout and normalization as in a training step.
        """
        data = one_batch(self, (x, y, sample_weight))
        if y is not None and self.compiled:
            check_targets(self, data, None)
        return gradients(self, data, of, wrt, logits, bool(training))

    def describe_plan(
        self, x: Any, y: Any = None, batch_size: int = 32, timed: bool = False
    ) -> str:
        """The engine's plan as text: of a training step if `y` is given, else of a prediction.

        With `timed`, runs all of `x` and adds each step's mean time for a batch. The weights and
        the optimizer are left as they were.
        """
        data = one_batch(self, (x, y, None))
        return describe_plan(self, data, check_integer(batch_size, "batch_size"), bool(timed))

    fit_generator = _retired("fit_generator", "fit")
    evaluate_generator = _retired("evaluate_generator", "evaluate")
    predict_generator = _retired("predict_generator", "predict")

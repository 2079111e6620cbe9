"""The methods by which a model is given its optimizer, losses and metrics, and reports them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cnnkit import optimizers
from cnnkit.callbacks import History
from cnnkit.layers.container import all_layers
from cnnkit.network import Network
from cnnkit.serialization import deserialize_keras_object, serialize_keras_object
from cnnkit.training.freezing import Freezing
from cnnkit.training.objective import Objective
from cnnkit.training.program_cache import ProgramCache
from cnnkit.training.tally import ByBatch, by_name

_CUSTOM_STEPS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


_MOST_PROGRAMS = 32


class CompileState:
    """What `compile` chose besides the optimizer, and the programs that follow from it."""

    def __init__(self, freezing: Freezing, objective: Objective | None = None) -> None:
        self.freezing, self.objective = freezing, objective
        self.programs = ProgramCache(_MOST_PROGRAMS, freezing.state)


class Compilable(Network):
    """The part of `Model` that is given an optimizer, losses and metrics."""

    def __init__(self, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, **kwargs)
        #: As `compile` was given it.
        self.loss: Any = None
        self.history: History | None = None
        self.compile_state = CompileState(Freezing(self))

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
        multi_label = self.training_state.multi_label
        objective = Objective(
            loss,
            loss_weights,
            metrics,
            weighted_metrics,
            multi_label,
            lambda: self.declared_outputs,
        )
        if self.layer_graph:
            objective.scoring(self.output_names)
        self.optimizer = optimizers.get(optimizer)
        self.loss = loss
        self.compile_state = CompileState(self.compile_state.freezing, objective)
        inside = [each for each in all_layers(self)[1:] if isinstance(each, Compilable)]
        self.compile_state.freezing.note_compile(each.compile_state.freezing for each in inside)
        self._warned_of.discard("frozen")

    def _before_freezing(self, whole: Any) -> None:
        self.compile_state.freezing.note_freezing(whole)

    def _get_notes(self) -> dict[str, Any]:
        return super()._get_notes() | self.compile_state.freezing.get_notes()

    def _set_notes(self, notes: Mapping[str, Any]) -> None:
        super()._set_notes(notes)
        self.compile_state.freezing.set_notes(notes)

    @property
    def compiled(self) -> bool:
        """Whether `compile` has been called."""
        return self.compile_state.objective is not None

    @property
    def metrics(self) -> list[Any]:
        """The objects behind the logged values, in the order that `evaluate` returns them."""
        logged = self._logged()
        ordered = dict.fromkeys(logged[name] for name in self.metrics_names)
        return [each.metric if isinstance(each, ByBatch) else each for each in ordered]

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns."""
        return (
            list(self.compile_state.objective.matched.in_order(self._logged()))
            if self.compile_state.objective
            else []
        )

    def _logged(self) -> dict[str, Any]:
        logged = self.compile_state.objective.matched.logged if self.compile_state.objective else []
        return {
            name: metric
            for metric in logged
            for name in (metric.logged_names if isinstance(metric, ByBatch) else [metric.name])
        }

    def _results(self, logs: dict[str, Any], return_dict: bool) -> Any:
        if return_dict:
            return by_name(logs)
        if len(logs) == 1:
            return logs["loss"]
        return [logs[name] for name in self.compiled_objective("evaluate").matched.in_order(logs)]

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
        if self.compile_state.objective is None:
            return {}
        hints = {"run_eagerly": False, "steps_per_execution": 1, "jit_compile": False}
        return serialize_keras_object(
            {"optimizer": self.optimizer, **self.compile_state.objective.arguments, **hints}
        )

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        """Compiles from the result of `get_compile_config`."""
        Compilable.compile(self, **deserialize_keras_object(dict(config)))

    def compiled_objective(self, method: str) -> Objective:
        """The losses and metrics, which `method` cannot do without."""
        if self.compile_state.objective is None:
            raise ValueError(f"Call `compile` on {self.name!r} before `{method}`.")
        return self.compile_state.objective

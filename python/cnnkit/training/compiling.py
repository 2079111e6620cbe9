"""The methods by which a model is given its optimizer, losses and metrics, and reports them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cnnkit import optimizers
from cnnkit.callbacks import History
from cnnkit.layers.container import Container, all_layers
from cnnkit.metrics import Metric
from cnnkit.network import Network
from cnnkit.ops import lazy
from cnnkit.ops.scope import current_scope
from cnnkit.serialization import deserialize_keras_object, serialize_keras_object
from cnnkit.training.freezing import Freezing
from cnnkit.training.objective import Objective, Scoring
from cnnkit.training.program_cache import ProgramCache
from cnnkit.training.scoring import (
    CompiledMetrics,
    current_notes,
    results_of,
    update_compiled_metrics,
)

_MOST_PROGRAMS = 32


class CompileState:
    """What `compile` chose besides the optimizer, and the programs that follow from it."""

    def __init__(self, freezing: Freezing, objective: Objective | None = None) -> None:
        self.freezing, self.objective = freezing, objective
        self.programs = ProgramCache(_MOST_PROGRAMS, freezing)
        #: Only their names matter, which a step or a metric's dict may have chosen.
        self.latest_logs: Mapping[str, Any] = {}
        #: The values of `training` whose step has asked for the numbers of a tensor.
        self.untraceable: set[bool] = set()


class Compilable(Network):
    """The part of `Model` that is given an optimizer, losses and metrics."""

    def __init__(self, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, **kwargs)
        #: As `compile` was given it.
        self.loss: Any = None
        self.run_eagerly = False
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
            run_eagerly: Calls an overridden step on each batch's arrays, and does not trace it.
            steps_per_execution, jit_compile, auto_scale_loss: Hints for other engines.
        """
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
        self.loss, self.run_eagerly = loss, bool(run_eagerly)
        self.compile_state = CompileState(self.compile_state.freezing, objective)
        inside = [each for each in all_layers(self)[1:] if isinstance(each, Compilable)]
        self.compile_state.freezing.note_compile(each.compile_state.freezing for each in inside)
        self._warned_of.discard("frozen")

    def _before_freezing(self, whole: Container) -> None:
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
    def metrics(self) -> list[Metric]:
        """The objects behind the logs, in `evaluate`'s order: those that `compile` made, and those
        in attributes. Inside a step, as in Keras, all that `compile` was given count as one."""
        objective, others = self.compile_state.objective, super().metrics
        if objective is None:
            return others
        if current_scope() or current_notes.get():
            is_empty = not (objective.given_metrics or objective.matched.parts)
            others = [each for each in others if each not in objective.given_metrics]
            return [objective.loss_tracker, *([] if is_empty else [self.compiled_metrics]), *others]
        places = objective.matched.places
        ordered = sorted(objective.logged, key=lambda each: (places.get(each.name, 0), each.name))
        placed = [each for each in ordered if each.name in places]
        return list(dict.fromkeys([*placed, *others, *ordered]))

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns."""
        return list(self.compile_state.latest_logs) or [each.name for each in self.metrics]

    @property
    def compiled_metrics(self) -> CompiledMetrics:
        """The metrics that `compile` was given, as one that takes all outputs and targets."""
        objective = self.compiled_objective("compute_metrics")

        def update(y: Any, y_pred: Any, sample_weight: Any) -> None:
            if objective.given_metrics:
                scoring = self.scoring_of(y_pred, "compute_metrics")
                lazy.run(update_compiled_metrics, scoring, y, y_pred, sample_weight)

        return CompiledMetrics(lambda: objective.matched.logged, update)

    def scoring_of(self, y_pred: Any, method: str) -> Scoring:
        """The losses and metrics of each output. A subclassed model learns here which it has."""
        objective = self.compiled_objective(method)
        if y_pred is None:
            return Scoring([], {}, {})
        self.note_outputs(y_pred)
        return objective.scoring(self.output_names)

    def reset_metrics(self) -> None:
        """Clears `metrics`. Each epoch, evaluation and `_on_batch` call starts afresh anyway."""
        for metric in self.metrics:
            metric.reset_state()

    def get_metrics_result(self) -> dict[str, Any]:
        """The latest value of each of `metrics`, by name."""
        results = results_of(self.metrics)
        if current_scope():
            return results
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

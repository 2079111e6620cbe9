"""What `compile` was given, matched to a model's outputs."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cnnkit import _tree, losses, metrics
from cnnkit._arguments import check_number, suggestion
from cnnkit.metrics.accuracies import ChosenAccuracy
from cnnkit.metrics.metric import EngineMetric
from cnnkit.serialization import is_built_in
from cnnkit.training.tally import ByBatch


@dataclass
class Output:
    """One output with what it is scored by. Each metric is paired with whether it is weighted."""

    name: str
    loss: Any
    loss_weight: float
    metrics: list[tuple[EngineMetric, bool]]

    @property
    def needs_targets(self) -> bool:
        """Whether anything compares this output with targets."""
        return self.loss is not None or bool(self.metrics)


@dataclass
class Scoring:
    """The outputs, and all that is logged: the loss, each output's loss, then the metrics."""

    outputs: list[Output]
    logged: list[EngineMetric]


def _is_config(item: Any) -> bool:
    return isinstance(item, dict) and "class_name" in item


def _as_loss(identifier: Any) -> Any:
    loss = losses.get(identifier)
    if isinstance(loss, metrics.Metric):
        raise ValueError(f"`loss` is the metric {loss!r}. Use its namesake in cnnkit.losses.")
    return (
        loss if loss is None or isinstance(loss, losses.Loss) else losses.LossFunctionWrapper(loss)
    )


def _as_metric(identifier: Any) -> Any:
    if identifier is None:
        return None
    if isinstance(identifier, str) and identifier.lower() in ("acc", "accuracy"):
        return ChosenAccuracy(identifier)
    metric = metrics.get(identifier)
    if type(metric) in (metrics.Mean, metrics.Sum):
        raise ValueError(f"{metric!r} takes no targets, so it cannot be compiled. Use a function.")
    if not isinstance(metric, metrics.Metric):
        metric = metrics.MeanMetricWrapper(metric)
    if isinstance(identifier, str):
        metric.name = identifier
    return metric


def per_output(given: Any, names: Sequence[str], argument: str) -> list[Any]:
    """An item for each output, from a list, one for all, or a dict by name (None if left out)."""
    if isinstance(given, Mapping):
        for key in given:
            if key not in names:
                raise ValueError(
                    f"`{argument}` has the key {key!r}, but the outputs are {list(names)}."
                    f"{suggestion(str(key), names)}"
                )
        return [given.get(name) for name in names]
    if not isinstance(given, list | tuple):
        return [given] * len(names)
    if len(given) != len(names):
        raise ValueError(
            f"`{argument}` has {len(given)} item(s), but the model has {len(names)} output(s): "
            f"{list(names)}."
        )
    return list(given)


def _metrics_per_output(given: Any, names: Sequence[str], argument: str) -> list[list[Any]]:
    is_flat = isinstance(given, list | tuple) and not any(
        isinstance(each, list | tuple) for each in given
    )
    if is_flat and (len(names) == 1 or len(given) != len(names)):
        groups = [given] * len(names)
    else:
        groups = per_output(given, names, argument)
    return [[each for each in _tree.flatten(group) if each is not None] for group in groups]


class Objective:
    """The losses and metrics of a compiled model."""

    def __init__(
        self, loss: Any, loss_weights: Any, plain: Any, weighted: Any, multi_label: list[str]
    ) -> None:
        #: As given, for the model's config.
        self.arguments = {
            "loss": loss,
            "loss_weights": loss_weights,
            "metrics": plain,
            "weighted_metrics": weighted,
        }
        self._losses = _tree.map_structure(_as_loss, loss, _is_config)
        self._plain = _tree.map_structure(_as_metric, plain, _is_config)
        self._weighted = _tree.map_structure(_as_metric, weighted, _is_config)
        self._multi_label = multi_label
        self._names: list[str] = []
        self._scoring = Scoring([], [])

    @property
    def logged(self) -> list[EngineMetric]:
        """What is logged, once the outputs are known."""
        return self._scoring.logged

    def scoring(self, names: list[str]) -> Scoring:
        """The match for outputs of these names, which a subclassed model has only once traced."""
        if names != self._names:
            self._scoring, self._names = self._match(names), names
        return self._scoring

    def _match(self, names: list[str]) -> Scoring:
        given = self._losses
        if isinstance(given, list | tuple) and len(given) == 1:
            given = given[0]
        columns = zip(
            names,
            per_output(given, names, "loss"),
            per_output(self.arguments["loss_weights"], names, "loss_weights"),
            strict=True,
        )
        outputs = [
            Output(name, loss, 1.0 if weight is None else check_number(weight, "loss_weights"), [])
            for name, loss, weight in columns
        ]
        logged: list[EngineMetric] = [metrics.Mean("loss")]
        if len(outputs) > 1:
            logged += [metrics.Mean(f"{each.name}_loss") for each in outputs if each.loss]
        for mean in logged:
            mean._direction = "down"
        plain = _metrics_per_output(self._plain, names, "metrics")
        weighted = _metrics_per_output(self._weighted, names, "weighted_metrics")
        for groups, is_weighted in ((plain, False), (weighted, True)):
            for output, group in zip(outputs, groups, strict=True):
                for metric in group:
                    prefix = f"{output.name}_" if len(outputs) > 1 else ""
                    name = _free_name(prefix, metric.name, is_weighted, [m.name for m in logged])
                    logged.append(self._ready(metric, name))
                    output.metrics.append((logged[-1], is_weighted))
        # The order of the logs is that in which a step measures them: output by output.
        count = len(logged) - sum(len(output.metrics) for output in outputs)
        return Scoring(outputs, logged[:count] + [m for each in outputs for m, _ in each.metrics])

    def _ready(self, metric: Any, name: str) -> EngineMetric:
        if name != metric.name:
            metric = _renamed_copy(metric, name)
        if isinstance(metric, ChosenAccuracy):
            metric.multi_label = self._multi_label
        methods = (type(metric).update_state, type(metric).result)
        runs_in_engine = isinstance(metric, EngineMetric) and all(map(is_built_in, methods))
        return metric if runs_in_engine else ByBatch(metric)


def _free_name(prefix: str, name: str, is_weighted: bool, taken: list[str]) -> str:
    if is_weighted and prefix + name in taken:
        name = f"weighted_{name}"
    choices = (f"{prefix}{name}_{n}" if n else prefix + name for n in range(len(taken) + 1))
    return next(choice for choice in choices if choice not in taken)


def _renamed_copy(metric: Any, name: str) -> Any:
    # Variables cannot be shared between copies, so a metric that may hold any is made anew.
    is_plain = is_built_in(type(metric))
    twin = copy.copy(metric) if is_plain else type(metric).from_config(metric.get_config())
    twin.name = name
    return twin

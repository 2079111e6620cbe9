"""The graph from a model's outputs and targets to its compiled losses and metrics."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cnnkit import _tree, ops
from cnnkit._configurable import parameter_names
from cnnkit.losses.linear_outputs import refuse_linear_output
from cnnkit.losses.targets import targets_for
from cnnkit.metrics.head import Head
from cnnkit.metrics.means import Mean, row_count
from cnnkit.metrics.metric import EngineMetric, Measurement, Metric, as_floats, rehearse
from cnnkit.ops.scope import current_scope
from cnnkit.ops.tensor import Tensor, to_tensor
from cnnkit.serialization import is_built_in
from cnnkit.training.labels import ClassWeights
from cnnkit.training.objective import Output, Scoring, per_output
from cnnkit.training.weighting import Weighting


@dataclass
class Target:
    """One output's targets, as they were given, with what they mean."""

    tensor: Tensor
    output_shape: tuple[Any, ...]
    head: Head
    class_axis: int | None
    sample_weight: Tensor | None


@dataclass
class Notes:
    """What a step of `fit` and the scoring inside it must tell each other, past the user's code."""

    class_weights: ClassWeights | None = None
    targets: dict[int, Target] = field(default_factory=dict)
    #: The latest compiled loss, and its parts for a mean over the epoch.
    loss: Tensor | None = None
    measurement: Measurement | None = None


current_notes: ContextVar[Notes | None] = ContextVar("notes", default=None)


@contextlib.contextmanager
def _naming_errors(what: str, output: Output) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        if len(error.args) == 1:
            error.args = (f"{what} on output {output.name!r}: {error}",)
        raise


def _targets_per_output(y: Any, outputs: list[Output]) -> list[Any]:
    names = [output.name for output in outputs]
    scored = [output.name for output in outputs if output.needs_targets]
    if y is not None and not (isinstance(y, Mapping) and len(y) == len(_tree.flatten(y))):
        y = _tree.flatten(y)
        if len(y) == len(scored):
            y = dict(zip(scored, y, strict=True))
    targets = per_output(y, names, "y")
    for name, target in zip(names, targets, strict=True):
        if target is None and name in scored:
            raise ValueError(
                f"The output {name!r} has a loss or metric, but `y` has no targets for it."
            )
    return targets


def _times_rows(loss: Any, rows: Tensor) -> Any:
    """A batch's loss times its row count, which sums to an epoch's."""
    if loss.value.op == "mean":
        # As a plain sum over the rows, it does not have to wait for the rest of the batch.
        terms = Tensor(loss.value.inputs[0])
        if terms.shape[0] is None and None not in terms.shape[1:]:
            each_row = math.prod(extent or 1 for extent in terms.shape[1:])
            return ops.sum(terms) if each_row == 1 else ops.sum(terms) / each_row
    return loss * rows


def _scaled(value: Any, factor: float) -> Any:
    return value if factor == 1 else value * factor


def _weighted_outputs(
    scoring: Scoring, y: Any, y_pred: Any, sample_weight: Any, notes: Notes
) -> Iterator[tuple[Output, Weighting]]:
    outputs, predictions = scoring.outputs, _tree.flatten(y_pred)
    if not any(output.needs_targets for output in outputs):
        return
    if len(predictions) != len(outputs):
        raise ValueError(
            f"The model has {len(outputs)} output(s), but `y_pred` has {len(predictions)}."
        )
    if notes.class_weights and len(outputs) > 1:
        raise ValueError(
            "`class_weight` needs a model with one output. Give each output its `sample_weight`."
        )
    rows = zip(
        outputs,
        map(to_tensor, predictions),
        _targets_per_output(y, outputs),
        per_output(sample_weight, [output.name for output in outputs], "sample_weight"),
        strict=True,
    )
    for output, predicted, given, weights in rows:
        if output.needs_targets:
            head, floats = Head.of(predicted, output.loss), None
            if weights is not None:
                floats = as_floats(weights)
            weighting = Weighting(
                as_floats(given), predicted, head, output.loss, floats, notes.class_weights
            )
            target = Target(to_tensor(given), predicted.shape, head, weighting.axis, weights)
            notes.targets.setdefault(id(output), target)
            yield output, weighting


def compiled_loss(
    scoring: Scoring, y: Any, y_pred: Any, sample_weight: Any, penalties: Sequence[Tensor]
) -> Tensor:
    """The sum of the outputs' losses and the penalties. Each output's own mean is updated."""
    notes, scope = current_notes.get() or Notes(), current_scope()
    terms, totals, rows = [], [], None
    for output, weighting in _weighted_outputs(scoring, y, y_pred, sample_weight, notes):
        if output.loss is None:
            continue
        with _naming_errors(f"The loss {output.loss.name!r}", output):
            if scope and weighting.head.probabilities and not weighting.head.logits:
                refuse_linear_output(weighting.y_pred, scope.weights)
            loss = weighting.apply(output.loss, functools.partial(_loss, output.loss))
        rows = row_count(weighting.y_true) if rows is None else rows
        total = _times_rows(ops.mean(loss), rows)
        if output.name in scoring.parts:
            scoring.parts[output.name]._report(Measurement([total, rows]))
        terms.append(_scaled(ops.sum(loss), output.loss_weight))
        totals.append(_scaled(total, output.loss_weight))
    if penalties:
        rows = row_count(to_tensor(_tree.flatten(y_pred)[0])) if rows is None else rows
        terms.append(functools.reduce(ops.add, penalties))
        totals.append(_times_rows(terms[-1], rows))
    if not terms:
        raise ValueError(
            "The model has no loss. Give `compile` one, or call `add_loss` in a layer."
        )
    notes.measurement = Measurement([functools.reduce(ops.add, totals), rows])
    return to_tensor(functools.reduce(ops.add, terms))


def track_loss(tracker: Mean, loss: Any, x: Any) -> None:
    """Adds a batch's loss to a mean in which each row counts alike."""
    notes = current_notes.get()
    if current_scope() and notes and notes.measurement and notes.loss is loss:
        tracker._report(notes.measurement)
    elif loss is not None:
        first = next(each for each in _tree.flatten(x) if each is not None)
        tracker.update_state(ops.mean(loss), ops.shape(first)[0])


def _loss(loss: Any, y_true: Tensor, y_pred: Tensor, weights: Any, head: Head) -> Any:
    return loss(y_true, y_pred, *([] if weights is None else [weights]))


def update_compiled_metrics(scoring: Scoring, y: Any, y_pred: Any, sample_weight: Any) -> None:
    """Gives each metric its own output, and weights only if it is among `weighted_metrics`."""
    if not scoring.metrics:
        return
    notes = current_notes.get() or Notes()
    for output, weighting in _weighted_outputs(scoring, y, y_pred, sample_weight, notes):
        for metric, is_weighted in output.metrics:
            apply = weighting.apply if is_weighted else weighting.apply_unweighted
            with _naming_errors(f"The metric {metric.name!r}", output):
                if isinstance(metric, EngineMetric) and is_built_in(type(metric).update_state):
                    metric._report(apply(metric, metric._measure))
                else:
                    _update(metric, *apply(metric, functools.partial(_arguments, metric)))


def _arguments(metric: Metric, y_true: Tensor, y_pred: Tensor, weights: Any, head: Head) -> Any:
    def try_out(targets: Tensor, predictions: Tensor) -> None:
        rehearse(metric, functools.partial(_update, metric, targets, predictions))

    return targets_for(try_out, y_true, y_pred), y_pred, weights


def _update(metric: Metric, y_true: Any, y_pred: Any, weights: Any = None) -> None:
    asks = "sample_weight" in parameter_names(type(metric).update_state)
    options = {"sample_weight": weights} if asks or weights is not None else {}
    metric.update_state(y_true, y_pred, **options)


class CompiledMetrics(Metric):
    """All the metrics that `compile` was given, as one, which is how a step meets them."""

    def __init__(self, members: Callable[[], list[Metric]], update: Callable[..., None]) -> None:
        super().__init__(name="compile_metrics")
        self._members, self._update = members, update

    @property
    def metrics(self) -> list[Metric]:
        """The means of the outputs' losses, if there are several, and then the metrics."""
        return self._members()

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        self._update(y_true, y_pred, sample_weight)

    def result(self) -> dict[str, Any]:
        return results_of(self.metrics)

    def reset_state(self) -> None:
        for metric in self.metrics:
            metric.reset_state()


def results_of(metrics: Sequence[Metric]) -> dict[str, Any]:
    """The result of each by its name, or under the keys of its dict."""
    results: dict[str, Any] = {}
    for metric in metrics:
        result = metric.result()
        results.update(result if isinstance(result, Mapping) else {metric.name: result})
    return results

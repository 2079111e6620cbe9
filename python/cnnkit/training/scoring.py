"""The graph from a model's outputs and targets to its loss and metrics."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from cnnkit import _tree, ops
from cnnkit.losses.linear_outputs import refuse_linear_output
from cnnkit.metrics.head import Head
from cnnkit.metrics.metric import Measurement
from cnnkit.ops.scope import tracing
from cnnkit.ops.tensor import Tensor
from cnnkit.training.labels import ClassWeights
from cnnkit.training.objective import Output, Scoring, per_output
from cnnkit.training.weighting import Weighting


@dataclass
class Target:
    """One output's targets, with what they mean."""

    tensor: Tensor
    output_shape: tuple[Any, ...]
    head: Head
    class_axis: int | None
    sample_weight: Tensor | None


@dataclass
class Scores:
    """The loss to lower, and a measurement for each of a `Scoring`'s logged values."""

    loss: Any
    measurements: list[Measurement]
    targets: list[Target] = field(default_factory=list)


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
    if y is not None and not isinstance(y, Mapping):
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


def _times_rows(loss: Any, batch: Tensor) -> Any:
    """A batch's loss times its row count, which sums to an epoch's."""
    if loss.value.op == "mean":
        # As a plain sum over the rows, it does not have to wait for the rest of the batch.
        terms = Tensor(loss.value.inputs[0])
        if terms.shape[0] is None and None not in terms.shape[1:]:
            each_row = math.prod(extent or 1 for extent in terms.shape[1:])
            return ops.sum(terms) if each_row == 1 else ops.sum(terms) / each_row
    return loss * ops.shape(batch)[0]


def _scaled(value: Any, factor: float) -> Any:
    return value if factor == 1 else value * factor


def score(
    scoring: Scoring,
    trace: Any,
    batch: Tensor,
    y: Any,
    sample_weight: Any,
    class_weights: ClassWeights | None = None,
) -> Scores:
    """Traces the losses and metrics. `batch` is any input; `y` and the weights are placeholders."""
    outputs = scoring.outputs
    if class_weights and len(outputs) > 1:
        raise ValueError(
            "`class_weight` needs a model with one output. Give each output its `sample_weight`."
        )
    rows = zip(
        outputs,
        trace.outputs,
        _targets_per_output(y, outputs),
        per_output(sample_weight, [output.name for output in outputs], "sample_weight"),
        strict=True,
    )
    terms, totals, each_loss, each_metric, targets = [], [], [], [], []
    with tracing():
        for output, y_pred, y_true, weights in rows:
            if not output.needs_targets:
                continue
            head = Head.of(y_pred, output.loss)
            weighting = Weighting(y_true, y_pred, head, output.loss, weights, class_weights)
            targets.append(Target(y_true, y_pred.shape, head, weighting.axis, weights))
            if output.loss is not None:
                with _naming_errors(f"The loss {output.loss.name!r}", output):
                    if head.probabilities and not head.logits:
                        refuse_linear_output(y_pred, trace.scope.weights)
                    loss = weighting.apply(output.loss, functools.partial(_loss, output.loss))
                each_loss.append(_times_rows(ops.mean(loss), batch))
                terms.append(_scaled(ops.sum(loss), output.loss_weight))
                totals.append(_scaled(each_loss[-1], output.loss_weight))
            for metric, is_weighted in output.metrics:
                with _naming_errors(f"The metric {metric.name!r}", output):
                    each_metric.append(
                        weighting.apply(metric, metric._measure)
                        if is_weighted
                        else metric._measure(y_true, y_pred, None, head)
                    )
        if trace.losses:
            terms.append(functools.reduce(ops.add, trace.losses))
            totals.append(_times_rows(terms[-1], batch))
        if not terms:
            raise ValueError(
                "The model has no loss. Give `compile` one, or call `add_loss` in a layer."
            )
        totals = [functools.reduce(ops.add, totals), *(each_loss if len(each_loss) > 1 else [])]
        measurements = [Measurement([total]) for total in totals] + each_metric
        return Scores(functools.reduce(ops.add, terms), measurements, targets)


def _loss(loss: Any, y_true: Tensor, y_pred: Tensor, weights: Any, head: Head) -> Any:
    return loss(y_true, y_pred, *([] if weights is None else [weights]))

"""The area under the ROC or precision-recall curve."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnkit import ops
from cnnkit._arguments import check_choice, check_integer, check_number
from cnnkit.losses.loss import aligned_weights
from cnnkit.metrics.confusion import one_column
from cnnkit.metrics.head import Head, class_probabilities
from cnnkit.metrics.metric import EngineMetric, Measurement, ratio
from cnnkit.metrics.score_table import ScoreTable
from cnnkit.ops.tensor import Tensor

#: Past this many scores, they are counted in fine bins.
EXACT_SCORES = 2**22

_HEIGHTS: dict[str, Any] = {
    "interpolation": lambda a, b: (a + b) / 2,
    "minoring": np.minimum,
    "majoring": np.maximum,
}


@dataclass
class _State:
    tables: list[ScoreTable]
    running_value: float = 0.0
    running_count: int = 0


class AUC(EngineMetric):
    """The area under the ROC curve or, with `curve="PR"`, the average precision.

    By default every distinct score is a threshold, as in scikit-learn. Given `num_thresholds`,
    `thresholds` or another `summation_method`, it is Keras's approximation at fixed thresholds. On
    a two-unit softmax it scores class 1. It is 0 if the targets lack the classes to draw a curve.

    Args:
        multi_label: Averages the areas of the last axis's labels, instead of pooling their scores.
        label_weights: A weight for each label.
        from_logits: Applies a sigmoid before comparing with fixed thresholds.
    """

    _direction = "up"

    def __init__(
        self,
        num_thresholds: int | None = None,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: Any = None,
        thresholds: Any = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: Any = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(name, dtype)
        self.curve = check_choice(curve, "curve", ("roc", "pr")).upper()
        self.summation_method = check_choice(summation_method, "summation_method", _HEIGHTS)
        if num_labels and not multi_label:
            raise ValueError("AUC: `num_labels` needs `multi_label=True`.")
        self.multi_label = multi_label
        self.num_labels = num_labels
        self.label_weights = None if label_weights is None else np.asarray(label_weights).tolist()
        self.from_logits = from_logits
        self._given = None
        if thresholds is not None:
            self._given = inner = sorted(check_number(t, "thresholds", 0, 1) for t in thresholds)
        elif num_thresholds is not None or self.summation_method != "interpolation":
            count = (
                200
                if num_thresholds is None
                else check_integer(num_thresholds, "num_thresholds", 2)
            )
            inner = np.linspace(0, 1, count)[1:-1].tolist()
        else:
            inner = None
        self.thresholds = None if inner is None else [-1e-7, *inner, 1 + 1e-7]
        self.num_thresholds = self.thresholds and len(self.thresholds)

    def _measure(self, y_true: Tensor, y_pred: Tensor, weights: Any, head: Head) -> Measurement:
        y_true, scores = head.classes_last(y_true, y_pred)
        one_class = head.is_two_class(scores) and not (self.multi_label or self.label_weights)
        labels = head.indicators(y_true, scores, one_class)
        weights = head.without_ignored(y_true, scores, weights)
        if one_class and head.logits:
            # Their difference ranks as class 1's probability does, and never rounds to 0 or 1.
            scores = scores - one_column(scores, 0)
        if head.logits and head.exclusive and not (one_class or self.from_logits):
            scores = class_probabilities(scores)
        elif self.thresholds and (self.from_logits or head.logits):
            scores = ops.sigmoid(scores)
        if one_class:
            labels, scores = one_column(labels, 1), one_column(scores, 1)
        for name, count in (
            ("num_labels", self.num_labels),
            ("label_weights", len(self.label_weights or ())),
        ):
            if count and count != scores.shape[-1]:
                raise ValueError(
                    f"`{name}` is for {count} labels, but predictions have shape {scores.shape}."
                )
        if weights is None:
            return Measurement([], (scores, labels))
        weights = aligned_weights(weights, scores)
        return Measurement([], (ops.where(weights, scores, 0), labels, weights))

    def _add(self, state: Any, totals: list[Any], samples: Any) -> Any:
        scores, labels, *given = samples
        weights = given[0] if given else np.float32(1)
        if self.label_weights and not self.multi_label:
            weights = weights * np.float32(self.label_weights)
        columns = scores.shape[-1] if self.multi_label and scores.ndim > 1 else 1
        if state is None:
            cuts = None if self.thresholds is None else np.array(self.thresholds, np.float32)
            state = _State([ScoreTable(EXACT_SCORES // columns, cuts) for _ in range(columns)])
        if (is_unknown := np.isnan(labels) & (weights != 0)).any():
            scores = np.where(is_unknown, np.nan, scores)
        parts = (
            scores.astype(np.float32, copy=False),
            (labels != 0) * weights,
            (labels == 0) * weights,
        )
        for table, *column in zip(
            state.tables, *(p.reshape(-1, columns).T for p in parts), strict=True
        ):
            table.add(*column)
        return state

    def _value(self, state: Any) -> Any:
        if any(table.has_nan for table in state.tables):
            return float("nan")
        curves = [table.weights_above() for table in state.tables]
        areas = np.array([self._area(*curve) for curve in curves])
        weights = np.array(self.label_weights if self.multi_label and self.label_weights else 1.0)
        # A label that has no curve says nothing of the model. Keras counts it as 0.
        counted = [
            bool(self.thresholds or (hits[-1] and (misses[-1] or self.curve == "PR")))
            for hits, misses in curves
        ]
        return float(ratio(np.sum(areas * weights), np.sum(weights * counted)))

    def _running_value(self, state: Any) -> Any:
        # Sorting after every batch would make an epoch quadratic.
        if state.tables[0].count > 1.25 * state.running_count:
            state.running_value, state.running_count = self._value(state), state.tables[0].count
        return state.running_value

    def _area(self, hits: Any, misses: Any) -> float:
        recall, precision = ratio(hits, hits[-1]), ratio(hits, hits + misses)
        if self.curve == "ROC":
            x, y = ratio(misses, misses[-1]), recall
        elif self.thresholds is None:
            return float(np.diff(recall) @ precision[1:])
        elif self.summation_method == "interpolation":
            return _interpolated_pr_area(hits, hits + misses)
        else:
            x, y = recall, precision
        return float(np.diff(x) @ _HEIGHTS[self.summation_method](y[:-1], y[1:]))

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "thresholds": self._given}
        # Left out rather than None, so that Keras can read the config and use its default.
        absent = [name for name in ("thresholds", "num_thresholds") if config.get(name) is None]
        return {name: value for name, value in config.items() if name not in absent}


def _interpolated_pr_area(hits: Any, predicted: Any) -> float:
    """The integral of precision over recall, if hits grow linearly between thresholds."""
    gained = np.diff(hits)
    slope = ratio(gained, np.diff(predicted))
    offset = hits[:-1] - slope * predicted[:-1]
    growth = np.where(predicted[:-1] > 0, ratio(predicted[1:], predicted[:-1]), 1.0)
    return float(ratio(np.sum(slope * (gained + offset * np.log(growth))), hits[-1]))

"""Metrics that sum or average a value."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from cnnkit import losses, ops
from cnnkit.losses.loss import aligned_weights, call_on_targets, name_of
from cnnkit.metrics.head import Head
from cnnkit.metrics.metric import EngineMetric, Measurement
from cnnkit.ops.tensor import Tensor, to_tensor
from cnnkit.serialization import deserialize_keras_object, is_built_in, serialize_keras_object


def _each_row(values: Tensor) -> Any:
    return ops.mean(values, list(range(1, values.ndim)))


def mean_parts(values: Tensor, sample_weight: Any) -> list[Any]:
    """The numerator and denominator of a mean. The latter is left out if it is the row count."""
    if sample_weight is not None:
        weights = aligned_weights(sample_weight, values)
        terms = values * weights
        spread = weights if weights.shape[:1] == terms.shape[:1] else weights * ops.ones_like(terms)
        return [ops.sum(_each_row(terms)), ops.sum(_each_row(spread))]
    total = ops.sum(_each_row(values))
    count = values.shape[0] if values.ndim else 1
    return [total] if count is None else [total, to_tensor(float(count))]


class Average(EngineMetric):
    """A metric whose totals come from `mean_parts`."""

    def _add(self, state: Any, totals: list[Any], samples: Any, rows: int) -> Any:
        total, count = state or (0.0, 0.0)
        return total + totals[0].item(), count + (totals[1].item() if len(totals) > 1 else rows)

    def _value(self, state: Any) -> Any:
        return state[0] / state[1] if state[1] else 0.0


class Mean(Average):
    """The weighted mean of the values given to `update_state`."""

    def update_state(self, values: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        """Takes in more values."""
        self._update(lambda: Measurement(mean_parts(to_tensor(values), sample_weight)))


class Sum(EngineMetric):
    """The weighted sum of the values given to `update_state`."""

    def update_state(self, values: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        """Takes in more values."""

        def measure() -> Measurement:
            terms = to_tensor(values)
            if sample_weight is not None:
                terms = terms * aligned_weights(sample_weight, terms)
            return Measurement([ops.sum(terms)])

        self._update(measure)

    def _value(self, state: Any) -> Any:
        return state[0].item()


class MeanMetricWrapper(Average):
    """The weighted mean of a function of `(y_true, y_pred, **kwargs)`."""

    def __init__(
        self, fn: Callable[..., Any], name: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(name or name_of(fn), dtype)
        self.fn = fn
        self._options = kwargs
        if isinstance(fn, losses.Loss) or is_built_in(fn):
            self._direction = "up" if "accuracy" in name_of(fn) else "down"

    def _measure(self, y_true: Tensor, y_pred: Tensor, weights: Any, head: Head) -> Measurement:
        options = self._options
        if inspect.isfunction(self.fn) and is_built_in(self.fn):
            name = self.fn.__name__
            if "accuracy" in name:
                y_true, y_pred = head.classes_last(y_true, y_pred)
            if name == "binary_accuracy":
                y_pred = head.scores(y_pred, [options.get("threshold", 0.5)])
            if "crossentropy" in name and head.logits:
                options = {**options, "from_logits": True}
        return Measurement(mean_parts(call_on_targets(self.fn, y_true, y_pred, options), weights))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **serialize_keras_object(self._options)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Any:
        return super().from_config(deserialize_keras_object(dict(config)))


class PlainMean(MeanMetricWrapper):
    """The mean of a built-in function that has no options."""

    _function: Any

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(type(self)._function, name, dtype)


class MeanSquaredError(PlainMean):
    """The mean of the squared errors."""

    _function = losses.mean_squared_error


class RootMeanSquaredError(MeanSquaredError):
    """The root of the mean of the squared errors."""

    def __init__(self, name: str = "root_mean_squared_error", dtype: Any = None) -> None:
        super().__init__(name, dtype)

    def _value(self, state: Any) -> Any:
        return math.sqrt(super()._value(state))


class MeanAbsoluteError(PlainMean):
    """The mean size of the errors."""

    _function = losses.mean_absolute_error


class MeanAbsolutePercentageError(PlainMean):
    """The mean size of the errors, in percent of the targets."""

    _function = losses.mean_absolute_percentage_error


class MeanSquaredLogarithmicError(PlainMean):
    """The mean squared error of log(1 + y)."""

    _function = losses.mean_squared_logarithmic_error


class KLDivergence(PlainMean):
    """The Kullback-Leibler divergence of the predictions from the targets."""

    _function = losses.kl_divergence


class Hinge(PlainMean):
    """The mean margin loss."""

    _function = losses.hinge


class BinaryCrossentropy(MeanMetricWrapper):
    """The mean cross-entropy of independent yes-or-no outputs."""

    def __init__(
        self,
        name: str = "binary_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
    ) -> None:
        options = {"from_logits": from_logits, "label_smoothing": label_smoothing}
        super().__init__(losses.binary_crossentropy, name, dtype, **options)


class CategoricalCrossentropy(MeanMetricWrapper):
    """The mean cross-entropy with one-hot targets."""

    def __init__(
        self,
        name: str = "categorical_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
        axis: int = -1,
    ) -> None:
        options = {"from_logits": from_logits, "label_smoothing": label_smoothing, "axis": axis}
        super().__init__(losses.categorical_crossentropy, name, dtype, **options)


class SparseCategoricalCrossentropy(MeanMetricWrapper):
    """The mean cross-entropy with class numbers, other than `ignore_class`."""

    def __init__(
        self,
        name: str = "sparse_categorical_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
    ) -> None:
        options = {"from_logits": from_logits, "ignore_class": ignore_class, "axis": axis}
        super().__init__(losses.sparse_categorical_crossentropy, name, dtype, **options)

    def _measure(self, y_true: Tensor, y_pred: Tensor, weights: Any, head: Head) -> Measurement:
        loss = losses.SparseCategoricalCrossentropy(**self._options)
        counted = loss._counted(y_true, y_pred.ndim - 1)
        if counted is not None:
            weights = counted if weights is None else counted * aligned_weights(weights, counted)
        return super()._measure(y_true, y_pred, weights, head)

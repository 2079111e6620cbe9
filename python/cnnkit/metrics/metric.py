"""The base classes of metrics."""

from typing import Any, NamedTuple

import numpy as np

from cnnkit import ops
from cnnkit._arguments import check_float32
from cnnkit._configurable import Configurable
from cnnkit._naming import snake_case
from cnnkit.losses.loss import stored_arguments
from cnnkit.metrics.head import Head
from cnnkit.ops.scope import current_scope, tracing
from cnnkit.ops.tensor import Array, Tensor, evaluate, to_tensor
from cnnkit.ops.weight import Weight


def _dtype_name(dtype: Any) -> str:
    if dtype is None or isinstance(dtype, dict):
        check_float32(dtype)
        return "float32"
    return np.dtype(dtype).name


def _leaves(nest: Any) -> list[Any]:
    """What lists and dicts hold, even dicts whose keys cannot be sorted."""
    if not isinstance(nest, dict | list | tuple):
        return [nest]
    parts = nest.values() if isinstance(nest, dict) else nest
    return [leaf for part in parts for leaf in _leaves(part)]


class Metric(Configurable):
    """The base of metrics that keep state across batches.

    A subclass makes its state with `add_variable`, and defines `update_state` and `result` in
    `ops`. `fit` calls `update_state` on each batch's arrays, so a plain function of
    `(y_true, y_pred)`, which runs inside the engine, is faster where it will do.
    """

    #: "up" if higher is better, "down" if lower is.
    _direction: str | None = None

    def __init__(self, dtype: Any = None, name: str | None = None) -> None:
        self.dtype = _dtype_name(dtype)
        self.name = name or snake_case(type(self).__name__)
        self._variables: list[Weight] = []

    def add_variable(
        self,
        shape: Any = (),
        initializer: Any = "zeros",
        dtype: Any = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Weight:
        """Makes a piece of state, which `reset_state` sets to zero.

        It reads as `dtype`, and is held as float32. `aggregation` is a hint for other engines.
        """
        initializer = "zeros" if initializer is None else initializer
        variable = Weight(initializer, shape, dtype, trainable=False, name=name)
        self._variables.append(variable)
        return variable

    def add_weight(
        self, shape: Any = (), initializer: Any = None, dtype: Any = None, name: str | None = None
    ) -> Weight:
        """Another name for `add_variable`."""
        return self.add_variable(shape, initializer, dtype, name=name)

    @property
    def variables(self) -> list[Weight]:
        """Its own, and those of the metrics that it holds."""
        held = [each for metric in self._held(Metric) for each in metric.variables]
        return list({id(each): each for each in [*self._own_variables(), *held]}.values())

    def _own_variables(self) -> list[Weight]:
        # A layer's weight that the metric only watches has a path, and is no state of its own.
        return [each for each in self._held(Weight) if each.path == each.name]

    def _held(self, kind: type) -> list[Any]:
        """What its attributes hold of a kind, also in lists and dicts."""
        return [each for each in _leaves(vars(self)) if isinstance(each, kind)]

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Takes in a batch, usually as `(y_true, y_pred, sample_weight=None)`."""
        raise NotImplementedError(f"{type(self).__name__} must define `update_state`.")

    def result(self) -> Any:
        """The value over all batches since the last reset."""
        raise NotImplementedError(f"{type(self).__name__} must define `result`.")

    def reset_state(self) -> None:
        """Forgets all batches."""
        for variable in self._own_variables():
            variable.assign(np.zeros(variable.shape))
        for part in self._held(Metric):
            part.reset_state()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes in a batch and returns the result."""
        self.update_state(*args, **kwargs)
        return self.result()

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes a like metric."""
        return stored_arguments(self, "name", "dtype")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"


class Measurement(NamedTuple):
    """What the engine computes for a metric: sums over the rows, and values kept row by row."""

    totals: list[Any]
    samples: tuple[Any, ...] = ()


class EngineMetric(Metric):
    """A metric that a program computes along with the loss.

    Its state is a value that `_add` builds up, so that each run can keep one of its own.
    """

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self._state: Any = None

    def _measure(self, y_true: Tensor, y_pred: Tensor, weights: Any, head: Head) -> Measurement:
        raise NotImplementedError

    def _add(self, state: Any, totals: list[Any], samples: Any, rows: int) -> Any:
        """`state` (None when empty) with the results of `_measure` over `rows` more rows."""
        return totals if state is None else [a + b for a, b in zip(state, totals, strict=True)]

    def _value(self, state: Any) -> Any:
        """A float or an array."""
        raise NotImplementedError

    def _running_value(self, state: Any) -> Any:
        """`_value` in the middle of a run, which may lag if that is costly."""
        return self._value(state)

    def _update(self, measure: Any) -> None:
        scope = current_scope()
        if scope and scope.rehearsal:
            return
        if scope:
            raise TypeError(
                f"{type(self).__name__} keeps state, so it cannot be used inside a function or "
                "layer that is traced. Pass the metric itself to `compile`."
            )
        with tracing():
            measurement = measure()
        totals, samples = evaluate(measurement)
        flat = [np.array(total, np.float64).ravel() for total in totals]
        self._state = self._add(self._state, flat, [np.asarray(each) for each in samples], 0)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Takes in a batch of targets and predictions."""

        def measure() -> Measurement:
            targets, predictions = to_tensor(y_true), to_tensor(y_pred)
            if not predictions.ndim:
                targets, predictions = ops.ravel(targets), ops.ravel(predictions)
            head = Head(exclusive=_looks_like_two_classes(targets, predictions))
            return self._measure(targets, predictions, sample_weight, head)

        self._update(measure)

    def result(self) -> Any:
        return np.array(0.0 if self._state is None else self._value(self._state)).view(Array)

    def reset_state(self) -> None:
        super().reset_state()
        self._state = None


def _looks_like_two_classes(y_true: Tensor, y_pred: Tensor) -> bool:
    """Arrays do not say that they came from a two-unit softmax, but their rows sum to 1."""
    if y_pred.ndim < 2 or y_pred.shape[-1] != 2:
        return False
    paired = [each for each in (y_true, y_pred) if each.shape == y_pred.shape]
    return all(np.allclose(np.asarray(each).sum(-1), 1, atol=1e-4) for each in paired)

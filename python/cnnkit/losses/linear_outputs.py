"""Outputs without an activation, where a cross-entropy expects probabilities."""

from collections.abc import Mapping
from typing import Any

from cnnkit._warnings import warn
from cnnkit.ops.tensor import Tensor, TensorLike, apply
from cnnkit.ops.weight import Weight

_ADVICE = "End the model in softmax or sigmoid, or pass `from_logits=True`."
#: The version of a variable that has been neither trained nor assigned.
_FIRST_VERSION = 1


def _last_layer(y_pred: Tensor) -> tuple[Tensor, Any] | None:
    """The input and the variable of the layer whose bare result `y_pred` is, unless that layer only
    mixes probabilities, as in an ensemble."""
    inputs = apply("linear_source", y_pred).value.inputs
    sources = [apply("before_rearranging", Tensor(each)) for each in inputs]
    variables = [each.value.variable for each in sources[1:] if each.value.variable]
    if not variables:
        return None
    x, variable = sources[0], variables[0]
    mixes = apply("holds_probabilities", x).value.constant and _may_mix(variable.numpy())
    return None if mixes else (x, variable)


def _may_mix(values: Any) -> bool:
    """Whether the values are a kernel without negative entries."""
    return bool(values.ndim > 1 and values.min() >= 0)


def warn_of_linear_output(y_pred: TensorLike) -> None:
    """Warns if nothing in the graph keeps `y_pred` from 0 to 1."""
    if isinstance(y_pred, Tensor) and _last_layer(y_pred):
        warn(
            "A cross-entropy expects probabilities, but the output has no activation, so what "
            f"lies outside 0 to 1 is clipped and has no gradient. {_ADVICE}"
        )


def refuse_linear_output(y_pred: Tensor, weights: Mapping[int, Weight]) -> None:
    """Raises if the last layer's weights cannot have been chosen to give probabilities either."""
    layer = _last_layer(y_pred)
    if not layer:
        return
    x, variable = layer
    weight, values = weights.get(variable.id), variable.numpy()
    is_free = weight is not None and weight.trainable and weight.constraint is None
    totals = values.reshape(-1, values.shape[-1]).sum(0)
    averages = _may_mix(values) and 0 < totals.max() < 1.001
    # A layer after a softmax may learn to mix the classes, as in a model of label noise.
    if is_free and variable.version == _FIRST_VERSION and not averages and x.value.op != "softmax":
        raise ValueError(
            f"The output has no activation, but a cross-entropy expects probabilities. {_ADVICE}"
        )

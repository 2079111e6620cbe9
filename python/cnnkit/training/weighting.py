"""Weights for samples and pixels, wherever an output has its classes."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cnnkit import _core, ops
from cnnkit.metrics.head import Head
from cnnkit.ops.tensor import Tensor
from cnnkit.serialization import is_built_in
from cnnkit.training.labels import ClassWeights, weight_product

Measure = Callable[[Tensor, Tensor, Any, Head], Any]

#: The engine's ops that make new channels or compare them, always along the last axis.
_CHANNELS_LAST = ("conv", "dense", "matmul", "softmax")


def class_axis(output: Tensor, head: Head, loss: Any) -> int | None:
    """The axis of an output's units. None if it has none, as a mask may not."""
    if output.ndim < 2:
        return None
    if loss and loss._meaning.exclusive:
        return head.axis % output.ndim
    found = _channel_axis(output.value)
    return output.ndim - 1 if found is None and head.exclusive else found


def _channel_axis(value: _core.Value) -> int | None:
    """Follows the channels of the last layer that has any through what rearranges them."""
    shape, transposes = value.shape, []
    while value.op != "reshape" and not any(name in value.op for name in _CHANNELS_LAST):
        alike = [each for each in value.inputs if len(each.shape) == len(shape)]
        if not alike:
            break
        if value.op == "transpose":
            transposes.append(value.attributes["axes"])
        value = alike[0]
    axis = _reshaped_axis(value) if value.op == "reshape" else len(shape) - 1
    for axes in reversed(transposes):
        axis = None if axis is None else axes.index(axis)  # type: ignore[union-attr,arg-type]
    return axis


def _reshaped_axis(value: _core.Value) -> int | None:
    source, shape = value.inputs[0], value.shape
    before = _channel_axis(source)
    last, width = len(shape) - 1, 1 if before is None else source.shape[before]
    if shape[last] == 1 and source.op != "softmax":
        return last
    choices = (1, last) if before == 1 and len(source.shape) > 2 else (last, 1)
    # Otherwise a flat layer was folded into a picture, which may have one channel.
    fitting = (axis for extent in (width, 1) for axis in choices if shape[axis] == extent)
    return next(fitting, None if width == 1 or len(shape) > 2 else last)


def _is_ours(scorer: Any) -> bool:
    function = getattr(scorer, "fn", type(scorer))
    return is_built_in(type(scorer)) and is_built_in(function)


def _own_axis(scorer: Any) -> Any:
    loss = getattr(scorer, "fn", None)  # A metric may be made of a loss that has the option.
    return getattr(loss, "axis", getattr(scorer, "_options", {}).get("axis", -1))


class Weighting:
    """One output's targets, predictions and weights, as each loss or metric can take them."""

    def __init__(
        self,
        y_true: Tensor,
        y_pred: Tensor,
        head: Head,
        loss: Any,
        sample_weight: Any,
        class_weights: ClassWeights | None,
    ) -> None:
        self.y_true, self.y_pred, self.head = y_true, y_pred, head
        self.axis = axis = class_axis(y_pred, head, loss)
        if axis is None and class_weights and any(label > 1 for label, _ in class_weights.pairs):
            # Yes-or-no elements have no such class.
            self.axis = axis = y_pred.ndim - 1 if head.independent and y_pred.ndim > 1 else None
        is_last = y_pred.ndim == 1 or axis == y_pred.ndim - 1
        pixels = tuple(n for place, n in enumerate(y_pred.shape) if place != axis)
        with_unit_axis = tuple(1 if place == axis else n for place, n in enumerate(y_pred.shape))
        if axis and not is_last and getattr(sample_weight, "shape", None) == with_unit_axis:
            sample_weight = ops.squeeze(sample_weight, axis)
        self._weights = sample_weight
        if class_weights:
            tensors = (y_true, y_pred) if is_last else self._classes_last()
            by_class = class_weights.of(*tensors, head, head.ignored)
            self._weights = weight_product(by_class, sample_weight)
        is_by_pixel = class_weights or (sample_weight is not None and sample_weight.shape == pixels)
        self._needs_moving = bool(is_by_pixel) and not is_last

    def _classes_last(self) -> tuple[Tensor, Tensor]:
        y_true, y_pred = self.y_true, self.y_pred
        if self.axis is not None:
            return Head(axis=self.axis).classes_last(y_true, y_pred)
        is_aligned = y_true.ndim > y_pred.ndim
        return y_true if is_aligned else ops.expand_dims(y_true, -1), ops.expand_dims(y_pred, -1)

    def apply_unweighted(self, scorer: Any, measure: Measure) -> Any:
        """Like `apply`, for a metric that takes no weights."""
        return measure(self.y_true, self.y_pred, None, self.head)

    def apply(self, scorer: Any, measure: Measure) -> Any:
        """Has `measure` apply a loss or metric to targets, predictions, weights and a head."""
        y_true, y_pred, weights, head = self.y_true, self.y_pred, self._weights, self.head
        if not self._needs_moving:
            return measure(y_true, y_pred, weights, head)
        if _is_ours(scorer) and _own_axis(scorer) == -1:
            # It would average along a row of pixels before any weight could act.
            return measure(*self._classes_last(), weights, replace(head, axis=-1))
        while weights.ndim > y_pred.ndim - (self.axis is not None):
            weights = ops.squeeze(weights, -1)
        if self.axis is not None:
            # It may give a value for each element, or else one for each pixel.
            with contextlib.suppress(ValueError):
                return measure(y_true, y_pred, ops.expand_dims(weights, self.axis), head)
        return measure(y_true, y_pred, weights, head)

"""What a model's output means, as its activation and its loss tell it."""

from dataclasses import dataclass
from typing import Any

from cnnkit import ops
from cnnkit.ops.tensor import Tensor, apply
from cnnkit.serialization import is_built_in


@dataclass(frozen=True)
class Head:
    """How metrics should read an output. The default assumes nothing.

    Attributes:
        exclusive: The units are classes, of which a sample has one.
        independent: Each unit answers its own yes-or-no question.
        logits: The values are scores around 0 rather than probabilities.
        sparse: The loss takes class numbers.
        signed: Targets may be -1 for no.
        bounded: The loss has a minimum only for targets from 0 to 1.
        axis: Where the classes lie.
    """

    exclusive: bool = False
    independent: bool = False
    logits: bool = False
    sparse: bool = False
    signed: bool = False
    bounded: bool = False
    axis: int = -1

    @classmethod
    def of(cls, output: Tensor, loss: Any) -> "Head":
        """Reads the head of a traced output. `loss` may be None."""
        activation = apply("before_rearranging", output).value.op
        function = getattr(loss, "fn", None)
        name = function.__name__ if function and is_built_in(function) else ""
        options = getattr(loss, "_options", {}) if name else {}
        signed = name in ("hinge", "squared_hinge")
        exclusive = activation == "softmax" or "categorical" in name
        is_score = options.get("from_logits") or "hinge" in name
        return cls(
            exclusive=exclusive,
            independent=not exclusive and (activation == "sigmoid" or signed or "binary" in name),
            logits=bool(is_score) and activation not in ("softmax", "sigmoid"),
            sparse="sparse" in name,
            signed=signed,
            bounded=name in ("binary_crossentropy", "binary_focal_crossentropy"),
            axis=options.get("axis", -1) if "categorical" in name else -1,
        )

    def classes_last(self, y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
        """Targets and predictions with the classes along their last axis, and no as 0."""
        if self.signed:
            y_true = ops.greater(y_true, 0)
        if self.axis % y_pred.ndim == y_pred.ndim - 1:
            return y_true, y_pred
        if y_true.ndim == y_pred.ndim and y_true.shape[self.axis] in (1, y_pred.shape[self.axis]):
            y_true = ops.moveaxis(y_true, self.axis, -1)
        return y_true, ops.moveaxis(y_pred, self.axis, -1)

    def scores(self, y_pred: Tensor, thresholds: Any) -> Tensor:
        """What to compare with `thresholds`. One between 0 and 1 stands for a probability."""
        if not self.logits or not any(0 < threshold < 1 for threshold in thresholds):
            return y_pred
        return ops.softmax(y_pred) if self.exclusive else ops.sigmoid(y_pred)

    def indicators(self, y_true: Tensor, y_pred: Tensor, one_class: bool = False) -> Tensor:
        """Targets in the shape of `y_pred`, whose classes are last.

        Class numbers are taken only where they cannot be a mistake: under a sparse loss, or when
        `one_class` of a softmax is scored.
        """
        if (self.sparse or (self.exclusive and one_class)) and is_sparse(y_true, y_pred):
            labels = ops.squeeze(y_true, -1) if y_true.ndim == y_pred.ndim else y_true
            y_true = ops.equal(ops.expand_dims(labels, -1), ops.arange(y_pred.shape[-1]))
        return apply("aligned_targets", y_true, y_pred)

    def is_two_class(self, y_pred: Tensor) -> bool:
        """Whether the output is a yes-or-no answer spread over two units."""
        return self.exclusive and y_pred.ndim > 1 and y_pred.shape[-1] == 2


def is_sparse(y_true: Tensor, y_pred: Tensor) -> bool:
    """Whether the targets lack the class axis that the predictions have."""
    has_classes = y_pred.ndim > 1 and y_pred.shape[-1] != 1
    return has_classes and (y_true.ndim < y_pred.ndim or y_true.shape[-1] == 1)

"""What a model's output means, as its activation and its loss tell it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnnkit import ops
from cnnkit.losses.loss import weighted
from cnnkit.losses.meaning import Meaning
from cnnkit.ops.tensor import Tensor, apply


@dataclass(frozen=True)
class Head(Meaning):
    """How metrics should read an output. The default assumes nothing."""

    @classmethod
    def of(cls, output: Tensor, loss: Any) -> "Head":
        """Reads the head of a traced output. `loss` may be None."""
        declared = cls(**vars(loss._meaning)) if loss else cls()
        activation = apply("before_rearranging", output).value.op
        exclusive = declared.exclusive or activation == "softmax"
        return replace(
            declared,
            exclusive=exclusive,
            independent=not exclusive and (declared.independent or activation == "sigmoid"),
            logits=declared.logits and activation not in ("softmax", "sigmoid"),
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
        return class_probabilities(y_pred) if self.exclusive else ops.sigmoid(y_pred)

    def without_ignored(self, y_true: Tensor, y_pred: Tensor, weights: Any) -> Any:
        """`weights`, and 0 for rows of the ignored class if no unit stands for it."""
        if not self.ignores_void(y_pred):
            return weights
        labels = y_true if y_true.ndim == y_pred.ndim else ops.expand_dims(y_true, -1)
        return weighted(ops.not_equal(labels, self.ignored), weights)

    def ignores_void(self, y_pred: Tensor, axis: int = -1) -> bool:
        """Whether the loss ignores a label that is no class, such as -1 or 255."""
        return self.ignored is not None and not 0 <= self.ignored < (y_pred.shape[axis] or 0)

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


def class_probabilities(logits: Tensor) -> Any:
    """The softmax, in which a logit of infinity gives 1 rather than NaN."""
    return ops.softmax(ops.minimum(logits, np.finfo(np.float32).max))


def is_sparse(y_true: Tensor, y_pred: Tensor) -> bool:
    """Whether the targets lack the class axis that the predictions have."""
    has_classes = y_pred.ndim > 1 and y_pred.shape[-1] != 1
    return has_classes and (y_true.ndim < y_pred.ndim or y_true.shape[-1] == 1)

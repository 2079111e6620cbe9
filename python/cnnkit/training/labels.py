"""Targets as classes: their range, their counts and their weights."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from cnnkit import _core, _tree, ops
from cnnkit._arguments import check_number
from cnnkit._warnings import warn
from cnnkit.data.block import CHUNK_ELEMENTS, chunks
from cnnkit.metrics.head import Head, is_sparse
from cnnkit.ops.tensor import Tensor


def check_class_numbers(labels: Any, classes: int, ignored: int | None) -> None:
    """Refuses labels that are no class of a sparse loss."""
    if ignored is None:
        _core.check_labels(labels, classes)
        return
    for part in chunks(labels):
        try:
            _core.check_labels(np.where(part == ignored, 0, part), classes)
        except ValueError:
            # Once more on the whole array, so that the message names the right row.
            _core.check_labels(np.where(labels == ignored, 0, labels), classes)


def check_binary_targets(y: Any, weights: Any, axis: int | None) -> None:
    """Refuses other codes for no and yes than 0 and 1, such as -1, 2 or a mask's 255.

    A smaller excess passes, since resampling an image leaves one. So does whatever has a weight of
    zero, which is the way to leave out pixels that carry such a code.
    """
    # On a small batch these take a fifth of the time of `min` and `max`, but they may copy.
    is_small = y.size <= CHUNK_ELEMENTS
    low, high = (y.item(y.argmin()), y.item(y.argmax())) if is_small else (y.min(), y.max())
    if (low <= -1 or high >= 2) and weights is not None:
        weights = np.asarray(weights)
        if axis is not None and weights.shape[1:] == (*y.shape[1:axis], *y.shape[axis + 1 :]):
            y = np.moveaxis(y, axis, -1) if axis < y.ndim else y
        weighed = (weights != 0).reshape(weights.shape[: y.ndim] + (1,) * (y.ndim - weights.ndim))
        low, high = y.min(where=weighed, initial=1), y.max(where=weighed, initial=0)
    if low <= -1 or high >= 2:
        raise ValueError(
            f"A binary cross-entropy needs targets from 0 to 1, but they run from {low:g} to "
            f"{high:g}. Code two classes as 0 and 1, and divide a mask or image by 255. For more "
            'classes, use a softmax unit for each and "sparse_categorical_crossentropy".'
        )


def as_classes(y: Any, width: int, axis: int | None, head: Head) -> Any:
    """The class of each sample or pixel, from class numbers, one-hot rows or 0 and 1.

    Args:
        width: The number of units along the output's class axis, which is `axis` if it has one.
    """
    if width != 1 and not head.sparse and axis is not None and y.shape[axis:][:1] == (width,):
        return y.argmax(axis)
    return y > 0.5 if head.independent else y if head.exclusive else np.round(y)


def count_classes(classes: Any) -> Counter[float]:
    """How often each class occurs."""
    labels, counts = np.unique(classes, return_counts=True)
    return Counter(dict(zip(map(float, labels), counts.tolist(), strict=True)))


@dataclass(frozen=True)
class ClassWeights:
    """Pairs of a class and its weight. A class that is left out weighs 1."""

    pairs: tuple[tuple[int, float], ...]
    #: They came as a list, which must then cover every class.
    listed: bool = False

    @classmethod
    def parse(cls, given: Any) -> "ClassWeights | None":
        """Reads a dict or a list. An empty dict weighs nothing."""
        listed = isinstance(given, list | tuple | np.ndarray)
        if not listed and not hasattr(given, "items"):
            raise ValueError(
                f'`class_weight` must be a dict, a list or "balanced", but got {given!r}.'
            )
        pairs = []
        for key, weight in enumerate(given) if listed else given.items():
            # JSON turns a dict's keys into text.
            is_digits = isinstance(key, str) and key.removeprefix("-").isdecimal()
            if not (is_digits or isinstance(key, Real | np.bool_)) or not float(key).is_integer():
                raise ValueError(f"`class_weight` has the key {key!r}, which is no class number.")
            number = np.asarray(weight).item() if np.size(weight) == 1 else weight
            pairs.append((int(float(key)), check_number(number, f"class_weight[{key}]", 0)))
        return cls(tuple(sorted(pairs)), listed) if pairs or listed else None

    @classmethod
    def balanced(cls, counts: Mapping[float, int]) -> "ClassWeights | None":
        """Gives each class the same total weight, and the average sample a weight of 1."""
        share = sum(counts.values()) / max(len(counts), 1)
        return cls.parse({label: share / count for label, count in counts.items()})

    def of(self, y_true: Tensor, y_pred: Tensor, head: Head, ignored: int | None) -> Any:
        """The weight of each sample or pixel, given tensors whose classes are last."""
        width = y_pred.shape[-1] if y_pred.ndim > 1 else 1
        if width != 1:
            table = self._table(width or 0, ignored=ignored)
            if head.independent and len(table) > 2 and [key for key, _ in self.pairs] == [0, 1]:
                warn(
                    f"`class_weight` takes the {width} sigmoid units for classes, as Keras does, "
                    "and weighs the first two. To weigh each unit's no and yes instead, end the "
                    "model with `Reshape((-1, 1))`, and give the targets that shape."
                )
            if not is_sparse(y_true, y_pred):
                y_true = ops.argmax(y_true, -1)
            labels = y_true if y_true.ndim == y_pred.ndim else ops.expand_dims(y_true, -1)
            is_its_class = ops.equal(labels, np.arange(len(table)))
            return ops.sum(ops.where(is_its_class, np.array(table), 0), -1)
        if head.independent:
            no, yes = self._table(2, -1 if head.signed else 0)
            return ops.where(ops.greater(y_true, 0.5), yes, no)
        # One linear unit may predict any whole number, such as a grade.
        return self._look_up(y_true)

    def as_sample_weights(self, y: Any, sample_weight: Any) -> Any:
        """The weights for a user's step, in which only the targets can tell the classes."""
        labels = only_targets(y)
        if labels.ndim > 1:
            labels = ops.squeeze(labels, -1) if labels.shape[-1] == 1 else ops.argmax(labels, -1)
        return weight_product(self._look_up(labels), sample_weight)

    def _look_up(self, labels: Tensor) -> Any:
        classes, weights = np.array(self.pairs, np.float32).reshape(-1, 2).T
        matches = ops.equal(ops.expand_dims(ops.round(ops.cast(labels, "float32")), -1), classes)
        return ops.where(ops.any(matches, -1), ops.sum(ops.where(matches, weights, 0.0), -1), 1.0)

    def _table(self, classes: int, first: int = 0, ignored: int | None = None) -> list[float]:
        if self.listed and len(self.pairs) != classes:
            raise ValueError(
                f"`class_weight` lists {len(self.pairs)} weights, but there are {classes} classes."
            )
        table = [1.0] * classes
        for label, weight in self.pairs:
            if label == ignored:
                continue
            if not first <= label < classes:
                raise ValueError(
                    f"`class_weight` has the key {label}, but the classes are 0 to {classes - 1}."
                )
            table[max(label, 0)] = weight
        return table


def only_targets(y: Any) -> Any:
    """The one array or tensor of targets, from which `class_weight` reads the classes."""
    targets = [] if y is None else _tree.flatten(y)
    if len(targets) != 1:
        raise ValueError(
            f"`class_weight` needs one array of targets, but `y` has {len(targets)}. Give "
            "`sample_weight` instead."
        )
    return targets[0]


def weight_product(first: Any, second: Any) -> Any:
    """Two sets of weights as one. Their axes are the leading ones, and the second may be None."""
    if second is None:
        return first
    rank = max(first.ndim, second.ndim)
    first, second = (ops.expand_dims(x, list(range(x.ndim, rank))) for x in (first, second))
    return first * second

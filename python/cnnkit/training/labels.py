"""Targets as classes: their range, their counts and their weights."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from cnnkit import ops
from cnnkit._arguments import check_number
from cnnkit.metrics.head import Head, is_sparse
from cnnkit.ops.tensor import Tensor

_CHUNK_ELEMENTS = 2**22


def chunks(array: Any) -> Iterator[Any]:
    """The rows of an array, lazy or not, a bounded number at a time."""
    rows = max(1, _CHUNK_ELEMENTS // max(1, math.prod(array.shape[1:])))
    return (np.asarray(array[start : start + rows]) for start in range(0, len(array), rows))


def check_binary_targets(y: Any) -> None:
    """Refuses other codes for no and yes than 0 and 1, such as -1, 2 or a mask's 255.

    A smaller excess passes, since resampling an image leaves one.
    """
    low, high = y.min(), y.max()
    if low <= -1 or high >= 2:
        raise ValueError(
            f"A binary cross-entropy needs targets from 0 to 1, but they run from {low:g} to "
            f"{high:g}. Code two classes as 0 and 1, and divide a mask or image by 255. For more "
            'classes, use a softmax unit for each and "sparse_categorical_crossentropy".'
        )


def class_counts(y: Any, output_shape: tuple[Any, ...], head: Head) -> dict[float, int]:
    """How often each class occurs in targets, be they class numbers, one-hot rows or 0 and 1."""
    width = output_shape[head.axis] if len(output_shape) > 1 else 1
    one_hot = width != 1 and y.ndim == len(output_shape) and y.shape[head.axis] == width
    counts: dict[float, int] = {}
    for part in chunks(y):
        labels = part.argmax(head.axis) if one_hot else part
        if head.independent and not one_hot:
            labels = labels > 0.5
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
            counts[float(label)] = counts.get(float(label), 0) + int(count)
    return counts


@dataclass(frozen=True)
class ClassWeights:
    """Pairs of a class and its weight. A class that is left out weighs 1."""

    pairs: tuple[tuple[int, float], ...]
    #: They came as a list, which must then cover every class.
    listed: bool = False

    @classmethod
    def parse(cls, given: Any) -> "ClassWeights":
        """Reads a dict or a list."""
        listed = isinstance(given, list | tuple | np.ndarray)
        if not listed and not hasattr(given, "items"):
            raise ValueError(
                '`class_weight` must be a dict, a list or, in `fit`, "balanced", '
                f"but got {given!r}."
            )
        pairs = []
        for key, weight in enumerate(given) if listed else given.items():
            if not isinstance(key, Real | np.bool_) or not float(key).is_integer():
                raise ValueError(f"`class_weight` has the key {key!r}, which is no class number.")
            pairs.append((int(float(key)), check_number(weight, f"class_weight[{key}]", 0)))
        return cls(tuple(sorted(pairs)), listed)

    @classmethod
    def balanced(cls, counts: Mapping[float, int]) -> "ClassWeights":
        """Gives each class the same total weight, and the average sample a weight of 1."""
        share = sum(counts.values()) / len(counts)
        return cls.parse({label: share / count for label, count in counts.items()})

    def of(self, y_true: Tensor, y_pred: Tensor, head: Head) -> Any:
        """The weight of each sample or pixel."""
        y_true, y_pred = head.classes_last(y_true, y_pred)
        width = y_pred.shape[-1] if y_pred.ndim > 1 else 1
        if width != 1:
            table = self._table(width or 0)
            if not is_sparse(y_true, y_pred):
                y_true = ops.argmax(y_true, -1)
            labels = y_true if y_true.ndim == y_pred.ndim else ops.expand_dims(y_true, -1)
            return ops.sum(ops.equal(labels, np.arange(len(table))) * np.array(table), -1)
        if head.independent:
            no, yes = self._table(2, -1 if head.signed else 0)
            return ops.where(ops.greater(y_true, 0.5), yes, no)
        # One linear unit may predict any whole number, such as a grade.
        labels, weights = ops.round(y_true), ops.ones_like(y_true)
        for label, weight in self.pairs:
            weights = ops.where(ops.equal(labels, label), weight, weights)
        return weights

    def _table(self, classes: int, first: int = 0) -> list[float]:
        if self.listed and len(self.pairs) != classes:
            raise ValueError(
                f"`class_weight` lists {len(self.pairs)} weights, but there are {classes} classes."
            )
        table = [1.0] * classes
        for label, weight in self.pairs:
            if not first <= label < classes:
                raise ValueError(
                    f"`class_weight` has the key {label}, but the classes are 0 to {classes - 1}."
                )
            table[max(label, 0)] = weight
        return table

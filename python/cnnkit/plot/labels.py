"""Labels of any values, and which of them each prediction stands for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnnkit._warnings import warn

_NAME_THE_CLASSES = "List every label in `class_names`, in the order of the model's classes."


@dataclass
class Outcomes:
    """Labels and predictions as class numbers.

    Attributes:
        cut: The score above which a single unit was read as the second class, if there was one.
    """

    truth: NDArray[np.intp]
    predicted: NDArray[np.intp]
    names: list[str]
    cut: float | None = None


class Labels:
    """True labels beside predictions.

    Args:
        y_true: A label or a row of 0 and 1 for each sample.
        y_pred: A label, a score or a row of scores for each.
        class_names: A name for each class in the model's order, or a dict from label to name.
        cut: Where a single score divides the classes, if the model has told.
    """

    def __init__(
        self, y_true: Any, y_pred: Any, class_names: Any, cut: float | None = None
    ) -> None:
        self._truth, self._predicted = _table(y_true, "y_true"), _table(y_pred, "y_pred")
        widths = self._truth.shape[1], self._predicted.shape[1]
        if len(self._truth) != len(self._predicted) or 1 < min(widths) < max(widths):
            raise ValueError(
                f"y_true and y_pred need the same samples and classes, "
                f"but have the shapes {np.shape(y_true)} and {np.shape(y_pred)}."
            )
        #: The number of classes, if there is a column for each.
        self._width = max(widths) if max(widths) > 1 else None
        self._names = read_names(class_names)
        self._headings = [list(y.columns) for y in (y_pred, y_true) if hasattr(y, "columns")]
        categories = getattr(getattr(y_true, "dtype", None), "categories", None)
        self._categories = [] if categories is None else categories.tolist()
        self._is_rows = widths[0] > 1
        self._labels = self._truth.argmax(axis=1) if self._is_rows else self._truth[:, 0]
        self._present = _distinct(self._labels)
        # A model that learnt -1 and 1 by squared error does not divide them at 0.5.
        self._known_cut = None if cut and -1 in self._present else cut

    def outcomes(self, threshold: float | None) -> Outcomes:
        """One true and one predicted class for each sample."""
        if self._is_rows and not self._has_one_class_each():
            raise ValueError(
                "y_true has rows with several labels or none, but this plot needs one class for "
                "each sample. Draw one label at a time: `y_true[:, k]` and `y_pred[:, k]`."
            )
        column, cut = self._predicted[:, 0], None
        if self._predicted.shape[1] > 1:
            classes = self._classes(self._width)
            predicted = self._predicted.argmax(axis=1)
            if threshold is not None:
                raise ValueError("`threshold` is for one score a sample, such as `y_pred[:, 1]`.")
        elif (threshold, self._known_cut) != (None, None) or self._holds_scores(column):
            classes = self._classes(2)
            cut = self._cut(column) if threshold is None else threshold
            predicted = (column > cut).astype(np.intp)
        else:
            classes, predicted = self._read_labels(column)
        return Outcomes(self._numbers(classes), predicted, self._named(classes), cut)

    def against_the_rest(self) -> tuple[NDArray[np.bool_], NDArray[Any], list[str]]:
        """For each class: which samples have it, their scores for it, and its name."""
        if _is_text(self._predicted):
            raise ValueError("A curve needs scores, as from `predict_proba`, but got labels.")
        largest = float(np.finfo(np.float32).max)
        scores = self._predicted.astype(np.float64).clip(-largest, largest)
        classes = self._classes(max(2, scores.shape[1]))
        if self._is_rows and not self._has_one_class_each():
            if scores.shape[1] == 1:
                raise ValueError("y_true has several labels a sample, but y_score has one score.")
            return self._truth > 0.5, scores, self._named(classes)
        if scores.shape[1] == 1:
            scores = np.hstack([-scores, scores])
        elif scores.min() < 0 or scores.max() > 1:
            # A logit means something only beside the others of its row.
            scores -= scores.max(axis=1, keepdims=True)
            scores -= np.logaddexp.reduce(scores, axis=1, keepdims=True)
        truth = self._numbers(classes)[:, None] == np.arange(len(classes))
        return truth, scores, self._named(classes)

    def _has_one_class_each(self) -> bool:
        """True of one-hot rows, also smoothed, mixed or coded as -1 and 1."""
        return bool(np.allclose(self._truth.astype(float).clip(0).sum(axis=1), 1, atol=0.01))

    def _classes(self, count: int | None) -> list[Any]:
        """The labels in the order of the model's classes, of which there are `count` if known."""
        present = self._present
        if self._is_rows:
            present = list(range(self._truth.shape[1]))
        elif stated := self._stated_order(count):
            return stated
        if count is None and isinstance(self._names, list):
            count = len(self._names)
        if count is None:
            return present
        # Class numbers come first, as they do for a sparse loss.
        candidates: list[Any] = [range(count), present, range(1, count + 1), (-1, 1), (-1, 0, 1)]
        if self._labels.dtype == bool:
            candidates.insert(0, (False, True))
        for classes in candidates:
            if len(classes) == count and set(present) <= set(classes):
                return list(classes)
        problem = f"y_true has the {len(present)} label(s) {present!r:.200}, but the predictions "
        if len(present) > count:
            raise ValueError(f"{problem}or `class_names` have only {count} classes.")
        raise ValueError(
            f"{problem}have {count} classes, so it is unclear which is which. {_NAME_THE_CLASSES}"
        )

    def _stated_order(self, count: int | None) -> list[Any] | None:
        """The classes, if the names, a table's headings or pandas's categories list them."""
        for listing in (self._names or (), *self._headings, self._categories):
            if not set(self._present) <= set(listing) or count not in (None, len(listing)):
                continue
            listed, numbers = list(listing), list(range(len(listing)))
            is_heading = any(listing is each for each in self._headings)
            if set(listed) == set(numbers) and not is_heading:
                return sorted(listed)
            if listing is self._categories and count and listed != _distinct(listed):
                warn(
                    f"The scores are read in the order of y_true's categories, {listed}, but "
                    f"scikit-learn would sort them. {_NAME_THE_CLASSES}"
                )
            return listed
        return None

    def _holds_scores(self, column: NDArray[Any]) -> bool:
        if column.dtype.kind != "f" or set(_distinct(column)) <= set(self._present):
            return False
        if (column != column.round()).any() or np.isinf(column).any():
            return True
        # Whole numbers are labels, unless they look like logits or a saturated sigmoid.
        is_binary = max(len(self._present), len(self._names or ()), self._width or 0) <= 2
        return is_binary and bool(column.min() < 0 or column.max() <= 1)

    def _cut(self, scores: NDArray[Any]) -> float:
        if self._known_cut is not None:
            return self._known_cut
        low, high = scores.min(), scores.max()
        if low >= 0 and high <= 1:
            return 0.5
        if low > -0.5 and 0.5 < high < 1.5 and -1 not in self._present:
            warn(
                f"The scores run from {low:.3g} to {high:.3g}, and are cut at 0 as logits. If they "
                "estimate 0 and 1, pass `threshold=0.5`."
            )
        return 0.0

    def _read_labels(self, column: NDArray[Any]) -> tuple[list[Any], NDArray[np.intp]]:
        """Predictions that are labels or, as from `argmax`, class numbers."""
        if column.dtype == bool:
            return self._classes(2), column.astype(np.intp)
        guessed, seen = _distinct(column), self._present
        is_alike = _is_text(column) == _is_text(self._labels) and not self._is_rows
        if is_alike and not set(guessed) <= set(seen) and not self._are_numbers(guessed, seen):
            self._present = _distinct([*seen, *guessed])
        classes = self._classes(self._width)
        if _is_text(column) and not is_alike and set(guessed) <= set(self._named(classes)):
            return classes, _places(column, self._named(classes))
        if set(guessed) <= set(classes):
            return classes, _places(column, classes)
        if not set(guessed) <= set(range(len(classes))):
            raise ValueError(
                f"y_pred has {guessed!r:.200}, which are neither among the labels {classes!r:.200} "
                f"nor numbers for them. {_NAME_THE_CLASSES}"
            )
        return classes, column.astype(np.intp)

    def _are_numbers(self, guessed: list[Any], seen: list[Any]) -> bool:
        """Whether predictions that are not all true labels count the classes from 0 instead."""
        count = len(self._names or self._categories or seen)
        if count < 2 or not set(guessed) <= set(range(count)) or set(seen) <= set(range(count)):
            return False
        if self._names or self._categories or seen[0] < 0 or not set(guessed) & set(seen):
            return True
        warn(
            f"y_true has the labels {seen!r:.100}, and y_pred's {guessed!r:.100} are read as "
            "labels too. If they come from `argmax`, pass the scores themselves."
        )
        return False

    def _numbers(self, classes: list[Any]) -> NDArray[np.intp]:
        return _places(self._labels, classes)

    def _titles(self, classes: list[Any]) -> list[Any]:
        names = self._names
        if isinstance(names, Mapping):
            return [names.get(label, names.get(str(label), label)) for label in classes]
        if names is None:
            is_table = self._is_rows and self._headings
            return self._headings[-1] if is_table else classes
        if len(names) != len(classes):
            raise ValueError(f"There are {len(classes)} classes, but {len(names)} `class_names`.")
        return names

    def _named(self, classes: list[Any]) -> list[str]:
        return [
            str(int(title) if isinstance(title, float) and title.is_integer() else title)
            for title in self._titles(classes)
        ]


def read_names(class_names: Any) -> list[Any] | dict[Any, Any] | None:
    """A list in the order of the model's classes, or a dict from label to name in sorted order."""
    if not isinstance(class_names, Mapping):
        return None if class_names is None else list(class_names)
    numbers = set(range(len(class_names)))
    if set(class_names.values()) == numbers and set(class_names) != numbers:
        return sorted(class_names, key=class_names.__getitem__)  # As in Keras's `class_indices`.
    return {label: class_names[label] for label in sorted(class_names)}


def _table(values: Any, argument: str) -> NDArray[Any]:
    """A row for each sample, as numbers where they are."""
    table = np.asarray(values)
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(
            f"{argument} needs a value or a row for every sample, but has the shape {table.shape}."
        )
    table = table.reshape(len(table), -1)
    if table.dtype == object:
        table = np.array(table.tolist())
    is_missing = np.isnan(table) if table.dtype.kind == "f" else table == None  # noqa: E711
    if hasattr(values, "isna"):
        is_missing = np.asarray(values.isna()).reshape(table.shape)
    if is_missing.any():
        row = is_missing.any(axis=1).argmax()
        raise ValueError(f"{argument} is NaN or missing in row {row}, which so has no class.")
    return table


def _is_text(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind not in "biuf"


def _distinct(labels: Any) -> list[Any]:
    return np.unique(labels).tolist()


def _places(labels: NDArray[Any], classes: list[Any]) -> NDArray[np.intp]:
    distinct, which = np.unique(labels, return_inverse=True)
    places = {label: place for place, label in enumerate(classes)}
    return np.array([places[label] for label in distinct.tolist()], np.intp)[which]

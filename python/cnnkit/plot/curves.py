"""Training curves, and curves of a classifier's trade-offs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cnnkit._extras import require
from cnnkit.plot.canvas import grid, literal, paired

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_MARKED_POINTS = 30


def history(history: Any, metrics: Sequence[str] | None = None, unit: str = "epoch") -> "Figure":
    """Draws each logged value in a panel, with its validation curve if there is one.

    Args:
        history: What `fit` returned, or a dict of lists like its `history`.
        metrics: The names to draw, without `val_`. By default all, the loss first.
        unit: What one entry stands for.
    """
    logs: Mapping[str, Sequence[Any]] = getattr(history, "history", history)
    logged = sorted({name.removeprefix("val_") for name in logs}, key=lambda n: (n != "loss", n))
    names = logged if metrics is None else [metrics] if isinstance(metrics, str) else metrics
    if not names or not set(names) <= set(logged):
        raise ValueError(f"plot.history: asked for {list(names)}, but the history has {logged}.")
    figure, panels = grid(len(names), 3, (4.5, 3.4))
    for axes, name in zip(panels, names, strict=True):
        count = max(len(logs.get(key, ())) for key in (name, f"val_{name}"))
        numbers = np.add(getattr(history, "epoch", None) or range(count), 1)
        for key, label, colour in ((name, "training", "C0"), (f"val_{name}", "validation", "C1")):
            if values := list(logs.get(key, ())):
                every = max(1, count // len(values))  # Validation may have run less often.
                marker = "." if len(values) <= _MOST_MARKED_POINTS else ""
                places = numbers[every - 1 :: every][: len(values)]
                axes.plot(places, values, marker=marker, color=colour, label=label)
        axes.set(title=literal(name), xlabel=literal(unit))
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def roc_curve(
    y_true: ArrayLike, y_score: ArrayLike, class_names: Sequence[str] | None = None
) -> "Figure":
    """Draws the ROC curve, or one for each class against the rest if there are more than two.

    Args:
        y_true: Class numbers, or rows of 0 and 1.
        y_score: What `predict` returned.
        class_names: Names for the legend.
    """
    scores = require("sklearn.metrics", "plot")
    figure, (axes,) = grid(1, 1, (5, 4.6))
    for name, truth, score in _each_class(y_true, y_score, class_names):
        false_rate, true_rate, _ = scores.roc_curve(truth, score)
        label = f"{name}AUC {scores.auc(false_rate, true_rate):.3f}"
        axes.plot(false_rate, true_rate, label=label)
    axes.plot([0, 1], [0, 1], ":", color="gray")
    _finish(axes, "ROC curve", "false positive rate", "true positive rate", "lower right")
    return figure


def precision_recall_curve(
    y_true: ArrayLike, y_score: ArrayLike, class_names: Sequence[str] | None = None
) -> "Figure":
    """Draws precision against recall. The arguments are those of `roc_curve`."""
    scores = require("sklearn.metrics", "plot")
    figure, (axes,) = grid(1, 1, (5, 4.6))
    for name, truth, score in _each_class(y_true, y_score, class_names):
        precision, recall, _ = scores.precision_recall_curve(truth, score)
        label = f"{name}average precision {scores.average_precision_score(truth, score):.3f}"
        axes.plot(recall, precision, drawstyle="steps-post", label=label)
    _finish(axes, "Precision and recall", "recall", "precision", "lower left")
    return figure


def _each_class(
    y_true: ArrayLike, y_score: ArrayLike, class_names: Sequence[str] | None
) -> Iterator[tuple[str, NDArray[Any], NDArray[Any]]]:
    truth, score = paired(y_true, y_score)
    count = max(2, score.shape[1])
    if truth.shape[1] == 1 and np.isin(truth, range(count)).all():
        truth = truth == np.arange(count)
    if truth.shape[1] != count or (class_names is not None and len(class_names) != count):
        raise ValueError(
            f"y_score has {count} classes, so y_true needs numbers from 0 to {count - 1} or "
            f"{count} columns, and class_names {count} names."
        )
    binary = count == 2 and (truth.sum(axis=1) == 1).all()
    drawn = [n for n in ([1] if binary else range(count)) if np.ptp(truth[:, n].astype(int))]
    if not drawn:
        raise ValueError("A curve needs samples of at least two classes, but y_true has one.")
    for number in drawn:
        name = f"{literal(number if class_names is None else class_names[number])}: "
        column = score[:, min(number, score.shape[1] - 1)]
        yield "" if binary and class_names is None else name, truth[:, number], column


def _finish(axes: "Axes", title: str, across: str, up: str, legend: Any) -> None:
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid(alpha=0.3)
    axes.legend(loc=legend, fontsize="small")

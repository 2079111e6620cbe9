"""Curves of a classifier's trade-offs."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from cnnkit._extras import require
from cnnkit.plot.canvas import grid, inches, legend, named_line
from cnnkit.plot.samples import labels_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: The start of a curve's label, which samples have its class, and their scores.
_Curve = tuple[str, NDArray[Any], NDArray[Any]]


def roc_curve(
    y_true: Any, y_score: Any, class_names: Any = None, *, label: str | None = None, ax: Any = None
) -> "Figure":
    """Draws the ROC curve, or one for each class against the rest if there are more than two.

    Args:
        y_true: Labels, rows of 0 and 1, or a labelled data set.
        y_score: What `predict` returned or, beside a data set, the model.
        class_names: A name for each class in the model's order, or a dict from label to name.
        label: Tells these curves from others in the same `ax`.
        ax: The Axes to draw in.
    """
    scores = require("sklearn.metrics", "plot")
    curves = _curves(y_true, y_score, class_names, label)
    figure, axes = _panel(curves, ax)
    for name, truth, score in curves:
        false_rate, true_rate, _ = scores.roc_curve(truth, score)
        area = scores.auc(false_rate, true_rate)
        named_line(axes, false_rate, true_rate, f"{name}AUC {area:.3f}")
    axes.plot([0, 1], [0, 1], ":", color="gray")
    _finish(axes, "ROC curve", "false positive rate", "true positive rate", "lower right")
    return figure


def precision_recall_curve(
    y_true: Any, y_score: Any, class_names: Any = None, *, label: str | None = None, ax: Any = None
) -> "Figure":
    """Draws precision against recall. The arguments are those of `roc_curve`."""
    scores = require("sklearn.metrics", "plot")
    curves = _curves(y_true, y_score, class_names, label)
    figure, axes = _panel(curves, ax)
    for name, truth, score in curves:
        precision, recall, _ = scores.precision_recall_curve(truth, score)
        name += f"average precision {scores.average_precision_score(truth, score):.3f}"
        named_line(axes, recall, precision, name, drawstyle="steps-post")
    _finish(axes, "Precision and recall", "recall", "precision", "lower left")
    return figure


def _curves(y_true: Any, y_score: Any, class_names: Any, label: str | None) -> list[_Curve]:
    truth, scores, names = labels_of(y_true, y_score, class_names).against_the_rest()
    is_binary = len(names) == 2 and (truth.sum(axis=1) == 1).all()
    curves = []
    for number in [1] if is_binary else range(len(names)):
        if truth[:, number].any() and not truth[:, number].all():
            owners = [] if label is None else [str(label)]
            owners += [] if names == ["0", "1"] and is_binary else [names[number]]
            start = f"{', '.join(owners)}: " if owners else ""
            curves.append((start, truth[:, number], scores[:, number]))
    if not curves:
        raise ValueError("A curve needs samples of at least two classes, but y_true has one.")
    return curves


def _panel(curves: list[_Curve], ax: Any) -> tuple["Figure", "Axes"]:
    width = max(5, 3.2 + inches((name for name, _, _ in curves), 8))
    figure, (axes,) = grid(1, 1, (width, max(4.6, 1 + 0.19 * min(len(curves), 100))), ax=ax)
    return figure, axes


def _finish(axes: "Axes", title: str, across: str, up: str, corner: str) -> None:
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid(alpha=0.3)
    legend(axes, loc=corner, fontsize="small")

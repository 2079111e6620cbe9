"""Where a classifier goes wrong."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cnnkit._arguments import check_integer
from cnnkit._lettering import verbatim
from cnnkit.data.sources import is_batched
from cnnkit.plot.canvas import grid, inches, set_title, show_picture
from cnnkit.plot.samples import first_batches, labels_of, names_of, rows_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COUNTED_CLASSES = 30
_MOST_TICKS = 60


def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    class_names: Any = None,
    normalize: bool = False,
    *,
    threshold: float | None = None,
    ax: Any = None,
) -> "Figure":
    """Draws how often each class is taken for each other.

    A cell's colour is its share of its true class, so a rare class shows as clearly as any other.

    Args:
        y_true: Labels, one-hot rows, or a labelled data set.
        y_pred: Labels, what `predict` returned or, beside a data set, the model.
        class_names: A name for each class in the model's order, or a dict from label to name.
        normalize: Whether the cells show those shares instead of counts.
        threshold: Where one score a sample is cut. By default 0.5, or 0 if any is outside 0 to 1.
        ax: The Axes to draw in.
    """
    outcomes = labels_of(y_true, y_pred, class_names).outcomes(threshold)
    names = outcomes.names
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (outcomes.truth, outcomes.predicted), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side, margin = min(3 + 0.35 * len(names), 12), inches(names)
    figure, (axes,) = grid(1, 1, (side + 1 + margin, side + 0.7 * margin), ax=ax)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(image, ax=axes, shrink=0.8, label="share of the true class")
    accuracy = np.trace(counts) / counts.sum()
    rule = "" if outcomes.cut is None else f" (scores cut at {outcomes.cut:g})"
    axes.set(xlabel=f"predicted{rule}", ylabel="true", title=f"Accuracy {accuracy:.2%}")
    every = math.ceil(len(names) / _MOST_TICKS)
    places, style = range(0, len(names), every), verbatim(names)
    is_crowded = max(map(len, names)) > 4 or len(names) > _MOST_COUNTED_CLASSES
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(places, names[::every], **style, **slant)
    axes.set_yticks(places, names[::every], **style)
    if len(names) <= _MOST_COUNTED_CLASSES:
        for (row, column), share in np.ndenumerate(shares):
            text = f"{share:.2f}" if normalize else f"{counts[row, column]:,}"
            colour = "white" if share > 0.5 else "black" if share else "silver"
            axes.text(column, row, text, ha="center", va="center", color=colour, size="small")
    return figure


def wrong_predictions(
    images: Any,
    y_true: Any = None,
    y_pred: Any = None,
    class_names: Any = None,
    limit: int = 24,
    *,
    threshold: float | None = None,
    ax: Any = None,
) -> "Figure":
    """Draws the first `limit` pictures that got the wrong class.

    `images` is an array, which may be lazy, or a data set. If that has labels, leave `y_true` out:
    `wrong_predictions(dataset, model)`. `ax` is an Axes for each picture, or one to divide. The
    other arguments are those of `confusion_matrix`.
    """
    limit = check_integer(limit, "limit")
    if y_true is None or y_pred is None:
        y_pred = y_true if y_pred is None else y_pred
        if y_pred is None or not is_batched(images):
            raise ValueError("Give `y_true` and `y_pred`, or a labelled data set and `y_pred`.")
        if isinstance(images, Iterator):  # It is needed twice.
            count = len(y_pred) if hasattr(y_pred, "__len__") else math.inf
            images = list(first_batches(images, count))
        y_true = images
    elif hasattr(y_pred, "predict_on_batch") and not is_batched(y_true):
        y_pred = y_pred.predict(images, verbose=0)
    outcomes = labels_of(y_true, y_pred, names_of(images, class_names)).outcomes(threshold)
    wrong = np.flatnonzero(outcomes.truth != outcomes.predicted)
    shown = wrong[: limit if np.size(ax) == 1 else min(limit, np.size(ax))]
    if is_batched(images):
        pictures = rows_of(images, shown, len(outcomes.truth))
    elif len(images) == len(outcomes.truth):
        pictures = [images[row] for row in shown]
    else:
        raise ValueError(f"Got {len(images)} images for {len(outcomes.truth)} labels.")

    titles = [
        f"true: {outcomes.names[truth]}\npredicted: {outcomes.names[predicted]}"
        for truth, predicted in zip(outcomes.truth[shown], outcomes.predicted[shown], strict=True)
    ]
    width = max(1.5, inches(titles, 9))
    heading = f"{len(wrong):,} wrong out of {len(outcomes.truth):,}"
    figure, panels = grid(
        max(1, len(shown)), min(6, math.ceil(12 / width)), (width, 1.7), heading, ax
    )
    for axes in panels if np.size(ax) == 1 else np.ravel(ax):
        axes.set_axis_off()
    for axes, picture, title in zip(panels, pictures, titles, strict=False):
        show_picture(axes, _channels_last(np.asarray(picture)))
        set_title(axes, title, size=9)
    return figure


def _channels_last(picture: NDArray[Any]) -> NDArray[Any]:
    if picture.ndim not in (2, 3):
        raise ValueError(f"Expected a picture of 2 or 3 axes, but got the shape {picture.shape}.")
    is_first = picture.ndim == 3 and picture.shape[2] not in (1, 3)
    is_first = is_first and picture.shape[0] < min(picture.shape[1:])
    return picture.transpose(1, 2, 0) if is_first else picture

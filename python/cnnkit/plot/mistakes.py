"""Where a classifier goes wrong."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cnnkit._arguments import check_integer
from cnnkit.plot.canvas import classes, grid, show_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LABELLED_CLASSES = 30


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    class_names: Sequence[str] | None = None,
    normalize: bool = False,
) -> "Figure":
    """Draws how often each class is taken for each other.

    A cell's colour is its share of its true class, so a rare class shows as clearly as any other.

    Args:
        y_true: Labels, or one-hot rows.
        y_pred: Labels, or what `predict` returned.
        class_names: A name for each class number.
        normalize: Whether the cells show those shares instead of counts.
    """
    truth, predicted, names = classes(y_true, y_pred, class_names)
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (truth, predicted), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side = min(3 + 0.35 * len(names), 12)
    figure, (axes,) = grid(1, 1, (side + 1, side))
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, ax=axes, shrink=0.8, label="share of the true class")
    accuracy = np.trace(counts) / counts.sum()
    axes.set(xlabel="predicted", ylabel="true", title=f"Accuracy {accuracy:.2%}")
    if len(names) <= _MOST_LABELLED_CLASSES:
        slant: Any = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 4 else {}
        axes.set_xticks(range(len(names)), names, **slant)
        axes.set_yticks(range(len(names)), names)
        for (row, column), share in np.ndenumerate(shares):
            text = f"{share:.2f}" if normalize else f"{counts[row, column]:,}"
            colour = "white" if share > 0.5 else "black" if share else "silver"
            axes.text(column, row, text, ha="center", va="center", color=colour, size="small")
    return figure


def wrong_predictions(
    images: Any,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    class_names: Sequence[str] | None = None,
    limit: int = 24,
) -> "Figure":
    """Draws the first `limit` pictures that got the wrong class.

    `images` may be lazy. The other arguments are those of `confusion_matrix`.
    """
    truth, predicted, names = classes(y_true, y_pred, class_names)
    if len(images) != len(truth):
        raise ValueError(f"Got {len(images)} images for {len(truth)} labels.")
    wrong = np.flatnonzero(truth != predicted)
    shown = wrong[: check_integer(limit, "limit")]
    title = f"{len(wrong):,} wrong out of {len(truth):,}"
    figure, panels = grid(max(1, len(shown)), 6, (1.5, 1.7), title)
    panels[0].set_axis_off()
    for axes, row in zip(panels, shown, strict=False):
        show_picture(axes, images[row])
        axes.set_title(f"true: {names[truth[row]]}\npredicted: {names[predicted[row]]}", size=9)
    return figure

"""What the plots share: grids of panels, pictures, and class labels."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cnnkit import _core
from cnnkit._extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def grid(
    count: int, columns: int, panel: tuple[float, float], title: str | None = None
) -> tuple["Figure", list["Axes"]]:
    """Returns a figure of `count` panels, each of that width and height in inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    size = (max(columns * panel[0], 4), rows * panel[1] + (0.4 if title else 0))
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    if title:
        figure.suptitle(literal(title))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def literal(text: object) -> str:
    """Keeps matplotlib from reading a name with dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def show_picture(axes: "Axes", picture: ArrayLike) -> None:
    """Draws one sample in any range of values: in colour if it has three channels, else grey."""
    pixels = np.asarray(picture, np.float32)
    if pixels.ndim not in (2, 3):
        raise ValueError(f"Expected a picture of 2 or 3 axes, but got the shape {pixels.shape}.")
    pixels = np.atleast_3d(pixels)
    if pixels.shape[0] < min(pixels.shape[1:]):  # The channels are the shortest axis.
        pixels = pixels.transpose(1, 2, 0)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    axes.imshow(pixels if pixels.shape[2] == 3 else pixels.mean(axis=2), cmap="gray")
    axes.set_axis_off()


def paired(y_true: ArrayLike, y_pred: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns labels and predictions as tables with the same rows."""
    truth, predicted = np.asarray(y_true), np.asarray(y_pred)
    ranks_fit = {truth.ndim, predicted.ndim} <= {1, 2}
    if not ranks_fit or len(truth) != len(predicted) or not len(truth):
        raise ValueError(
            f"y_true and y_pred each need a value or a row for every sample, "
            f"but have the shapes {truth.shape} and {predicted.shape}."
        )
    return truth.reshape(len(truth), -1), predicted.reshape(len(truth), -1)


def classes(
    y_true: ArrayLike, y_pred: ArrayLike, class_names: Sequence[str] | None
) -> tuple[NDArray[Any], NDArray[Any], list[str]]:
    """Returns the true and the predicted class numbers, and the classes' names."""
    truth, predicted = paired(y_true, y_pred)
    width = max(truth.shape[1], predicted.shape[1])
    truth, predicted = _labels(truth), _labels(predicted)
    if predicted.dtype.kind == "f" and (predicted != np.round(predicted)).any():
        is_probability = predicted.min() >= 0 and predicted.max() <= 1
        predicted = (predicted > (0.5 if is_probability else 0)).astype(int)

    found: Any = None
    if width == 1 and (class_names is None or truth.dtype.kind not in "biuf"):
        found, numbers = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
        truth, predicted = np.split(numbers, 2)
        if found.dtype.kind == "f":
            found = found.astype(int)
    if class_names is not None:
        found = class_names
    names = [literal(name) for name in (range(width) if found is None else found)]
    if truth.dtype.kind not in "biuf":
        raise ValueError("With scores in y_pred, y_true must be class numbers or one-hot rows.")
    for numbers in (truth, predicted):
        _core.check_labels(numbers, len(names))
    return truth.astype(int), predicted.astype(int), names


def _labels(table: NDArray[Any]) -> NDArray[Any]:
    return table[:, 0] if table.shape[1] == 1 else table.argmax(axis=1)

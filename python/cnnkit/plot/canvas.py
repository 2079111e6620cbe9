"""What the plots share: panels, legends, pictures and colour scales."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cnnkit._extras import require
from cnnkit._lettering import letter_count, verbatim

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INCHES_PER_LETTER_AND_POINT = 0.009
#: Marks the lines that have a place in a legend, whatever their label starts with.
_NAMED = "cnnkit-named"


def inches(names: Iterable[str], points: float = 10) -> float:
    """About how wide the longest of these names is."""
    return letter_count(names) * points * _INCHES_PER_LETTER_AND_POINT


def is_one_axes(ax: Any) -> bool:
    """Whether `ax` is a single panel, rather than None or several."""
    return ax is not None and np.size(ax) == 1


def grid(
    count: int, columns: int, panel: tuple[float, float], title: str | None = None, ax: Any = None
) -> tuple["Figure", list["Axes"]]:
    """Returns a figure and `count` panels: new ones of that size in inches, or those of `ax`."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    if ax is None:
        width = max(columns * panel[0], 4, inches([title or ""], 12))
        size = (width, rows * panel[1] + (0.4 if title else 0))
        figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
        if title:
            figure.suptitle(title, **verbatim([title]))
        return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]

    given = list(np.ravel(ax))
    if not all(isinstance(each, require("matplotlib.axes", "plot").Axes) for each in given):
        raise TypeError(
            f"`ax` must be matplotlib Axes, as from `plt.subplots`, but got {ax!r:.80}."
        )
    if len(given) == 1 and count > 1:
        given[0].set_axis_off()
        set_title(given[0], title or "")
        columns = math.ceil(math.sqrt(count))
        rows = math.ceil(count / columns)
        # The top of each cell is left for its title.
        cells = (divmod(index, columns) for index in range(count))
        boxes = ((c / columns, 1 - (r + 1) / rows, 0.95 / columns, 0.7 / rows) for r, c in cells)
        given = [given[0].inset_axes(box) for box in boxes]
    if len(given) < count:
        raise ValueError(f"The plot has {count} panels, but `ax` has {len(given)}. Give 1 or all.")
    return given[0].figure.figure, given[:count]


def set_title(axes: "Axes", title: str, **style: Any) -> None:
    """Titles a panel with text that holds users' names."""
    text = axes.set_title(title, **verbatim([title]), **style)
    # No layout makes room between the parts of one Axes.
    if title and axes.get_axes_locator() is not None:
        room = axes.get_position(original=True).width * axes.figure.bbox.width / axes.figure.dpi
        text.set_fontsize(min(float(text.get_fontsize()), room / inches([title], 1)))


def named_line(axes: "Axes", across: ArrayLike, up: ArrayLike, name: str, **style: Any) -> None:
    """Draws a line for `legend` to list."""
    (line,) = axes.plot(across, up, gid=_NAMED, **style)
    line.set_label(name)


def legend(axes: "Axes", **style: Any) -> None:
    """Lists the panel's named lines, those of earlier plots and the user's own included."""
    ours = [line for line in axes.lines if line.get_gid() == _NAMED]
    handles = ours + [each for each in axes.get_legend_handles_labels()[0] if each not in ours]
    # matplotlib would leave out a name that starts with an underscore.
    texts = axes.legend(handles, [" "] * len(handles), **style).get_texts()
    for text, handle in zip(texts, handles, strict=True):
        name = str(handle.get_label())
        text.set(text=name, **(verbatim([name]) if handle in ours else {}))


def value_range(values: NDArray[Any]) -> tuple[float, float]:
    """The ends of a colour scale. A few values far from the rest do not stretch it."""
    # Distinct ones, so that a blank background does not make outliers of all else.
    distinct = np.unique(values[np.isfinite(values)]).astype(np.float64)
    if not distinct.size:
        return 0.0, 1.0
    few = 1 + len(distinct) // 50 if len(distinct) > 4 else 0
    low, high = distinct[few], distinct[-1 - few]
    reach = high - low
    usual = distinct[(distinct >= low - reach) & (distinct <= high + reach)]
    return float(usual[0]), float(usual[-1])


def show_picture(axes: "Axes", picture: ArrayLike) -> None:
    """Draws a channels-last sample in any range: in colour if it has 3 channels, else grey."""
    pixels = np.atleast_3d(np.asarray(picture, np.float32))
    pixels = pixels if pixels.shape[2] == 3 else pixels.mean(axis=2)
    low, high = value_range(pixels)
    axes.imshow(((pixels - low) / (high - low or 1)).clip(0, 1), cmap="gray", vmin=0, vmax=1)
    axes.set_axis_off()

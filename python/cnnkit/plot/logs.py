"""Training curves."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnkit._lettering import verbatim
from cnnkit.plot.canvas import grid, inches, is_one_axes, legend, named_line, set_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_MARKED_POINTS = 30
_SIDES = (("", "training"), ("val_", "validation"))

#: For each logged name, the epochs from 1 and the values.
_Curves = dict[str, tuple[Any, Any]]


def history(
    history: Any, metrics: Sequence[str] | None = None, unit: str = "epoch", *, ax: Any = None
) -> "Figure":
    """Draws each logged value in a panel, with its validation curve if there is one.

    Args:
        history: What `fit` returned, a dict of lists like its `history`, or a table such as
            `CSVLogger` writes. Or several of these to compare, in a list or a dict by name.
        metrics: The names to draw, without `val_`. By default all, the loss first.
        unit: What one entry stands for.
        ax: An Axes for each name, or one for all.
    """
    runs = {name: _curves(run) for name, run in _runs(history).items()}
    logged = {name.removeprefix("val_") for curves in runs.values() for name in curves}
    known = sorted(logged, key=lambda name: (name != "loss", name))
    names = known if metrics is None else [metrics] if isinstance(metrics, str) else list(metrics)
    if not names or not set(names) <= logged:
        raise ValueError(f"plot.history: asked for {names}, but the history has {known}.")
    width = max(4.5, inches(names, 12) + 1, inches(runs) + 3)
    shares_panel = is_one_axes(ax) and len(names) > 1
    figure, panels = grid(1 if shares_panel else len(names), 3, (width, 3.4), ax=ax)
    for axes, its_names in zip(panels, [names] if shares_panel else zip(names), strict=True):
        # A run keeps its colour in a panel that another run has nothing for.
        for number, (name, run) in enumerate(product(its_names, runs), start=len(axes.lines)):
            _draw(axes, runs[run], name, [run, name if shares_panel else ""], number)
        set_title(axes, ", ".join(its_names))
        axes.set_xlabel(unit, **verbatim([unit]))
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
        legend(axes)
    return figure


def _runs(given: Any) -> dict[str, Any]:
    if isinstance(given, list | tuple):
        return {f"run {number}": run for number, run in enumerate(given, start=1)}
    if isinstance(given, Mapping) and all(map(_is_run, given.values())):
        return {str(name): run for name, run in given.items()}
    return {"": given}


def _is_run(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "history") or hasattr(value, "columns")


def _curves(run: Any) -> _Curves:
    if not _is_run(run):
        raise TypeError(f"plot.history needs what `fit` returned, or a dict, but got {run!r:.80}.")
    logs = {str(name): list(values) for name, values in getattr(run, "history", run).items()}
    epochs = logs.pop("epoch", None) or getattr(run, "epoch", None)
    exact = getattr(run, "_epochs_of", {})
    curves = {}
    for name, values in logs.items():
        places = exact.get(name, ())
        if len(places) != len(values):
            count = max(len(values), len(logs.get(name.removeprefix("val_"), ())))
            places = epochs if epochs is not None and len(epochs) >= count else range(count)
            every = len(places) // max(1, len(values)) or 1  # Validation may have run less often.
            places = places[every - 1 :: every][: len(values)]
        if values and not any(isinstance(value, str) for value in values):
            curves[name] = (np.add(places, 1), np.asarray(values, float).reshape(len(values), -1))
    return curves


def _draw(axes: "Axes", curves: _Curves, name: str, owners: list[str], colour: int) -> None:
    """Alone, training and validation differ in colour. Among other curves, in their dashes."""
    owners = [each for each in owners if each]
    for prefix, side in _SIDES:
        epochs, table = curves.get(prefix + name, ((), np.empty((0, 0))))
        has_columns = table.shape[1] > 1  # As from a metric with a value for each class.
        for column, values in enumerate(table.T):
            label = ", ".join([*owners, side] + [str(column)] * has_columns)
            style = {"color": f"C{colour + column + bool(prefix)}"}
            if prefix and (owners or has_columns):
                style = {"color": f"C{colour + column}", "linestyle": "--"}
            # A table has gaps where validation did not run, which would hide the line.
            kept = ~np.isnan(values) if prefix else slice(None)
            marker = "." if len(values[kept]) <= _MOST_MARKED_POINTS else ""
            named_line(axes, epochs[kept], values[kept], label, marker=marker, **style)

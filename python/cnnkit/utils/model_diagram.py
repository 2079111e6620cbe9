"""A picture of a model's layers and the connections between them."""

import os
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnkit._arguments import check_choice, check_number
from cnnkit._extras import require
from cnnkit._lettering import letter_count, verbatim
from cnnkit._ranks import is_first
from cnnkit.network import Network
from cnnkit.network.summary import layer_rows, listed_operations

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# In inches, for a monospaced font of _FONT_SIZE points.
_FONT_SIZE = 8
_LETTER_WIDTH, _LINE_HEIGHT, _GAP = 0.07, 0.14, 0.45


def plot_model(
    model: Network,
    to_file: str | os.PathLike[str] | None = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
) -> "Figure":
    """Draws a box for each layer with matplotlib, saves the figure and returns it.

    Args:
        to_file: Its extension chooses the format. None saves nothing.
        show_shapes: Adds each layer's output shape. The other `show_` options add what they name.
        rankdir: "TB" runs from top to bottom, and "LR" from left to right.
        expand_nested: Lists the layers of a nested model in its box.
    """
    is_vertical = check_choice(rankdir, "rankdir", ("tb", "lr")) == "tb"
    check_number(dpi, "dpi", 1)
    if not model.built:
        raise ValueError(f"{model.name!r} is not built yet. Call it, or give it an Input.")
    operations = listed_operations(model)
    if not operations:
        raise ValueError(f"{model.name!r} has no layers to draw.")
    labels = {}
    for operation in operations:
        row, *nested = layer_rows(model, [operation], expand_nested)
        activation = getattr(operation, "activation", None)
        lines = [
            row["Layer (type)"] if show_layer_names else row["Type"],
            show_layer_activations and getattr(activation, "__name__", None),
            show_shapes and row["Output Shape"],
            show_dtype and getattr(operation, "dtype", None),
            show_trainable and {"Y": "trainable", "N": "frozen"}.get(row["Trainable"]),
            *(inner["Layer (type)"] for inner in nested),
        ]
        labels[operation] = "\n".join(line for line in lines if line)
    figure = _draw(labels, _connections(model, operations), is_vertical)
    if to_file is not None and is_first():
        figure.savefig(to_file, dpi=dpi)
    return figure


def _connections(model: Network, operations: list[Any]) -> list[tuple[Any, Any]]:
    """Pairs of an operation and one that reads it. A subclass's layers have none that are known."""
    nodes = model.layer_graph.nodes if model.layer_graph else ()
    pairs = ((tensor.node.operation, node.operation) for node in nodes for tensor in node.inputs)
    shown = set(operations)
    return [(a, b) for a, b in dict.fromkeys(pairs) if a is not b and a in shown]


def _draw(labels: dict[Any, str], connections: list[tuple[Any, Any]], is_vertical: bool) -> Any:
    levels = dict.fromkeys(labels, 0)
    for source, reader in connections:
        levels[reader] = max(levels[reader], levels[source] + 1)
    width = _GAP + _LETTER_WIDTH * letter_count(labels.values())
    height = _GAP + _LINE_HEIGHT * max(each.count("\n") + 1 for each in labels.values())

    filled: Counter[int] = Counter()
    cells = {}
    for operation, level in levels.items():
        cells[operation] = (filled[level], level) if is_vertical else (level, filled[level])
        filled[level] += 1
    columns, rows = (1 + max(extents) for extents in zip(*cells.values(), strict=True))
    # One more cell on one side holds the connections that bend.
    left, below = (1, 0) if is_vertical else (0, 1)
    size = ((columns + left) * width, (rows + below) * height)
    figure = require("matplotlib.figure", "plot").Figure(figsize=size)
    axes = figure.add_axes(
        (0, 0, 1, 1), xlim=(-0.5 - left, columns - 0.5), ylim=(rows - 0.5 + below, -0.5)
    )
    axes.set_axis_off()
    style = verbatim(labels.values(), "monospace")
    boxes = {
        operation: axes.text(
            *cell,
            labels[operation],
            ha="center",
            va="center",
            fontsize=_FONT_SIZE,
            bbox={"boxstyle": "round,pad=0.5", "facecolor": "aliceblue"},
            **style,
        )
        for operation, cell in cells.items()
    }
    for source, reader in connections:
        # A connection that skips levels in one lane bends around the boxes between.
        span = levels[reader] - levels[source]
        is_blocked = span > 1 and any(np.equal(cells[source], cells[reader]))
        bend = 1.2 * (width / height if is_vertical else height / width) / span if is_blocked else 0
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": f"arc3,rad={bend}",
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[reader].get_bbox_patch(),
        }
        axes.annotate("", cells[reader], cells[source], arrowprops=arrow)
    return figure

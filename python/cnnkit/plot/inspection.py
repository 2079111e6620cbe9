"""What a model's layers have learnt, and what they make of a picture."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cnnkit import _core, layers, ops
from cnnkit._arguments import check_integer, suggestion
from cnnkit.layers import Layer
from cnnkit.layers.container import all_layers
from cnnkit.models import Model
from cnnkit.ops.scope import tracing
from cnnkit.plot.canvas import grid, is_one_axes, set_title, value_range
from cnnkit.plot.geometry import geometry_of
from cnnkit.plot.samples import pictures_for
from cnnkit.training.programs import arrays_of, traced, values_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONVOLUTIONS = (layers.Conv2D, layers.SeparableConv2D, layers.DepthwiseConv2D)
_TILES_IN_A_ROW = 8


def feature_maps(
    model: Model, layer: Layer | str, image: Any, limit: int = 64, *, ax: Any = None
) -> "Figure":
    """Draws channels of a layer's output, each on its own colour scale.

    Args:
        model: Model model.
        layer: One of its layers at any depth, or that layer's name.
        image: One sample, as the model takes it. Or a batch or data set, of which each of the
            first pictures gets a row with its first eight channels.
        limit: The most maps to draw.
        ax: An Axes for each map, or one for all.
    """
    layer, limit = find_layer(model, layer), check_integer(limit, "limit")
    parts, _ = pictures_for(model, image, max(1, limit // _TILES_IN_A_ROW))
    maps = [each for batch in parts for each in _maps_of(model, layer, batch)]
    height, width, channels = maps[0].shape
    title = f"{layer.name}: {channels} maps of {height}x{width}"
    columns = None if len(maps) == 1 else min(channels, _TILES_IN_A_ROW)
    tiles = [each[..., channel] for each in maps for channel in range(columns or channels)][:limit]
    title += f", a row for each of {len(maps)} pictures" if columns else ""
    return _draw(tiles, list(map(value_range, tiles)), "viridis", columns, title, ax)


def filters(layer: Layer, limit: int = 64, *, ax: Any = None) -> "Figure":
    """Draws the first `limit` filters of a 2-D convolution, each on its own scale.

    Filters over three channels are drawn in colour, with grey for 0. Others show their mean over
    the channels, with red for positive and blue for negative. `ax` is as for `feature_maps`.
    """
    if not isinstance(layer, _CONVOLUTIONS) or not layer.built:
        raise ValueError(f"plot.filters needs a built 2-D convolution layer, but got {layer!r}.")
    kernel = layer.get_weights()[0]
    if not isinstance(layer, layers.Conv2D):  # Each depthwise filter sees one channel.
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    height, width, channels, count = kernel.shape
    title = f"{layer.name}: {count} filters of {height}x{width}x{channels}"
    kernel = kernel[..., : check_integer(limit, "limit")]
    pictures = np.moveaxis(kernel if channels == 3 else kernel.mean(axis=2), -1, 0)
    # Alone, a filter of one pixel would show nothing but its sign.
    scales = [value_range(each if height * width > 1 else pictures) for each in pictures]
    tiles = [
        (0.5 + each / (2 * max(-low, high) or 1)).clip(0, 1)
        for each, (low, high) in zip(pictures, scales, strict=True)
    ]
    return _draw(tiles, [(0, 1)] * len(tiles), "RdBu_r", None, title, ax)


def find_layer(model: Model, layer: Layer | str) -> Layer:
    """The layer that a name stands for, at any depth."""
    if not isinstance(layer, str):
        return layer
    # The model's own layers win over nested ones of the same name.
    by_name = {each.name: each for each in [*all_layers(model), *model.layers]}
    if layer not in by_name:
        raise ValueError(f"{model.name!r} has no layer {layer!r}.{suggestion(layer, by_name)}")
    return by_name[layer]


def _maps_of(model: Model, layer: Layer, batch: Any) -> NDArray[Any]:
    inputs, trace = traced(model, batch, training=False)
    maps = trace.tensor_for(layer)
    if getattr(maps, "ndim", None) != 4:
        shape = getattr(maps, "shape", "of several tensors")
        raise ValueError(f"{layer.name!r} gives the shape {shape}, which is not 2-D maps.")
    with tracing():
        channels = geometry_of(maps, inputs, [maps, *trace.outputs]).channel_axis(maps)
        maps = ops.moveaxis(maps, channels, -1)
    (output,), _ = _core.Program(values_of(inputs), values_of([maps])).run(arrays_of(model, batch))
    return output


def _draw(
    tiles: list[Any], scales: list[Any], colours: str, columns: int | None, title: str, ax: Any
) -> "Figure":
    columns = columns or max(_TILES_IN_A_ROW, math.isqrt(len(tiles)))
    is_mosaic = is_one_axes(ax)
    figure, panels = grid(1 if is_mosaic else len(tiles), columns, (1, 1), title, ax)
    height, width = tiles[0].shape[:2]
    for number, (tile, (low, high)) in enumerate(zip(tiles, scales, strict=True)):
        axes, extent = panels[0 if is_mosaic else number], None
        if is_mosaic:
            top, left = 1.1 * np.multiply(divmod(number, columns), (height, width))
            extent = (left, left + width, top + height, top)
        axes.imshow(tile, cmap=colours, vmin=low, vmax=high, extent=extent, origin="upper")
        axes.set_axis_off()
    if is_mosaic:
        across, down = min(columns, len(tiles)), math.ceil(len(tiles) / columns)
        axes.set(xlim=(0, (1.1 * across - 0.1) * width), ylim=((1.1 * down - 0.1) * height, 0))
        set_title(axes, title)
    return figure

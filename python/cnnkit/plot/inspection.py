"""What a model's layers have learnt, and what they make of a picture."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cnnkit import _core, layers
from cnnkit._arguments import check_integer, suggestion
from cnnkit.plot.canvas import grid, literal, show_picture
from cnnkit.training.programs import traced, values_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONVOLUTIONS = (layers.Conv2D, layers.SeparableConv2D, layers.DepthwiseConv2D)


def feature_maps(model: Any, layer: Any, image: ArrayLike, limit: int = 64) -> "Figure":
    """Draws the first `limit` channels of a layer's output, each on its own colour scale.

    Args:
        model: A model with one input.
        layer: One of its layers at any depth, or that layer's name.
        image: One sample, as the model takes it.
        limit: The most channels to draw.
    """
    layer = _find_layer(model, layer)
    maps = _channels_last(model, layer, _output_of(model, layer, _as_batch(image)))
    height, width, channels = maps.shape
    title = f"{layer.name}: {channels} maps of {height}x{width}"
    figure, panels = _tiles(min(channels, check_integer(limit, "limit")), title)
    for channel, axes in enumerate(panels):
        axes.imshow(maps[..., channel], cmap="viridis")
    return figure


def filters(layer: Any, limit: int = 64) -> "Figure":
    """Draws the first `limit` filters of a 2-D convolution.

    Filters over three channels are drawn in colour. Others show their mean over the channels, with
    red for positive and blue for negative.
    """
    if not isinstance(layer, _CONVOLUTIONS) or not layer.built:
        raise ValueError(f"plot.filters needs a built 2-D convolution layer, but got {layer!r}.")
    kernel = layer.get_weights()[0]
    if not isinstance(layer, layers.Conv2D):  # Each depthwise filter sees one channel.
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    height, width, channels, count = kernel.shape
    title = f"{layer.name}: {count} filters of {height}x{width}x{channels}"
    figure, panels = _tiles(min(count, check_integer(limit, "limit")), title)
    pictures = kernel if channels == 3 else kernel.mean(axis=2)
    pictures = 0.5 + pictures / (2 * np.abs(pictures).max() or 1)
    for number, axes in enumerate(panels):
        axes.imshow(pictures[..., number], cmap="RdBu_r", vmin=0, vmax=1)
    return figure


def grad_cam(
    model: Any, image: ArrayLike, layer: Any = None, class_index: int | None = None
) -> "Figure":
    """Draws where in a picture a classifier finds the evidence for a class.

    The method is Grad-CAM (Selvaraju and others, 2017): a layer's maps are summed, each weighted by
    the mean gradient of the class's logit.

    Args:
        model: A classifier with one input and one output.
        image: One sample, as the model takes it.
        layer: A layer at any depth, or its name. By default the last 2-D convolution.
        class_index: The class. By default the predicted one.
    """
    batch = _as_batch(image)
    scores = model.predict(batch, verbose=0)
    if not isinstance(scores, np.ndarray) or scores.ndim != 2:
        raise ValueError("plot.grad_cam needs a model whose one output is a score for each class.")
    if layer is None:
        convolutions = [each for each in model._flatten_layers() if isinstance(each, _CONVOLUTIONS)]
        if not convolutions:
            raise ValueError("plot.grad_cam found no 2-D convolution in the model. Give `layer`.")
        layer = convolutions[-1]
    layer = _find_layer(model, layer)
    if class_index is None:
        class_index = int(model.predict_classes(batch).item())
    # A single unit speaks for class 1, and against class 0.
    binary = scores.shape[1] == 1 and class_index in (0, 1)
    unit, sign = (0, 2 * class_index - 1) if binary else (class_index, 1)

    maps = _channels_last(model, layer, _output_of(model, layer, batch))
    slopes = _channels_last(model, layer, model.gradients(batch, of=unit, wrt=layer, logits=True))
    heat = np.maximum(sign * maps @ slopes.mean(axis=(0, 1)), 0)

    figure, (plain, marked) = grid(2, 2, (3, 3.2))
    for axes in (plain, marked):
        show_picture(axes, batch[0])
    extent = marked.images[0].get_extent()
    heat = heat / (heat.max() or 1)
    marked.imshow(
        heat, "inferno", alpha=0.6, interpolation="bilinear", extent=extent, vmin=0, vmax=1
    )
    plain.set_title("input")
    marked.set_title(literal(f"class {class_index}, at {layer.name}"))
    return figure


def _tiles(count: int, title: str) -> tuple["Figure", list[Any]]:
    figure, panels = grid(count, max(8, math.isqrt(count)), (1, 1), title)
    for axes in panels:
        axes.set_axis_off()
    return figure, panels


def _as_batch(image: ArrayLike) -> NDArray[Any]:
    batch = np.atleast_3d(np.asarray(image))
    batch = batch[None] if batch.ndim == 3 else batch
    if batch.ndim != 4 or len(batch) != 1:
        raise ValueError(f"`image` must be one picture, but has the shape {np.shape(image)}.")
    return batch


def _find_layer(model: Any, layer: Any) -> Any:
    if not isinstance(layer, str):
        return layer
    # The model's own layers win over nested ones of the same name.
    by_name = {each.name: each for each in [*model._flatten_layers(), *model.layers]}
    if layer not in by_name:
        raise ValueError(f"{model.name!r} has no layer {layer!r}.{suggestion(layer, by_name)}")
    return by_name[layer]


def _output_of(model: Any, layer: Any, batch: NDArray[Any]) -> NDArray[Any]:
    inputs, trace = traced(model, batch, training=False)
    program = _core.Program(values_of(inputs), values_of([trace.tensor_for(layer)]))
    (output,), _ = program.run([batch])
    return output


def _channels_last(model: Any, layer: Any, batch: NDArray[Any]) -> NDArray[Any]:
    if batch.ndim != 4:
        raise ValueError(
            f"{layer.name!r} gives the shape {batch.shape[1:]}, which is not 2-D maps."
        )
    # An activation or a merge has no layout of its own, and takes the model's.
    candidates = (layer, *model._flatten_layers())
    layout = next((each.data_format for each in candidates if hasattr(each, "data_format")), None)
    return batch[0].transpose(1, 2, 0) if layout == "channels_first" else batch[0]

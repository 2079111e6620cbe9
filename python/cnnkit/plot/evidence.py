"""Where in its input a classifier finds the evidence for a class."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnnkit import _core, ops
from cnnkit._arguments import check_choice, check_integer
from cnnkit.layers import Layer
from cnnkit.layers.container import all_layers
from cnnkit.models import Model
from cnnkit.network.trace import Trace
from cnnkit.ops.scope import tracing
from cnnkit.ops.tensor import Tensor, apply, placeholder
from cnnkit.plot.canvas import grid, inches, is_one_axes, set_title, show_picture
from cnnkit.plot.geometry import geometry_of
from cnnkit.plot.inspection import find_layer
from cnnkit.plot.labels import read_names
from cnnkit.plot.samples import names_of, pictures_for
from cnnkit.training.gradients import logits_of
from cnnkit.training.programs import arrays_of, traced, values_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_METHODS = ("hirescam", "gradcam")


class _Evidence(NamedTuple):
    #: Channels last.
    picture: NDArray[Any]
    heat: NDArray[Any]
    class_index: int
    class_count: int
    layer_name: str


def grad_cam_array(
    model: Model,
    image: Any,
    layer: Layer | str | None = None,
    class_index: Any = None,
    *,
    method: str = "hirescam",
) -> NDArray[np.float32]:
    """Returns the evidence for a class at each pixel, from 0 to 1, without drawing it.

    The result has the shape of the input without its channels, with a first axis if `image` is a
    batch or a data set. Each picture's peak is 1, unless nothing in it speaks for the class.

    Args:
        model: A classifier with one output. Of several inputs, the heat is over the layer's own.
        image: One sample as the model takes it, a batch, or a data set.
        layer: A layer at any depth, or its name. By default the last convolution that gives more
            than one cell.
        class_index: The class, or one for each picture. By default the predicted one.
        method: "hirescam" multiplies each element of the layer's maps by the gradient of the
            class's logit there. "gradcam" (Selvaraju and others, 2017) takes each map's mean
            gradient instead, and so also marks places that the model ignores.
    """
    parts, is_one = pictures_for(model, image, None)
    heat = [each.heat for each in _evidence(model, parts, layer, class_index, method)]
    if np.ndim(class_index) and len(class_index) != len(heat):
        raise ValueError(f"`class_index` has {len(class_index)} classes for {len(heat)} pictures.")
    return heat[0] if is_one else np.stack(heat)


def grad_cam(
    model: Model,
    image: Any,
    layer: Layer | str | None = None,
    class_index: Any = None,
    *,
    method: str = "hirescam",
    class_names: Any = None,
    limit: int = 8,
    ax: Any = None,
) -> "Figure":
    """Draws each picture, and beside it where the classifier finds the evidence for a class.

    The first five arguments are those of `grad_cam_array`. A series is drawn as a line on its heat.

    Args:
        class_names: A name for each class. By default a data set's own.
        limit: The most pictures to draw from a batch or a data set.
        ax: An Axes for each picture, or one to divide. With two for each, they show it plain too.
    """
    parts, _ = pictures_for(model, image, check_integer(limit, "limit"))
    found = list(_evidence(model, parts, layer, class_index, method))
    if found[0].heat.ndim > 2:
        raise ValueError("plot.grad_cam cannot draw a volume. Draw slices of `grad_cam_array`.")
    names = read_names(names_of(image, class_names))
    if isinstance(names, list) and len(names) != found[0].class_count:
        if class_names is not None:
            raise ValueError(f"There are {found[0].class_count} classes, but {len(names)} names.")
        names = None  # A folder's classes need not be the model's.
    names = names if isinstance(names, dict) else dict(enumerate(names or ()))
    titles = [
        f"{names.get(each.class_index, f'class {each.class_index}')}, at {each.layer_name}"
        + ("" if each.heat.any() else ": no evidence")
        for each in found
    ]
    each_has = 2 if ax is None or (not is_one_axes(ax) and np.size(ax) >= 2 * len(found)) else 1
    size = (max(3, inches(titles, 12)), 3.2)
    figure, panels = grid(each_has * len(found), 4, size, ax=ax)
    for number, (evidence, title) in enumerate(zip(found, titles, strict=True)):
        *plain, marked = panels[each_has * number : each_has * (number + 1)]
        for axes in plain:
            _show(axes, evidence.picture, None)
            axes.set_title("input")
        _show(marked, evidence.picture, evidence.heat)
        set_title(marked, title)
    return figure


def _show(axes: "Axes", picture: NDArray[Any], heat: NDArray[Any] | None) -> None:
    style: dict[str, Any] = {"cmap": "inferno", "interpolation": "bilinear"}
    if picture.ndim == 3:
        show_picture(axes, picture)
    else:
        axes.plot(picture)
        extent = (-0.5, len(picture) - 0.5, *axes.get_ylim())
        style = {"cmap": "Oranges", "extent": extent, "aspect": "auto"}
    if heat is not None:
        axes.imshow(np.atleast_2d(heat), alpha=0.6, vmin=0, vmax=1, **style)


def _evidence(
    model: Model, parts: Iterator[Any], layer: Layer | str | None, class_index: Any, method: str
) -> Iterator[_Evidence]:
    method, explainer, done = check_choice(method, "method", _METHODS), None, 0
    for batch in parts:
        arrays = arrays_of(model, batch)
        shapes, count = [array.shape[1:] for array in arrays], len(arrays[0])
        if explainer is None or explainer.shapes != shapes:
            explainer = _Explainer(model, batch, layer, method)
        if class_index is None:
            classes = model.predict_classes(batch).ravel()
        else:
            classes = _chosen(class_index, done, count)
        done += count
        yield from explainer.run(arrays, classes)


def _chosen(class_index: Any, start: int, count: int) -> NDArray[Any]:
    given = np.asarray(class_index)
    if given.ndim == 0:
        return np.full(count, given)
    given = given[start : start + count]
    if given.size != count:
        raise ValueError(
            f"`class_index` must be a number, or one for each picture, but has the shape "
            f"{np.shape(class_index)}."
        )
    return given.ravel()


class _Explainer:
    """One program from pictures of one shape to their heat."""

    def __init__(self, model: Model, batch: Any, layer: Layer | str | None, method: str) -> None:
        inputs, trace = traced(model, batch, training=False)
        if len(trace.outputs) != 1 or trace.outputs[0].ndim > 2:
            raise ValueError("Grad-CAM needs a model whose one output is a score for each class.")
        layer = _last_convolution(model, trace) if layer is None else find_layer(model, layer)
        maps = trace.tensor_for(layer)
        geometry = geometry_of(maps, inputs, trace.outputs)
        source = geometry.source
        if not geometry.reaches(maps) or maps.ndim < 3:
            raise ValueError(
                f"{layer.name!r} gives no maps on the way from the input to the output. Choose a "
                "layer before Flatten or the global pooling."
            )
        with tracing():
            logits = ops.reshape(logits_of(trace.outputs[0]), (ops.shape(source)[0], -1))
            directions = placeholder(logits.shape)
            slopes = apply("gradient", logits * directions, maps)
            channels = geometry.channel_axis(maps)
            if method == "gradcam":
                space = [axis for axis in range(1, maps.ndim) if axis != channels]
                slopes = ops.mean(slopes, space, keepdims=True)
            heat = ops.relu(ops.sum(maps * slopes, channels, keepdims=True))
            picture = geometry.picture_for(maps)
            heat = geometry.carried_back(apply("broadcast", heat, maps), maps, picture)
            channels = geometry.channel_axis(picture)
            heat = ops.sum(heat, channels)
            shown = ops.reshape(source, (-1, *picture.shape[1:]))
            shown = ops.moveaxis(shown, channels, -1)
        self.shapes = [each.shape[1:] for each in inputs]
        self._layer_name, self._units = layer.name, logits.shape[1]
        self._program = _core.Program(values_of([*inputs, directions]), values_of([shown, heat]))

    def run(self, arrays: list[Any], classes: NDArray[Any]) -> Iterator[_Evidence]:
        count = max(2, self._units)
        if not np.isin(classes, range(count)).all():
            raise ValueError(f"`class_index` must be from 0 to {count - 1}, but got {classes}.")
        classes = classes.astype(int)[:, None]
        # A single unit speaks for class 1, and against class 0.
        directions = 2 * classes - 1 if self._units == 1 else classes == np.arange(count)
        (pictures, heats), _ = self._program.run([*arrays, directions.astype(np.float32)])
        for picture, heat, (class_index,) in zip(pictures, heats, classes.tolist(), strict=True):
            if not np.isfinite(heat).all():
                raise ValueError("The evidence is not finite. Does the picture hold NaN?")
            heat = np.maximum(heat, 0)
            yield _Evidence(picture, heat / (heat.max() or 1), class_index, count, self._layer_name)


def _last_convolution(model: Model, trace: Trace) -> Layer:
    """In the order of running. The 1x1 maps of a gate or a head show no place."""
    layers = {id(each): each for each in all_layers(model) if hasattr(each, "kernel_size")}
    for key, (maps, *again) in reversed(trace.scope.results.items()):
        if key in layers and not again and isinstance(maps, Tensor):
            is_first = getattr(layers[key], "data_format", None) == "channels_first"
            if any(extent != 1 for extent in (maps.shape[2:] if is_first else maps.shape[1:-1])):
                return layers[key]
    raise ValueError("Grad-CAM found no convolution in the model. Give `layer`.")

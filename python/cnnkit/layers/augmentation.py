"""Layers that distort each image at random during training.

Each draws an affine map for every image, inside the graph, and the engine's one resampling kernel
applies it. Outside training they cost nothing.
"""

import math
from typing import Any

import numpy as np

from cnnkit import ops, random
from cnnkit._arguments import check_choice, check_integer, check_number
from cnnkit.layers.noise import RandomLayer
from cnnkit.layers.resizing import INTERPOLATIONS, ImageLayer, cropped_to_proportions, fixed_size
from cnnkit.ops.elementwise import as_float
from cnnkit.ops.tensor import Tensor, apply

Factor = float | tuple[float, float]

_FILL_MODES = ("reflect", "wrap", "constant", "nearest")
_FLIPS = {"horizontal": (0, 1), "vertical": (1, 0), "horizontal_and_vertical": (1, 1)}


class _RandomImageLayer(ImageLayer, RandomLayer):
    def __init__(self, seed: int | None, data_format: str | None, **kwargs: Any) -> None:
        super().__init__(data_format, seed=seed, **kwargs)

    def call(self, inputs: Tensor, training: bool = True) -> Tensor:
        return super().call(as_float(inputs), training)

    def _distort(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        return self._distort(images) if training else images

    def _draw(self, images: Tensor, low: Any, high: Any) -> Tensor:
        """For each image, a number between each pair of bounds."""
        low, high = np.atleast_1d(low, high)
        shape = (ops.shape(images)[0], len(low))
        return random.uniform(shape, low, high, seed=self.seed_generator)


class _RandomWarp(_RandomImageLayer):
    def __init__(
        self, fill_mode: str, interpolation: str, fill_value: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.fill_mode = check_choice(fill_mode, "fill_mode", _FILL_MODES)
        self.interpolation = check_choice(interpolation, "interpolation", INTERPOLATIONS)
        self.fill_value = check_number(fill_value, "fill_value")

    def _resample(self, images: Tensor, maps: Tensor) -> Tensor:
        options = {"fill_mode": self.fill_mode, "fill_value": self.fill_value}
        return apply("resample", images, maps, interpolation=self.interpolation, **options)


class RandomFlip(_RandomImageLayer):
    """Mirrors each image with a chance of one half, on each axis that `mode` names.

    `mode` is "horizontal" (left and right), "vertical" or "horizontal_and_vertical".
    """

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.mode = check_choice(mode, "mode", _FLIPS)

    def _distort(self, images: Tensor) -> Tensor:
        flipped = ops.round(self._draw(images, (0, 0), _FLIPS[self.mode]))
        maps = _scaling(images, 1 - 2 * flipped)
        return apply("resample", images, maps, interpolation="nearest", fill_mode="nearest")


class RandomTranslation(_RandomWarp):
    """Shifts each image by a share of its height and width. Positive is down and right.

    Args:
        height_factor: The lowest and highest share, within [-1, 1]. One number f is (-f, f).
        width_factor: The same for the width.
        fill_mode: What lies outside: "reflect", "wrap", "constant" or "nearest".
        interpolation: "bilinear" or "nearest".
        seed: Makes the draws repeatable.
        fill_value: The value outside, for "constant".
        data_format: "channels_last" or "channels_first".
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode, interpolation, fill_value, seed=seed, data_format=data_format, **kwargs
        )
        self.height_factor, self.width_factor = height_factor, width_factor
        self._bounds()

    def _bounds(self) -> Any:
        return np.transpose(
            [_range(self.height_factor, "height_factor"), _range(self.width_factor, "width_factor")]
        )

    def _distort(self, images: Tensor) -> Tensor:
        shifts = self._draw(images, *self._bounds()) * _size(images)
        return self._resample(images, _shifting(-shifts))


class RandomRotation(_RandomWarp):
    """Turns each image about its centre. Positive is anticlockwise.

    `factor` is the lowest and highest share of a full turn, within [-1, 1]. One number f is
    (-f, f). The other arguments are those of `RandomTranslation`.
    """

    def __init__(
        self,
        factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode, interpolation, fill_value, seed=seed, data_format=data_format, **kwargs
        )
        self.factor = factor
        _range(factor, "factor")

    def _distort(self, images: Tensor) -> Tensor:
        angle = self._draw(images, *np.multiply(_range(self.factor, "factor"), math.tau))
        cos, sin = ops.cos(angle), ops.sin(angle)
        return self._resample(images, _about_centre(images, cos, sin, -sin, cos))


class RandomZoom(_RandomWarp):
    """Zooms each image about its centre. Positive is out, and negative in.

    The factors are the lowest and highest change in the extent that is shown, as a share of the
    image's. Without `width_factor`, both axes zoom alike. The other arguments are those of
    `RandomTranslation`.
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_mode, interpolation, fill_value, seed=seed, data_format=data_format, **kwargs
        )
        self.height_factor, self.width_factor = height_factor, width_factor
        self._bounds()

    def _bounds(self) -> Any:
        ranges = [_range(self.height_factor, "height_factor")]
        if self.width_factor is not None:
            ranges.append(_range(self.width_factor, "width_factor"))
        return 1 + np.transpose(ranges)

    def _distort(self, images: Tensor) -> Tensor:
        return self._resample(images, _scaling(images, self._draw(images, *self._bounds())))


class RandomCrop(_RandomImageLayer):
    """Cuts a window of `height` by `width` from each image, at a random place.

    Outside training, and for images smaller than the window, it takes the largest central part
    with the window's proportions, and resizes that.
    """

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.height, self.width = check_integer(height, "height"), check_integer(width, "width")

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        size = (self.height, self.width)
        slack = np.subtract(fixed_size(images), size)
        if not training or slack.min() < 0:
            centre = cropped_to_proportions(images, size)
            return apply("resize", centre, size=size, interpolation="bilinear")
        corners = ops.minimum(ops.floor(self._draw(images, (0, 0), slack + 1)), slack)
        maps = _shifting(corners)
        return apply(
            "resample", images, maps, size=size, interpolation="nearest", fill_mode="nearest"
        )


def _range(factor: Any, name: str) -> list[float]:
    if np.ndim(factor) == 0:
        reach = abs(check_number(factor, name, -1, 1))
        return [-reach, reach]
    if len(factor) != 2:
        raise ValueError(f"`{name}` must be a number or a pair of them, but got {factor!r}.")
    return sorted(check_number(bound, name, -1, 1) for bound in factor)


def _size(images: Tensor) -> Tensor:
    height, width = ops.shape(images)[1:3]
    return height * np.array([1, 0]) + width * np.array([0, 1])


def _shifting(offsets: Tensor) -> Tensor:
    """Maps that read each pixel from `offsets`, a row and a column for each image, further on."""
    places = np.array([[0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]], np.float32)
    # Whatever the dtype policy: bfloat16 would move a large image by whole pixels.
    return apply("dense", offsets, places, bfloat16=None) + np.array([1, 0, 0, 0, 1, 0])


def _scaling(images: Tensor, scales: Tensor) -> Tensor:
    """Maps that scale about the centre, by one or two columns of `scales`."""
    rows, columns = scales[:, :1], scales[:, -1:]
    return _about_centre(images, rows, 0 * rows, 0 * rows, columns)


def _about_centre(images: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """Maps that apply the matrix [[a, b], [c, d]] and keep the image's centre in place."""
    row, column = ((extent - 1) / 2 for extent in ops.shape(images)[1:3])
    down, across = row - a * row - b * column, column - c * row - d * column
    return ops.concatenate([a, b, down, c, d, across], axis=1)

"""Layers that bring images to a fixed size."""

from typing import Any

from cnnkit import ops
from cnnkit._arguments import check_choice, check_integer, check_number
from cnnkit._aspect_ratio import centred_box, check_one_way
from cnnkit.config import resolve_data_format
from cnnkit.layers.layer import Layer
from cnnkit.ops.tensor import Tensor
from cnnkit.ops.windows import in_channels_last, resize

INTERPOLATIONS = ("bilinear", "nearest")


class ImageLayer(Layer):
    """The base of layers that take a batch of images, or one image, in either layout."""

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = resolve_data_format(data_format)

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        """Transforms a batch of channels-last images."""
        raise NotImplementedError

    def call(self, inputs: Tensor, training: bool = True) -> Tensor:
        if inputs.ndim not in (3, 4):
            raise ValueError(
                f"Expected a batch of images with 4 axes, or one image with 3, "
                f"but got the shape {inputs.shape}."
            )
        if inputs.ndim == 3 and inputs.shape[0] is None:
            raise ValueError(
                f"The images of shape {inputs.shape} have no channel axis. Add one of extent 1."
            )
        images = inputs if inputs.ndim == 4 else ops.expand_dims(inputs, 0)
        images = in_channels_last(lambda x: self._transform(x, training), images, self.data_format)
        return images if inputs.ndim == 4 else ops.squeeze(images, 0)


class Resizing(ImageLayer):
    """Resizes images with any number of channels.

    Args:
        height: The height of the result.
        width: The width of the result.
        interpolation: "bilinear" or "nearest".
        crop_to_aspect_ratio: Crops the centre instead of stretching.
        pad_to_aspect_ratio: Adds borders instead of stretching.
        fill_mode: How borders are filled. Only "constant".
        fill_value: The value of the borders.
        antialias: Must be False.
        data_format: "channels_last" or "channels_first".
    """

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        check_one_way("Resizing", crop_to_aspect_ratio, pad_to_aspect_ratio)
        if antialias:
            raise ValueError("Resizing has no `antialias`. Put AveragePooling2D before it instead.")
        self.height, self.width = check_integer(height, "height"), check_integer(width, "width")
        self.interpolation = check_choice(interpolation, "interpolation", INTERPOLATIONS)
        self.crop_to_aspect_ratio = crop_to_aspect_ratio
        self.pad_to_aspect_ratio = pad_to_aspect_ratio
        self.fill_mode = check_choice(fill_mode, "fill_mode", ("constant",))
        self.fill_value = check_number(fill_value, "fill_value")
        self.antialias = False

    def _transform(self, images: Tensor, training: bool) -> Tensor:
        size = (self.height, self.width)
        if self.crop_to_aspect_ratio:
            images = cropped_to_proportions(images, size)
        elif self.pad_to_aspect_ratio:
            top, left, _, _ = centred_box(fixed_size(images), size, crop=False, pad=True)
            borders = [(0, 0), (-top, -top), (-left, -left), (0, 0)]
            images = ops.pad(images, borders, constant_values=self.fill_value)
        return resize(images, size=size, interpolation=self.interpolation)


def fixed_size(images: Tensor) -> tuple[int, int]:
    """The height and width of channels-last images, which must not be None."""
    _, height, width, _ = images.shape
    if height is None or width is None:
        raise ValueError(
            f"Cropping and padding need a fixed height and width, but got {(height, width)}. "
            f"Give them in `Input`."
        )
    return height, width


def cropped_to_proportions(images: Tensor, size: tuple[int, int]) -> Tensor:
    """The largest central part of the images that has the proportions of `size`."""
    top, left, height, width = centred_box(fixed_size(images), size, crop=True, pad=False)
    return images[:, top : top + height, left : left + width]

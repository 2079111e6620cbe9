"""Pictures to and from files and arrays."""

import io
import os
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cnnkit._arguments import check_choice
from cnnkit._extras import require
from cnnkit.config import resolve_data_format
from cnnkit.utils.aspect_ratio import centred_box

if TYPE_CHECKING:
    from PIL.Image import Image

ImageFile = str | bytes | os.PathLike[str] | IO[bytes]

PILLOW_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")


def load_img(
    path: ImageFile,
    color_mode: str = "rgb",
    target_size: tuple[int, ...] | None = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
) -> "Image":
    """Reads a picture as a Pillow image, turned the way its EXIF orientation says.

    Grey pictures deeper than 8 bits keep their depth, as one channel whatever `color_mode`. With
    `"grayscale"`, a palette picture keeps its indices, which in a mask are the classes.

    Args:
        path: The file, by name or open. Its content tells the format.
        color_mode: `"grayscale"`, `"rgb"` or `"rgba"`.
        target_size: The height and width to resize to.
        interpolation: `"nearest"`, `"bilinear"`, `"bicubic"`, `"hamming"`, `"box"` or `"lanczos"`.
        keep_aspect_ratio: Crops the centre to the target's proportions instead of stretching.
    """
    color_mode = check_choice(color_mode, "color_mode", PILLOW_MODES)
    interpolation = check_choice(interpolation, "interpolation", _INTERPOLATIONS)
    image = decode(path, color_mode, keep_indices=True)
    if target_size is None:
        return image
    height, width = target_size[:2]
    box = centred_box((image.height, image.width), (height, width), keep_aspect_ratio, pad=False)
    method = require("PIL.Image", "images").Resampling[interpolation.upper()]
    return image.resize((width, height), method, pillow_box(*box))


def img_to_array(
    img: "Image | ArrayLike", data_format: str | None = None, dtype: DTypeLike | None = None
) -> NDArray[Any]:
    """Returns a picture's pixels with a channel axis, as float32 unless `dtype` says otherwise."""
    pixels = np.array(img, dtype=dtype or np.float32)
    if pixels.ndim not in (2, 3):
        raise ValueError(f"img_to_array expects one picture, but got the shape {pixels.shape}.")
    pixels = np.atleast_3d(pixels)
    channels_first = resolve_data_format(data_format) == "channels_first"
    return pixels.transpose(2, 0, 1) if channels_first else pixels


def array_to_img(
    x: ArrayLike, data_format: str | None = None, scale: bool = True, dtype: DTypeLike | None = None
) -> "Image":
    """Returns an array with 1, 3 or 4 channels as a Pillow image.

    With `scale`, the values are stretched to 0-255. Without it they must lie in that range, or in
    0-65535 for one channel.
    """
    pixels = np.asarray(x, dtype=dtype or np.float32)
    if pixels.ndim == 3 and resolve_data_format(data_format) == "channels_first":
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise ValueError(
            f"array_to_img expects one picture with 1, 3 or 4 channels, "
            f"but got the shape {np.shape(x)}."
        )
    if scale:
        pixels = pixels.astype(np.result_type(pixels, np.float32)) - pixels.min()
        pixels = pixels / (pixels.max() or 1) * 255
    low, high = float(pixels.min()), float(pixels.max())
    grey = pixels.shape[2] == 1
    kind = np.uint16 if grey and high >= 256 else np.uint8
    if not (low > -1 and high < np.iinfo(kind).max + 1):
        raise ValueError(
            f"array_to_img: values from {low} to {high} do not fit a picture. "
            f"They must be finite, and either clipped or used with scale=True."
        )
    pixels = pixels.astype(kind)
    return require("PIL.Image", "images").fromarray(pixels[..., 0] if grey else pixels)


def save_img(
    path: ImageFile,
    x: ArrayLike,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **options: Any,
) -> None:
    """Writes `array_to_img(x)` to a file. `options` go to Pillow's `Image.save`."""
    if file_format and file_format.lower() == "jpg":
        file_format = "jpeg"
    image = array_to_img(x, data_format, scale)
    if not isinstance(path, str | bytes | os.PathLike):
        image.save(path, file_format, **options)
        return
    # Pillow empties an old file before it finds that the format cannot hold the picture.
    draft = io.BytesIO()
    draft.name = os.fsdecode(path)
    image.save(draft, file_format, **options)
    with open(path, "wb") as file:
        file.write(draft.getbuffer())


def decode(path: ImageFile, color_mode: str, keep_indices: bool) -> "Image":
    """Reads a whole picture, upright and in `color_mode`. Errors name the file."""
    pillow, operations = require("PIL.Image", "images"), require("PIL.ImageOps", "images")
    try:
        with pillow.open(path) as image:
            image.load()
            operations.exif_transpose(image, in_place=True)
        return _converted(image, PILLOW_MODES[color_mode], keep_indices)
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise OSError(f"Cannot read the picture {path}: {error}") from error  # type: ignore[str-bytes-safe]


def _converted(image: "Image", mode: str, keep_indices: bool) -> "Image":
    pillow = require("PIL.Image", "images")
    if image.mode in (mode, "I", "F"):
        return image
    if image.mode.startswith("I;16"):  # Pillow resizes and converts few of these well.
        return pillow.fromarray(np.asarray(image).astype(np.int32))
    if image.mode == "P" and mode == "L" and keep_indices:
        return pillow.fromarray(np.asarray(image))
    # Pillow warns if a palette's transparency is dropped in one step, and has no LAB to grey.
    if image.mode in ("P", "LAB"):
        image = image.convert("RGBA")
    return image.convert(mode)


def pillow_box(top: int, left: int, height: int, width: int) -> tuple[int, int, int, int]:
    """Returns a box as Pillow takes it."""
    return left, top, left + width, top + height

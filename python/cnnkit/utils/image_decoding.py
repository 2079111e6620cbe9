"""What a picture file holds: one page, upright, as brightness or as class numbers."""

import contextlib
import os
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnnkit._extras import require
from cnnkit.utils.image_orientation import turn_upright
from cnnkit.utils.image_pages import seek_only_page

if TYPE_CHECKING:
    from PIL.Image import Image

ImageFile = str | bytes | os.PathLike[str] | IO[bytes]

CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4, "palette": 1}
_PILLOW_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
_BITS_PER_SAMPLE, _PHOTOMETRIC = 258, 262
_WHITE_IS_ZERO = 0
_BMP_BITS_OFFSET = 28
_EXIF_POINTERS = (34665, 34853, 40965)
_NATIVE_LAYOUTS = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


class Depth(NamedTuple):
    """What the values of a grey picture with more than 8 bits stand for."""

    black: int
    white: int
    transparent: int | None = None

    def brightness(self, values: NDArray[Any], channels: int) -> NDArray[np.float32]:
        """Returns the values on the scale of 0 to 255, with a channel axis."""
        grey = ((values - float(self.black)) / ((self.white - self.black) / 255)).astype(np.float32)
        pixels = np.repeat(grey[..., None], channels, axis=-1)
        if channels == 4:
            pixels[..., 3] = np.where(values == self.transparent, 0, 255)
        return pixels


def decode(path: ImageFile, color_mode: str) -> tuple["Image", Depth | None]:
    """Reads a whole picture, upright and in `color_mode`. Errors name the file.

    Deep grey keeps its values, as one channel whatever `color_mode`, and comes with its depth.
    """
    pillow = require("PIL.Image", "images")
    file: IO[bytes]
    with contextlib.ExitStack() as stack:
        if isinstance(path, str | bytes | os.PathLike):
            # Given a name, Pillow maps the file, and then scrambles a TIFF that lies on its side.
            name, file = os.fsdecode(path), stack.enter_context(open(path, "rb"))
        else:
            name, file = getattr(path, "name", repr(path)), path
        try:
            image = pillow.open(file)
            if image.format == "TIFF":
                seek_only_page(image, file, name)
                _drop_stale_tags(image)
            _correct_layout(image, file)
            depth, largest = _depth(image), _largest_stored(image)
            image.load()
            turn_upright(image)
            if image.mode == "I;16B":  # Pillow resizes only its own byte order well.
                image = pillow.fromarray(np.asarray(image).astype(np.uint16))
            if color_mode != "palette":
                return image if depth else _converted(image, _PILLOW_MODES[color_mode]), depth
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise OSError(f"Cannot read the picture {name}: {error}") from error
    return _class_numbers(image, largest, name), depth


def _depth(image: Any) -> Depth | None:
    if image.mode[0] not in "IF":
        return None
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(_BITS_PER_SAMPLE, [16 if image.mode != "F" else 32])[0]
    if bits > 16:  # These have no full scale, and are taken as they are.
        return Depth(0, 255)
    black, white = 0, 2**bits - 1
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:  # Pillow inverts only up to 8 bits.
        black, white = white, black
    return Depth(black, white, image.info.get("transparency"))


def _largest_stored(image: Any) -> int | None:
    """The file's value for white, if Pillow will stretch or squeeze it to another."""
    if image.format not in ("PNG", "PPM", "TIFF") or image.mode in ("1", "F"):
        return None
    tile = image.tile[0]
    if tile.codec_name.startswith("ppm"):
        return int(tile.args[-1])
    return 65535 if image.mode in ("RGB", "RGBA") and ";16" in str(tile.args) else None


def _drop_stale_tags(image: Any) -> None:
    """Pillow follows these while it loads a TIFF, and fails if they are untidy."""
    if not isinstance(image.info.get("xmp"), bytes):
        image.info.pop("xmp", None)
    for pointer in set(_EXIF_POINTERS) & set(image.getexif()):
        del image.getexif()[pointer]


def _correct_layout(image: Any, file: IO[bytes]) -> None:
    """Two kinds of file that Pillow would read as noise."""
    if image.format not in ("TIFF", "BMP"):
        return
    decoder, _, _, (layout, *rest) = tile = image.tile[0]
    right = layout
    if decoder == "libtiff":  # It has put big-endian numbers in the machine's order already.
        right = _NATIVE_LAYOUTS.get(layout, layout)
    elif (image.format, decoder, layout) == ("BMP", "raw", "1"):  # A palette of black and white.
        file.seek(_BMP_BITS_OFFSET)
        right = "1;8" if file.read(1) == bytes([8]) else layout
    if right != layout:
        image.tile = [tile._replace(args=(right, *rest))]


def _converted(image: "Image", mode: str) -> "Image":
    # Pillow warns if a palette's transparency is dropped in one step, and has no LAB to grey.
    if image.mode in ("P", "LAB"):
        image = image.convert("RGBA")
    if image.mode == "La":
        image = image.convert("LA")
    return image if image.mode == mode else image.convert(mode)


def _class_numbers(image: "Image", largest: int | None, name: str) -> "Image":
    """A palette's indices, or else the grey values as the file has them."""
    if image.mode == "P":
        return image
    values = np.atleast_3d(np.asarray(image))
    if image.mode == "1":
        values = (values != 0).astype(np.uint8)
    is_rgb = image.mode in ("RGB", "RGBA")
    if values.shape[2] > 2 and (not is_rgb or (values[..., 1:3] != values[..., :1]).any()):
        raise ValueError(
            f'color_mode="palette" reads class numbers, but {name} holds colours and no palette. '
            f'Read it as "rgb", and map each colour to its class.'
        )
    if largest and largest > 255 and is_rgb:
        raise ValueError(
            f"{name} has several channels of 16 bits, of which only the upper 8 can be read. "
            f"Save the mask with one channel."
        )
    if largest:
        white = 65535 if image.mode == "I" else 255
        values = (values * (largest / white)).round().astype(values.dtype)
    return require("PIL.Image", "images").fromarray(values[..., 0])

"""Every loader gives the same values for a file, and the right ones."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, TiffImagePlugin

from cnnkit import utils

RANDOM = np.random.default_rng(0)
COLOURS = RANDOM.integers(0, 256, (6, 8, 4), np.uint8)
DEEP = RANDOM.integers(0, 65536, (6, 8), np.uint16)
CLASSES = RANDOM.choice(np.uint8([0, 2, 5]), (6, 8))
UPRIGHT = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: np.rot90,
}


def single(path, color_mode="rgb", **options):
    return utils.img_to_array(utils.load_img(path, color_mode, **options))


def from_folder(path, color_mode="rgb", **options):
    """The only picture in its folder, which must not depend on labels or on the cache."""
    options = {"color_mode": color_mode, "image_size": (6, 8), "verbose": False} | options
    labelled = utils.image_dataset_from_directory(path.parent, [0], **options)
    (plain,) = utils.image_dataset_from_directory(path.parent, None, cache_bytes=0, **options)
    for _ in range(2):
        np.testing.assert_array_equal(next(iter(labelled))[0], plain)
    return plain[0]


def assert_both_give(expected, path, color_mode="rgb"):
    expected = np.atleast_3d(expected)
    for found in single(path, color_mode), from_folder(path, color_mode):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def with_palette(indices, palette):
    picture = Image.fromarray(indices)
    picture.putpalette(palette)
    return picture


def directory(entries, order="<"):
    """TIFF tags from (tag, type, count, four bytes)."""
    packed = b"".join(struct.pack(f"{order}HHI4s", *entry) for entry in sorted(entries))
    return struct.pack(f"{order}H", len(entries)) + packed + bytes(4)


def tiff(values, more=(), compressed=False, photometric=1):
    """A grey TIFF in the array's byte order, which Pillow could not write."""
    order = ">" if values.dtype.byteorder == ">" else "<"
    pixels = zlib.compress(values.tobytes()) if compressed else values.tobytes()
    tags = {256: 8, 257: 6, 258: 8 * values.itemsize, 259: 8 if compressed else 1, 273: 8}
    tags |= {262: photometric, 279: len(pixels), 339: " uif".index(values.dtype.kind)}
    entries = [(tag, 3, 1, struct.pack(f"{order}H", value)) for tag, value in tags.items()]
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(pixels))
    return header + pixels + directory([*entries, *more], order)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *(("a.png", mode, {}) for mode in ("1", "L", "LA", "P", "RGBA", "I;16")),
        *(("a.jpg", mode, {}) for mode in ("L", "RGB", "CMYK")),
        (
            "a.jpg",
            "RGB",
            {"format": "MPO", "save_all": True, "append_images": [Image.new("L", (2, 2))]},
        ),
        ("a.webp", "RGBA", {}),
        *(("a.tif", mode, {}) for mode in ("L", "P", "PA", "RGBA", "CMYK", "I;16", "I;16B", "F")),
        *(("a.tif", mode, {"compression": "tiff_lzw"}) for mode in ("L", "RGB", "I")),
    ],
)
def test_every_orientation_comes_out_upright(tmp_path, name, mode, options):
    path, picture = tmp_path / name, Image.fromarray(COLOURS).convert("RGB")
    picture = (picture.convert("L") if mode[0] == "I" else picture).convert(mode)
    picture.save(path, **options)
    stored = single(path, "rgba")
    for orientation, turn in UPRIGHT.items():
        exif = Image.Exif()
        exif[274] = orientation
        picture.save(path, exif=exif.tobytes(), **options)
        expected = turn(stored)
        with path.open("rb") as file:
            for source in (path, str(path), file, io.BytesIO(path.read_bytes())):
                np.testing.assert_array_equal(single(source, "rgba"), expected)
        found = from_folder(path, "rgba", image_size=expected.shape[:2])
        np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    "entries",
    [
        [(274, 3, 1, b"\6"), (283, 2, 4, b"300")],
        [(274, 3, 1, b"\6"), (34853, 4, 1, b"\xff\xff"), (40965, 4, 1, b"\2")],
        [(274, 3, 1, b"\6"), (272, 2, 900, b"\x20")],
        [(274, 2, 2, b"6"), (700, 2, 4, b"<x>")],
        [(274, 1, 1, b"\6")],
        [(274, 4, 1, b"\6")],
    ],
    ids=["text for a number", "stale pointers", "cut off", "text", "byte", "long"],
)
def test_untidy_exif_still_turns_the_picture_once(kind, entries):
    grey = np.repeat(np.uint8([[0] * 4 + [200] * 4]), 6, axis=0)
    file = io.BytesIO()
    if kind == "TIFF":  # Here a tag that is cut off would hide those that describe the pixels.
        file.write(tiff(grey, [entry for entry in entries if entry[0] != 272]))
    else:
        exif = b"Exif\0\0II*\0\x08\0\0\0" + directory(entries)
        Image.fromarray(grey).save(file, kind, exif=exif, quality=100)
    picture = utils.load_img(file, "grayscale")
    np.testing.assert_allclose(picture, np.rot90(grey, -1), atol=3)
    assert ImageOps.exif_transpose(picture).size == picture.size


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("exif", [b"junk", b"II*\0", b"MM\0*\0\0\xff\xff", b"II*\0\x08\0\0\0\5\0"])
def test_illegible_exif_is_passed_over(tmp_path, exif):
    Image.fromarray(COLOURS).save(tmp_path / "a.png", exif=b"Exif\0\0" + exif)
    assert_both_give(COLOURS, tmp_path / "a.png", "rgba")


@pytest.mark.parametrize("extension", ["png", "gif", "bmp", "tif"])
def test_a_palette_gives_brightness_or_its_indices(tmp_path, extension):
    path, levels = tmp_path / f"a.{extension}", np.uint8([250, 1, 30, 2, 3, 140])
    with_palette(CLASSES, levels.repeat(3).tolist()).save(path, optimize=False)
    assert_both_give(levels[CLASSES], path, "grayscale")
    assert_both_give(CLASSES, path, "palette")
    with_palette(CLASSES % 2, [0, 0, 0, 255, 255, 255]).save(path, optimize=False)
    assert_both_give(CLASSES % 2, path, "palette")


def test_masks_without_a_palette_give_their_stored_numbers(tmp_path):
    path = tmp_path / "a.png"
    for numbers in (CLASSES, CLASSES > 0, DEEP):
        Image.fromarray(numbers).save(path)
        assert_both_give(numbers, path, "palette")
    for mode in ("LA", "RGB", "RGBA"):
        Image.fromarray(CLASSES).convert(mode).save(path)
        assert_both_give(CLASSES, path, "palette")
    for largest, kind in ((5, "u1"), (1000, ">u2")):
        path.write_bytes(b"P5 8 6 %d\n" % largest + CLASSES.astype(kind).tobytes())
        assert_both_give(CLASSES, path, "palette")
    path.write_bytes(b"P6 8 6 65535\n" + CLASSES.repeat(3).astype(">u2").tobytes())
    assert_both_give(CLASSES, path, "palette")
    path.write_bytes(b"P6 8 6 1000\n" + CLASSES.repeat(3).astype(">u2").tobytes())
    with pytest.raises(ValueError, match="with one channel"):
        single(path, "palette")
    Image.fromarray(COLOURS).save(path)
    with pytest.raises(ValueError, match=r"a\.png holds colours"):
        from_folder(path, "palette")


@pytest.mark.parametrize("size", [(3, 5), (13, 9)])
def test_resizing_a_mask_makes_no_new_class(tmp_path, size):
    path = tmp_path / "a.png"
    for mask in (with_palette(CLASSES, range(18)), Image.fromarray(CLASSES.astype("u2"))):
        mask.save(path)
        for found in (
            single(path, "palette", target_size=size, interpolation="bicubic"),
            from_folder(path, "palette", image_size=size),
            from_folder(path, "palette", image_size=size, crop_to_aspect_ratio=True),
            from_folder(path, "palette", image_size=size, pad_to_aspect_ratio=True),
        ):
            assert (found.shape, set(found.flat)) == ((*size, 1), {0, 2, 5})


@pytest.mark.parametrize("name", ["png", "pgm", "little.tif", "big.tif"])
def test_16_bits_are_scaled_without_rounding(tmp_path, name):
    path, grey = tmp_path / f"a.{name}", DEEP / 257
    if name == "pgm":
        path.write_bytes(b"P5 8 6 65535\n" + DEEP.astype(">u2").tobytes())
    else:
        Image.fromarray(DEEP.astype(">u2" if name == "big.tif" else "<u2")).save(path)
    assert_both_give(np.dstack([grey] * 3), path)
    assert_both_give(np.dstack([grey] * 3 + [np.full((6, 8), 255)]), path, "rgba")
    np.testing.assert_allclose(from_folder(path, "grayscale")[..., 0], grey, rtol=1e-6)
    np.testing.assert_array_equal(utils.load_img(path, "grayscale"), DEEP)
    halved = grey.reshape(3, 2, 4, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(from_folder(path, image_size=(3, 4))[..., 1], halved, rtol=1e-6)
    boxed = single(path, target_size=(3, 4), interpolation="box")
    np.testing.assert_allclose(boxed[..., 1], halved, atol=1 / 257)


def deep_png(values, *more):
    """Pillow cannot write several channels of 16 bits. Each row is stored as differences."""
    height, width, channels = values.shape
    rows = values.astype(">u2").reshape(height, -1).view(np.uint8)
    rows = rows - np.pad(rows, [(0, 0), (2 * channels, 0)])[:, : rows.shape[1]]
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[channels]),
        *more,
        b"IDAT" + zlib.compress(np.insert(rows, 0, 1, axis=1).tobytes()),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def deep_tiff(values, order, compressed=False, in_planes=False, orientation=1):
    """Three or four channels of 16 bits."""
    planes = np.moveaxis(values, -1, 0) if in_planes else [values]
    strips = [plane.astype(f"{order}u2").tobytes() for plane in planes]
    strips = [*map(zlib.compress, strips)] if compressed else strips
    prefix = b"MM" if order == ">" else b"II"
    tags = TiffImagePlugin.ImageFileDirectory_v2(prefix=prefix)
    tags.update({256: values.shape[1], 257: values.shape[0], 258: 16, 262: 2, 274: orientation})
    tags.update({259: 8 if compressed else 1, 277: values.shape[2], 284: 1 + in_planes})
    sizes = [len(strip) for strip in strips]
    # Pillow counts the strips' offsets from the end of the tags.
    tags.update({273: tuple(np.cumsum([0, *sizes[:-1]]).tolist()), 279: tuple(sizes)})
    return prefix + struct.pack(f"{order}HI", 42, 8) + tags.tobytes(8) + b"".join(strips)


DEEP_COLOURS = RANDOM.integers(0, 65536, (6, 8, 4), np.uint16)
DEEP_WRITERS = {
    "png": deep_png,
    "little": lambda values: deep_tiff(values, "<"),
    "big": lambda values: deep_tiff(values, ">"),
    "little, compressed": lambda values: deep_tiff(values, "<", compressed=True),
    "big, compressed": lambda values: deep_tiff(values, ">", compressed=True),
    "little, in planes": lambda values: deep_tiff(values, "<", in_planes=True),
    "big, in planes": lambda values: deep_tiff(values, ">", in_planes=True),
    "on its side": lambda values: deep_tiff(np.rot90(values), "<", orientation=6),
    "ppm": lambda values: b"P6 8 6 65535\n" + values.astype(">u2").tobytes(),
}


@pytest.mark.parametrize(
    ("kind", "channels"),
    [("png", 2), ("png", 4), ("big", 4), ("little, compressed", 4), ("big, in planes", 4)]
    + [(kind, 3) for kind in DEEP_WRITERS],
)
def test_several_channels_keep_their_16_bits(tmp_path, kind, channels):
    path, values = tmp_path / "a.png", DEEP_COLOURS[..., :channels]
    path.write_bytes(DEEP_WRITERS[kind](values))
    colours = values[..., [0, 0, 0] if channels == 2 else [0, 1, 2]] / 257
    alpha = np.full((6, 8), 255) if channels == 3 else values[..., -1] / 257
    assert_both_give(colours, path)
    assert_both_give(np.dstack([colours, alpha]), path, "rgba")
    grey = colours @ [[0.299], [0.587], [0.114]]
    np.testing.assert_allclose(from_folder(path, "grayscale"), grey, rtol=1e-6)
    np.testing.assert_allclose(single(path, "grayscale"), grey, atol=1.5)
    halved = colours.reshape(3, 2, 4, 2, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(from_folder(path, image_size=(3, 4)), halved, rtol=1e-6)
    boxed = single(path, target_size=(3, 4), interpolation="box")
    np.testing.assert_allclose(boxed, halved, atol=1 / 256)


def test_compressed_planes_keep_their_upper_bits(tmp_path):
    (tmp_path / "a.tif").write_bytes(deep_tiff(DEEP_COLOURS[..., :3], "<", True, in_planes=True))
    assert_both_give(DEEP_COLOURS[..., :3] >> 8, tmp_path / "a.tif")


def test_a_deep_png_is_turned_and_has_its_transparent_colour(tmp_path):
    colours, exif = DEEP_COLOURS[..., :3], Image.Exif()
    exif[274] = 6
    more = b"tRNS" + colours[1, 2].astype(">u2").tobytes(), b"eXIf" + exif.tobytes()[6:]
    (tmp_path / "a.png").write_bytes(deep_png(np.rot90(colours), *more))
    alpha = np.full((6, 8), 255)
    alpha[1, 2] = 0
    assert_both_give(np.dstack([colours / 257, alpha]), tmp_path / "a.png", "rgba")


def test_a_file_that_cannot_seek_is_read():
    class Pipe(io.BytesIO):
        def seek(self, *place):
            raise io.UnsupportedOperation

    np.testing.assert_array_equal(utils.load_img(Pipe(tiff(DEEP)), "grayscale"), DEEP)


def test_a_deep_picture_in_colour_is_an_ordinary_image(tmp_path):
    Image.fromarray(DEEP).save(tmp_path / "a.png")
    picture = utils.load_img(tmp_path / "a.png")
    rounded = np.dstack([(DEEP / 257).round()] * 3)
    np.testing.assert_array_equal(utils.img_to_array(picture, dtype="uint8"), rounded)
    np.testing.assert_array_equal(utils.img_to_array(picture.rotate(180)), np.rot90(rounded, 2))
    picture.paste((9, 9, 9), (0, 0, 8, 6))
    assert (utils.img_to_array(picture) == 9).all()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kind", ["<i2", ">i2", "<i4", ">i4", "<f4", ">f4"])
def test_signed_and_wide_numbers_are_not_clipped(tmp_path, kind, compressed):
    path, values = tmp_path / "a.tif", (DEEP / 16 - 1000).astype(kind)
    path.write_bytes(tiff(values, compressed=compressed))
    np.testing.assert_array_equal(utils.load_img(path, "grayscale"), values)
    assert_both_give(np.dstack([values / (257 if "2" in kind else 1)] * 3), path)


def test_white_may_be_zero_at_any_depth(tmp_path):
    grey = COLOURS[..., 0]
    for values in (grey, grey.astype("u2") * 257):
        (tmp_path / "a.tif").write_bytes(tiff(values, photometric=0))
        assert_both_give(np.dstack([255 - grey] * 3), tmp_path / "a.tif")


def save_pages(path, *pages):
    """Each page is its size and its NewSubfileType."""
    with TiffImagePlugin.AppendingTiffWriter(path, new=True) as file:
        for size, kind in pages:
            Image.fromarray(COLOURS).resize(size).save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()


@pytest.mark.parametrize("second", [(8, 6), (7, 2), (8, 5)])
def test_a_tiff_stack_is_refused(tmp_path, second):
    save_pages(tmp_path / "a.tif", ((8, 6), 0), ((4, 3), 1), (second, 2))
    for load in (single, from_folder):
        with pytest.raises(OSError, match=r"a\.tif.*stack of 2 pages"):
            load(tmp_path / "a.tif")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_tiff_s_previews_are_no_stack(tmp_path):
    path = tmp_path / "a.tif"
    save_pages(path, ((4, 3), 1), ((8, 6), 0), ((8, 6), 4))
    assert_both_give(COLOURS, path, "rgba")
    save_pages(path, ((8, 6), 0), ((4, 3), 0), ((2, 1), 0))
    with pytest.warns(UserWarning, match="3 pages"):
        assert_both_give(COLOURS, path, "rgba")


@pytest.mark.parametrize("extension", ["gif", "png", "webp"])
def test_an_animation_gives_its_first_frame(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    first, second = (Image.new("RGB", (8, 6), colour) for colour in ("red", "blue"))
    first.save(path, save_all=True, append_images=[second], lossless=True)
    assert_both_give(np.asarray(first), path)

import numpy as np
import pytest
from PIL import Image

import cnnkit

IMAGES = np.random.default_rng(0).random((2, 9, 14, 3), "f4")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            (name, factors | {"fill_mode": fill_mode, "fill_value": 0.5})
            for fill_mode in ("reflect", "constant", "nearest")
            for name, factors in [
                ("RandomTranslation", {"height_factor": (0.3, 0.3), "width_factor": (-0.1, -0.1)}),
                ("RandomRotation", {"factor": (0.1, 0.1)}),
                ("RandomZoom", {"height_factor": (0.4, 0.4), "width_factor": (-0.2, -0.2)}),
            ]
        ),
        ("Resizing", {"height": 5, "width": 20}),
        ("Resizing", {"height": 5, "width": 20, "interpolation": "nearest"}),
        ("Resizing", {"height": 12, "width": 12, "crop_to_aspect_ratio": True}),
        ("Resizing", {"height": 6, "width": 6, "pad_to_aspect_ratio": True, "fill_value": 2.0}),
    ],
)
def test_image_layers(keras, name, options):
    theirs = getattr(keras.layers, name)(**options)
    ours = getattr(cnnkit.layers, name).from_config(theirs.get_config())
    np.testing.assert_allclose(ours(IMAGES), theirs(IMAGES), atol=2e-5)
    np.testing.assert_allclose(
        type(theirs).from_config(ours.get_config())(IMAGES), ours(IMAGES), atol=2e-5
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interpolation": "nearest"},
        {"crop_to_aspect_ratio": True},
        {"pad_to_aspect_ratio": True},
    ],
)
def test_image_folders(keras, tmp_path, rng, options):
    for number in range(10):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        pixels = rng.integers(0, 256, (7 + 3 * number, 19, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / str(number % 2) / f"{number}.png")
    options = options | {
        "image_size": (12, 16),
        "validation_split": 0.6,
        "subset": "both",
        "seed": 5,
    }
    ours, theirs = (
        library.utils.image_dataset_from_directory(tmp_path, **options)[1]
        for library in (cnnkit, keras)
    )
    assert (ours.file_paths, ours.class_names) == (theirs.file_paths, theirs.class_names)
    for found, expected in zip(next(iter(ours)), next(iter(theirs)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("color_mode", ["grayscale", "rgb"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_pictures_of_each_mode(keras, tmp_path, rng, mode, color_mode):
    picture = Image.fromarray(rng.integers(0, 256, (9, 14, 4), np.uint8)).convert("RGB")
    if mode == "I;16":
        picture = Image.fromarray(rng.integers(0, 65536, (9, 14), np.uint16))
    picture.convert(mode).save(tmp_path / "a.png")

    def read(library):
        options = {"color_mode": color_mode, "image_size": (5, 20)}
        (batch,) = library.utils.image_dataset_from_directory(tmp_path, None, **options)
        single = library.utils.load_img(tmp_path / "a.png", color_mode, (5, 20), "bicubic")
        return np.asarray(batch), library.utils.img_to_array(single)

    (our_batch, our_single), (their_batch, their_single) = read(cnnkit), read(keras)
    # TensorFlow rounds down, where it drops 8 bits or mixes colours to grey.
    np.testing.assert_allclose(our_batch, their_batch, atol=1.001)
    if (mode, color_mode) != ("I;16", "rgb"):  # Keras clips that to white.
        np.testing.assert_array_equal(our_single, their_single, strict=True)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("scale", [False, True])
def test_arrays_become_the_same_pictures(keras, rng, channels, scale):
    pixels = rng.random((channels, 5, 7)) * (90000 if channels == 1 else 255)
    ours, theirs = (
        library.utils.array_to_img(pixels, "channels_first", scale) for library in (cnnkit, keras)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)

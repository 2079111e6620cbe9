"""A small net with every kind of state, for the tests of saving."""

import numpy as np

from layer_cases import IMAGE, layer

#: The layers that `layer_cases` leaves out, since two libraries cannot train them alike.
IMAGE_CASES = [
    layer("Resizing", IMAGE, 5, 11),
    layer("Resizing", IMAGE, 6, 14, interpolation="nearest"),
    layer("Resizing", IMAGE, 6, 6, crop_to_aspect_ratio=True),
    layer("RandomFlip", IMAGE, "horizontal"),
    layer("RandomTranslation", IMAGE, 0.1, (-0.1, 0.2)),
    layer("RandomRotation", IMAGE, 0.1, fill_mode="constant"),
    layer("RandomZoom", IMAGE, 0.2),
    layer("RandomCrop", IMAGE, 5, 4),
]


def pictures():
    rng = np.random.default_rng(0)
    return rng.normal(size=(30, 6, 5, 2)).astype("float32"), rng.integers(3, size=30)


def classifier(library, optimizer="adam", *first_layers, dropout=0.3):
    layers = library.layers
    model = library.Sequential(
        [
            library.Input((6, 5, 2)),
            *first_layers,
            layers.Conv2D(4, 3, activation="relu"),
            layers.BatchNormalization(),
            layers.Dropout(dropout),
            layers.Flatten(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def assert_same_weights(found, expected):
    for pair in zip(found.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_array_equal(*pair)

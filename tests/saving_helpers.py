"""A small net with every kind of state, for the tests of saving."""

import copy
import functools
import pickle
from pathlib import Path

import numpy as np
import pytest

import cnnkit
from cnnkit.models import load_model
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


def through_file(ending):
    def reload(model, folder, **custom_objects):
        model.save(folder / f"model{ending}", zipped=bool(ending))
        return load_model(folder / f"model{ending}", custom_objects)

    return reload


RELOADS = {
    "keras": through_file(".keras"),
    "h5": through_file(".h5"),
    "folder": through_file(""),
    "pickle": lambda model, folder, **_: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, folder, **_: copy.deepcopy(model),
}
each_reload = pytest.mark.parametrize("reload", RELOADS.values(), ids=list(RELOADS))


@functools.cache
def with_hooks(library):
    """Classes that save and build in their own ways."""

    class Words(library.layers.Layer):
        word, count = "", 0

        def build(self, input_shape):
            self.scale = self.add_weight(shape=(2,))

        def call(self, x):
            return x * self.scale

        def save_own_variables(self, store):
            store["negated"], store["count"] = -self.scale.numpy(), np.int64(self.count)

        def load_own_variables(self, store):
            self.scale.assign(-store["negated"][...])
            self.count = int(store["count"][()])

        def save_assets(self, folder):
            Path(folder, "texts").mkdir()
            Path(folder, "texts/word.txt").write_text(self.word)

        def load_assets(self, folder):
            self.word = Path(folder, "texts/word.txt").read_text()

    class Table(library.layers.Layer):
        def make(self, rows):
            self.table = self.add_weight(shape=(rows, 2))

        def call(self, x):
            return x + library.ops.sum(self.table, axis=0)

        def get_build_config(self):
            return {"rows": self.table.shape[0]}

        def build_from_config(self, config):
            self.make(config["rows"])

    class Tuned(library.Model):
        def __init__(self, inputs, outputs, gain=1.0, **kwargs):
            super().__init__(inputs=inputs, outputs=outputs, **kwargs)
            self.gain = gain

        def compile(self, rate):
            self.rate = rate
            super().compile(library.optimizers.Adam(rate), "mse")

        def get_compile_config(self):
            return {"rate": self.rate}

        def compile_from_config(self, config):
            self.compile(**config)

    classes = {cls.__name__: cls for cls in (Words, Table, Tuned)}
    for name, cls in classes.items():
        cls.__qualname__ = name
    return classes


# Pickle finds a class by its name.
globals().update(with_hooks(cnnkit))

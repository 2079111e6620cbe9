"""Models of several nets, which need a training step of their own, at their usual MNIST sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nets import Conv, Dense, Layer, Pool, Reshape, Shape, UpConv

IMAGE = (28, 28, 1)
#: A WGAN's critic takes this many steps for each of the generator's.
CRITIC_STEPS = 3
PENALTY_WEIGHT = 10.0
TEMPERATURE = 10.0
#: The share of a student's loss that comes from the labels.
LABEL_SHARE = 0.1


@dataclass
class Recipe:
    """`name` tells each engine which step to take."""

    name: str
    #: The input shape and the layers of each net.
    parts: Sequence[tuple[Shape, Sequence[Layer]]]
    batch: int
    #: The batches in one timed pass.
    steps: int

    def data(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Random pixels from 0 to 1 and labels, the same in every process."""
        rng = np.random.default_rng(0)
        return rng.random((rows, *IMAGE), np.float32), rng.integers(0, 10, rows, np.int32)


def _halve(filters: int, size: int = 3) -> Conv:
    return Conv(filters, size, "same", 2)


def _classifier(width: int) -> list[Layer]:
    return [_halve(width), "leaky_relu", Pool(stride=1), _halve(2 * width), "flatten", Dense(10)]


# fmt: off
_DISCRIMINATOR = [_halve(64), "leaky_relu", _halve(128), "leaky_relu", "global_max", Dense(1)]
_GENERATOR = [
    Dense(7 * 7 * 128), "leaky_relu", Reshape((7, 7, 128)),
    UpConv(128, 4), "leaky_relu", UpConv(128, 4), "leaky_relu", Conv(1, 7, "same"), "sigmoid",
]
_CRITIC = [_halve(64, 4), "leaky_relu", _halve(128, 4), "leaky_relu", "flatten", Dense(1)]
_NORMALIZED_GENERATOR = [
    Dense(7 * 7 * 128), "batch_norm", "relu", Reshape((7, 7, 128)),
    UpConv(64, 4), "batch_norm", "relu", UpConv(1, 4), "sigmoid",
]
# It gives two means and two log variances.
_ENCODER = [_halve(32), "relu", _halve(64), "relu", "flatten", Dense(16), "relu", Dense(4)]
_DECODER = [
    Dense(7 * 7 * 64), "relu", Reshape((7, 7, 64)),
    UpConv(64, 3), "relu", UpConv(32, 3), "relu", UpConv(1, 3, 1),
]
# fmt: on

RECIPES = {
    each.name: each
    for each in (
        Recipe("dcgan", [(IMAGE, _DISCRIMINATOR), ((128,), _GENERATOR)], batch=64, steps=4),
        Recipe("wgan-gp", [(IMAGE, _CRITIC), ((128,), _NORMALIZED_GENERATOR)], batch=64, steps=4),
        Recipe("vae", [(IMAGE, _ENCODER), ((2,), _DECODER)], batch=128, steps=16),
        Recipe("distiller", [(IMAGE, _classifier(256)), (IMAGE, _classifier(16))], 32, steps=32),
    )
}

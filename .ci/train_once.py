"""Checks that an installed cnnkit learns. An argument names the instruction set to expect."""

import sys

import numpy as np

import cnnkit
from cnnkit import layers

cnnkit.utils.set_random_seed(0)
y = np.arange(96) % 2
x = np.random.normal(size=(96, 16, 16, 3)) + y[:, None, None, None]

# Direct, Winograd and depthwise convolutions, so that each family of inner loops runs.
model = cnnkit.Sequential(
    [
        cnnkit.Input(x.shape[1:]),
        layers.Conv2D(16, 3, activation="relu"),
        layers.Conv2D(16, 3, padding="same"),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.DepthwiseConv2D(3, activation="tanh"),
        layers.Flatten(),
        layers.Dropout(0.1),
        layers.Dense(2, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, batch_size=16, epochs=3, verbose=0)
_, accuracy = model.evaluate(x, y, verbose=0)

instruction_set = cnnkit.config.instruction_set()
print(f"Python {sys.version.split()[0]}, {instruction_set}: accuracy {accuracy:.2f}")
assert accuracy > 0.9
assert sys.argv[1:] in ([], [instruction_set])

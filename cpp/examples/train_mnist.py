"""train_mnist.cpp in Python. It writes the IDX files that the C++ programs read, and a model.

Usage: python train_mnist.py mnist.npz FOLDER
"""

import struct
import sys
import time
from pathlib import Path

import numpy as np

import cnnkit
from cnnkit import layers

EPOCHS = 3


def write_idx(path: Path, array: np.ndarray) -> None:
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(header + array.astype("uint8").tobytes())


def main(source: str, target: str) -> None:
    data, folder = dict(np.load(source)), Path(target)
    folder.mkdir(parents=True, exist_ok=True)
    for key, part in (("train", "train"), ("test", "t10k")):
        write_idx(folder / f"{part}-images-idx3-ubyte", data[f"x_{key}"])
        write_idx(folder / f"{part}-labels-idx1-ubyte", data[f"y_{key}"])

    model = cnnkit.Sequential(
        [
            cnnkit.Input((28, 28, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Dropout(0.25),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    start = time.perf_counter()
    model.fit(data["x_train"][..., None], data["y_train"], batch_size=128, epochs=EPOCHS, verbose=0)
    seconds = time.perf_counter() - start
    model.export(folder / "python.cnnkit")

    _, accuracy = model.evaluate(data["x_test"][..., None], data["y_test"], verbose=0)
    print(f"samples per second: {EPOCHS * len(data['y_train']) / seconds:.0f}")
    print(f"test accuracy: {accuracy:.4f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

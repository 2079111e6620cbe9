"""Compares test accuracy under float32 and mixed_bfloat16."""

import argparse
import statistics

import numpy as np

import cnnkit
from cnnkit import layers


def accuracy(data: dict[str, np.ndarray], policy: str, seed: int, epochs: int) -> float:
    """It has a layer of each kind that bfloat16 serves."""
    cnnkit.mixed_precision.set_global_policy(policy)
    cnnkit.utils.set_random_seed(seed)
    shape = data["x_train"].shape[1:]
    model = cnnkit.Sequential(
        [
            cnnkit.Input(shape),
            layers.Reshape((*shape[:2], -1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(32, 3, padding="same"),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Conv2D(64, 3, strides=2, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(256, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(data["x_train"], data["y_train"], batch_size=128, epochs=epochs, verbose=0)
    return model.evaluate(data["x_test"], data["y_test"], verbose=0)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="an .npz of x_train, y_train, x_test and y_test; ten classes")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    data = dict(np.load(options.path))
    for policy in ("float32", "mixed_bfloat16"):
        scores = [accuracy(data, policy, seed, options.epochs) for seed in range(3)]
        each = ", ".join(f"{score:.2%}" for score in scores)
        print(f"{policy}: median {statistics.median(scores):.2%} of {each}")


if __name__ == "__main__":
    main()

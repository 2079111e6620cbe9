"""The two forms in which MNIST and its look-alikes are kept."""

from pathlib import Path

import numpy as np

from cnnkit.data.files import open_array
from cnnkit.datasets.download import Pair

_IDX_NAMES = {
    "x_train": "train-images?idx3?ubyte*",
    "y_train": "train-labels?idx1?ubyte*",
    "x_test": "t10k-images?idx3?ubyte*",
    "y_test": "t10k-labels?idx1?ubyte*",
}


def read(path: Path) -> tuple[Pair, Pair]:
    """Reads an `.npz` file in Keras's layout, or a folder with the four IDX files."""
    x_train, y_train, x_test, y_test = (
        np.asarray(open_array(_find(path, pattern)) if path.is_dir() else open_array(path, name))
        for name, pattern in _IDX_NAMES.items()
    )
    return (x_train, y_train), (x_test, y_test)


def _find(folder: Path, pattern: str) -> Path:
    matches = [path for path in folder.glob(pattern) if path.is_file()]
    if not matches:
        name = pattern.replace("?", "-").rstrip("*")
        raise FileNotFoundError(f"{folder} has no {name} or {name}.gz.")
    return min(matches)

"""60,000 small photographs in ten classes, by Krizhevsky, Nair and Hinton."""

import os
import pickle
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from cnnkit import config
from cnnkit.datasets.download import Pair, fetch, local_copy

_ARCHIVE = "cifar-10-python.tar.gz"
HASHES = {_ARCHIVE: "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"}
_BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]


def load_data(path: str | os.PathLike[str] | None = None) -> tuple[Pair, Pair]:
    """Returns `(x_train, y_train), (x_test, y_test)`: uint8 images of 32x32x3, and labels (n, 1).

    Args:
        path: A local `cifar-10-python.tar.gz`, or the folder unpacked from it. By default the data
            is downloaded once.
    """
    local = fetch("cifar10", HASHES) / _ARCHIVE if path is None else local_copy(path)
    batches = _read_folder(local) if local.is_dir() else _read_archive(local)
    if missing := [name for name in _BATCHES if name not in batches]:
        raise ValueError(f"{local} is not CIFAR-10's Python version: it lacks {missing}.")
    *train, test = (batches[name] for name in _BATCHES)
    return _joined(train), _joined([test])


class _ArraysOnly(pickle.Unpickler):
    """The batches are pickles, which could otherwise run any code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
        }
        key = (module.replace("._core", ".core"), name)
        if key not in allowed:
            raise ValueError(f"A CIFAR-10 batch holds only arrays, but this has {module}.{name}.")
        return allowed[key]


def _read_batch(file: IO[bytes]) -> Any:
    return _ArraysOnly(file, encoding="bytes").load()


def _read_folder(folder: Path) -> dict[str, Any]:
    batches = {}
    for path in folder.rglob("*_batch*"):
        if path.name in _BATCHES:
            with path.open("rb") as file:
                batches[path.name] = _read_batch(file)
    return batches


def _read_archive(path: Path) -> dict[str, Any]:
    import tarfile

    batches = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in _BATCHES and (file := archive.extractfile(member)):
                    batches[name] = _read_batch(file)
    except (tarfile.TarError, EOFError) as error:
        raise ValueError(f"{path} is not a whole tar archive: {error}") from error
    return batches


def _joined(batches: list[Any]) -> Pair:
    images = np.concatenate([batch[b"data"] for batch in batches]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([batch[b"labels"] for batch in batches]).astype(np.uint8)
    if config.image_data_format() == "channels_last":
        images = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    return images, labels[:, None]

"""Fetches a data set's files into the cache."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from cnnkit._extras import require

ORIGIN = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"

Pair = tuple[NDArray[Any], NDArray[Any]]


def fetch(dataset: str, hashes: dict[str, str]) -> Path:
    """Returns the data set's folder, once it holds each named file with its SHA-256 hash."""
    pooch = require("pooch", "datasets")
    folder = Path(os.environ.get("CNNKIT_HOME") or "~/.cnnkit").expanduser() / "datasets" / dataset
    for name, sha256 in hashes.items():
        try:
            pooch.retrieve(ORIGIN + name, f"sha256:{sha256}", name, folder)
        except (OSError, ValueError) as error:  # A failed request, or a wrong hash.
            stale = " The copy there now has the wrong hash." if (folder / name).exists() else ""
            raise OSError(
                f"Could not download {name}. Get {', '.join(ORIGIN + file for file in hashes)} "
                f"another way, into {folder}.{stale} Or give your own copy's path to "
                f"{dataset}.load_data(path). The cause: {error}"
            ) from error
    return folder


def local_copy(path: str | os.PathLike[str]) -> Path:
    """Returns `path`, which must exist."""
    local = Path(path).expanduser()
    if not local.exists():
        raise FileNotFoundError(
            f"There is no {local}. Give the path of a local copy, or no path to download one."
        )
    return local

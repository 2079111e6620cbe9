"""A run in progress as one file of weights, which needs no config and so suits any model.

As in files.py, the readers and writers load on first use.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

from cnnkit._arguments import check_integer
from cnnkit._atomic import FilePath, replacing
from cnnkit.network import Network
from cnnkit.saving.files import check_built

_BEST_WEIGHT = "cnnkit/best_weights/{}/{}"


def save(model: Network, path: FilePath, next_epoch: int, monitors: list[dict[str, Any]]) -> None:
    """Each of `monitors` is ready for JSON, but for the arrays in its "best_weights"."""
    from cnnkit.saving import containers, snapshot

    contents = snapshot.progress(model)
    for place, monitor in enumerate(monitors):
        for index, array in enumerate(monitor["best_weights"]):
            contents.tree.arrays[_BEST_WEIGHT.format(place, index)] = array
    counted = [each | {"best_weights": len(each["best_weights"])} for each in monitors]
    contents.state = {**(contents.state or {}), "next_epoch": next_epoch, "monitors": counted}
    with replacing(path) as file:
        containers.write_hdf5(file, contents)


def restore(model: Network, paths: Sequence[FilePath]) -> tuple[int, list[dict[str, Any]]]:
    """Restores the model from the first file that can be used. Gives the rest of what was saved."""
    check_built(model, "Restoring a backup", bool(model.weights))
    for path in paths[:-1]:
        with contextlib.suppress(ValueError):
            return _restore(model, path)
    return _restore(model, paths[-1])


def _restore(model: Network, path: FilePath) -> tuple[int, list[dict[str, Any]]]:
    from cnnkit.saving import loading, opening

    with opening.reading(path) as contents:
        state = contents.state or {}
        if "next_epoch" not in state:
            raise ValueError("It is no backup of cnnkit's. Use another `backup_dir`.")
        next_epoch = check_integer(state["next_epoch"], "next_epoch", 0)
        for place, monitor in enumerate(state["monitors"]):
            monitor["best_weights"] = [
                contents.tree.arrays[_BEST_WEIGHT.format(place, index)]
                for index in range(monitor["best_weights"])
            ]
        loading.restore(contents, model)
    return next_epoch, state["monitors"]

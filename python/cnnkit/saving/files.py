"""Saving and loading models and weights."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from cnnkit._atomic import FilePath, replacing
from cnnkit.saving import containers, snapshot
from cnnkit.serialization import CustomObjects, custom_object_scope

HDF5_ENDINGS = (".h5", ".hdf5")
MODEL_ENDINGS = (".keras", *HDF5_ENDINGS)
WEIGHTS_ENDINGS = (".weights.h5", *HDF5_ENDINGS)

# What libraries, and cnnkit's own readers, raise when the data is not as a format promises.
_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    zipfile.BadZipFile,
    zlib.error,
)


def checked_name(path: FilePath, endings: tuple[str, ...]) -> str:
    """The path in lower case, if it has one of these endings."""
    name = os.fspath(path).lower()
    if not name.endswith(endings):
        hint = " For ONNX and C++, use `export`." if name.endswith((".onnx", ".cnnkit")) else ""
        raise ValueError(
            f"`filepath` must end in {', '.join(endings)}, but got {os.fspath(path)!r}.{hint}"
        )
    return name


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[containers.Contents]:
    """The contents of a file. A failure to read or use them is a ValueError that names it."""
    start = f"Cannot load {os.fspath(path)!r}."
    if os.path.isdir(path):
        raise ValueError(
            f"{start} It is a folder, perhaps a TensorFlow SavedModel. Save it as .keras or .h5."
        )
    with open(path, "rb") as file:
        try:
            yield containers.read(file)
        except ValueError as error:
            raise ValueError(f"{start} {error}") from error
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(
                f"{start} It is truncated or damaged, or does not suit its classes "
                f"({type(error).__name__}: {error})."
            ) from error


def save_model(
    model: Any, filepath: FilePath, overwrite: bool = True, *, include_optimizer: bool = True
) -> None:
    """Writes the architecture, weights, optimizer and random state to one file, atomically.

    Args:
        filepath: Ends in `.keras` or, for Keras's older format, `.h5` or `.hdf5`.
        overwrite: If False, an existing file is an error.
        include_optimizer: If False, the file is smaller and the model loads uncompiled.
    """
    is_hdf5 = checked_name(filepath, MODEL_ENDINGS).endswith(HDF5_ENDINGS)
    try:
        contents = snapshot.capture(
            model, listed=is_hdf5, with_config=True, with_optimizer=include_optimizer
        )
    except (ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(
            f"Cannot save {model.name!r} whole. {error} To keep what it has learned meanwhile, use "
            "`save_weights`, which needs no config."
        ) from error
    with replacing(filepath, overwrite) as file:
        (containers.write_hdf5 if is_hdf5 else containers.write_zip)(file, contents)


def load_model(
    filepath: FilePath,
    custom_objects: CustomObjects = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Any:
    """Reads a model that cnnkit, or Keras 2.0 to 3.x, saved.

    Args:
        custom_objects: Your own classes and functions by name, unless they are registered.
        compile: Whether to restore the optimizer, losses and metrics.
        safe_mode: Keras's permission to run stored code. cnnkit never uses it.
    """
    with reading(filepath) as contents, custom_object_scope(custom_objects):
        return snapshot.rebuild(contents, compile)


def _check_built(model: Any, method: str) -> None:
    if not model.built:
        raise ValueError(
            f"`{method}` needs weights, but {model.name!r} is not built yet. Give it an Input, or "
            "call it or its `build`."
        )


def save_weights(model: Any, filepath: FilePath, overwrite: bool = True) -> None:
    """Writes the weights atomically: to `.weights.h5`, or in the older layout to `.h5`."""
    listed = not checked_name(filepath, WEIGHTS_ENDINGS).endswith(".weights.h5")
    _check_built(model, "save_weights")
    contents = snapshot.capture(model, listed=listed, with_config=False, with_optimizer=not listed)
    with replacing(filepath, overwrite) as file:
        containers.write_hdf5(file, contents)


def load_weights(
    model: Any, filepath: FilePath, skip_mismatch: bool = False, *, by_name: bool = False
) -> None:
    """Reads the weights from any file of weights or whole model. On an error, nothing changes.

    Args:
        skip_mismatch: Loads the layers that fit, and warns of the others.
        by_name: In an `.h5` file, matches layers by name and not by order.
    """
    _check_built(model, "load_weights")
    with reading(filepath) as contents:
        snapshot.load_weights(contents, model, skip_mismatch, by_name)

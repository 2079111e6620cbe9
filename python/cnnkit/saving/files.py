"""Saving and loading models and weights."""

import contextlib
import functools
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from cnnkit import _ranks
from cnnkit._atomic import FilePath, replacing
from cnnkit.saving import containers, loading, snapshot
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
def reading(source: FilePath | BinaryIO) -> Iterator[containers.Contents]:
    """The contents of a file. A failure to read or use them is a ValueError that names it."""
    with contextlib.ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            start = f"Cannot load {os.fspath(source)!r}."
            opening = functools.partial(containers.reading_folder, Path(source))
            if not os.path.isdir(source):
                file = stack.enter_context(_opened(source))
                opening = functools.partial(containers.reading, file)
        else:
            start = f"Cannot load {source!r}."
            opening = functools.partial(containers.reading, source)
        try:
            yield stack.enter_context(opening())
        except ValueError as error:
            raise ValueError(f"{start} {error}") from error
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(
                f"{start} It is truncated or damaged, or does not suit its classes "
                f"({type(error).__name__}: {error})."
            ) from error


def _opened(path: FilePath) -> BinaryIO:
    if not os.path.exists(path) and os.path.exists(f"{os.fspath(path)}.index"):
        raise ValueError(
            f"Cannot load {os.fspath(path)!r}. It is a TensorFlow checkpoint. Load it in tf_keras, "
            "and save the weights as .h5."
        )
    return open(path, "rb")


def save_model(
    model: Any,
    filepath: FilePath,
    overwrite: bool = True,
    zipped: bool | None = None,
    *,
    include_optimizer: bool = True,
    save_format: str | None = None,
) -> None:
    """Writes the architecture, weights, optimizer and random state to one file, atomically.

    Args:
        filepath: Ends in `.keras` or, for Keras's older format, `.h5` or `.hdf5`.
        overwrite: If False, an existing file is an error.
        zipped: If False, `filepath` is a folder, which gets the members of a `.keras` file.
        include_optimizer: If False, the file is smaller and the model loads uncompiled.
        save_format: Keras 2's option. As in Keras 3, the ending decides.
    """
    is_folder = zipped is not None and not zipped
    if is_folder and os.fspath(filepath).lower().endswith(".keras"):
        raise ValueError("With `zipped=False`, `filepath` is a folder, and must not end in .keras.")
    is_hdf5 = not is_folder and checked_name(filepath, MODEL_ENDINGS).endswith(HDF5_ENDINGS)
    try:
        contents = snapshot.whole(model, listed=is_hdf5, with_optimizer=include_optimizer)
        if is_folder:
            _save_folder(filepath, overwrite, contents)
            return
        if is_hdf5:
            # As Keras does for this form alone.
            Path(filepath).parent.mkdir(parents=True, exist_ok=True)
        with replacing(filepath, overwrite) as file:
            (containers.write_hdf5 if is_hdf5 else containers.write_zip)(file, contents)
    except (ValueError, TypeError, NotImplementedError, RecursionError) as error:
        raise ValueError(
            f"Cannot save {model.name!r} whole. {error} To keep what it has learned meanwhile, use "
            "`save_weights`, which needs no config."
        ) from error


def _save_folder(folder: FilePath, overwrite: bool, contents: containers.Contents) -> None:
    if _ranks.is_first():
        if not overwrite and os.path.exists(folder):
            raise FileExistsError(f"{os.fspath(folder)!r} exists, and `overwrite` is False.")
        containers.write_folder(Path(folder), contents)
    _ranks.current.await_file(os.fspath(folder))


def load_model(
    filepath: FilePath | BinaryIO,
    custom_objects: CustomObjects = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Any:
    """Reads a model that cnnkit, or Keras 2.0 to 3.x, saved.

    Args:
        filepath: A file, by its path or already open, or the folder of the unzipped form.
        custom_objects: Your own classes and functions by name, unless they are registered.
        compile: Whether to restore the optimizer, losses and metrics.
        safe_mode: Keras's permission to run stored code. cnnkit never uses it.
    """
    with reading(filepath) as contents, custom_object_scope(custom_objects):
        return loading.rebuild(contents, compile)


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
    contents = snapshot.weights(model, listed)
    with replacing(filepath, overwrite) as file:
        containers.write_hdf5(file, contents)


def load_weights(
    model: Any, filepath: FilePath, skip_mismatch: bool = False, *, by_name: bool = False
) -> None:
    """Reads the weights from any file of weights or whole model. On an error, nothing changes.

    Args:
        skip_mismatch: Loads the layers that fit, and warns of the others.
        by_name: In an `.h5` file, loads the layers whose names it has, and warns of the others.
    """
    _check_built(model, "load_weights")
    with reading(filepath) as contents:
        loading.load_weights(contents, model, skip_mismatch, by_name)

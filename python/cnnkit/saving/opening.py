"""Opening a file of any form, with errors that name it."""

import contextlib
import functools
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cnnkit._atomic import FilePath
from cnnkit.saving import containers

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

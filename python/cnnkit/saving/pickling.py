"""Pickle and `copy.deepcopy`, by way of a `.keras` file in memory."""

import io
from typing import Any

from cnnkit import serialization
from cnnkit.network import Network
from cnnkit.saving import containers, loading, snapshot


def reduce(model: Network) -> tuple[Any, ...]:
    """The result of `Layer.__reduce__`. Users' classes and functions go beside the file."""
    file = io.BytesIO()
    with serialization.trusting_live_objects() as definitions:
        contents = snapshot.whole(model, listed=False, with_optimizer=True)
    containers.write_zip(file, contents)
    return unpickle, (file.getvalue(), definitions)


def unpickle(archive: bytes, definitions: serialization.CustomObjects) -> Any:
    """The inverse of `reduce`. Pickles name this function, so it must stay where it is."""
    reading = containers.reading(io.BytesIO(archive))
    with reading as contents, serialization.custom_object_scope(definitions):
        return loading.rebuild(contents, compile=True)

"""The settings that Keras scripts reach through `backend`."""

import gc

from cnnkit._naming import reset_names
from cnnkit.config import (
    backend,
    epsilon,
    floatx,
    image_data_format,
    set_epsilon,
    set_floatx,
    set_image_data_format,
)

__all__ = [
    "backend",
    "clear_session",
    "epsilon",
    "floatx",
    "image_data_format",
    "set_epsilon",
    "set_floatx",
    "set_image_data_format",
]


def clear_session(free_memory: bool = True) -> None:
    """Restarts the numbering of layer names and, with `free_memory`, collects unused models."""
    reset_names()
    if free_memory:
        gc.collect()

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
from cnnkit.mixed_precision import set_global_policy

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
    """Resets layer names and the dtype policy and, with `free_memory`, collects unused models."""
    reset_names()
    set_global_policy(None)
    if free_memory:
        gc.collect()

"""Keras's models."""

from typing import Any

import cnnkit
from cnnkit.models.cloning import clone_model, model_from_json
from cnnkit.models.model import Functional, Model
from cnnkit.models.sequential import Sequential

__all__ = [
    "Functional",
    "Model",
    "Sequential",
    "clone_model",
    "load_model",
    "model_from_json",
    "save_model",
]


def __getattr__(name: str) -> Any:
    # `saving` is built on this module, so it cannot be imported above.
    if name in ("load_model", "save_model"):
        return getattr(cnnkit.saving, name)
    raise AttributeError(f"module 'cnnkit.models' has no attribute {name!r}")

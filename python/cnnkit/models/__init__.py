"""Keras's models."""

from cnnkit.models.cloning import clone_model, model_from_json
from cnnkit.models.model import Functional, Model
from cnnkit.models.sequential import Sequential
from cnnkit.saving import load_model, save_model

__all__ = [
    "Functional",
    "Model",
    "Sequential",
    "clone_model",
    "load_model",
    "model_from_json",
    "save_model",
]

"""Keras's models."""

from cnnkit.models.cloning import clone_model
from cnnkit.models.model import Functional, Model
from cnnkit.models.sequential import Sequential
from cnnkit.saving.files import load_model, model_from_json, save_model

__all__ = [
    "Functional",
    "Model",
    "Sequential",
    "clone_model",
    "load_model",
    "model_from_json",
    "save_model",
]

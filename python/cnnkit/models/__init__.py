"""Keras's models."""

from cnnkit.models.cloning import clone_model, model_from_json
from cnnkit.models.model import Functional, Model
from cnnkit.models.sequential import Sequential

__all__ = ["Functional", "Model", "Sequential", "clone_model", "model_from_json"]

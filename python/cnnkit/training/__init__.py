"""`compile`, `fit`, `evaluate` and `predict`, over the engine's programs."""

from cnnkit.training.state import TrainingState
from cnnkit.training.trainer import Trainer

__all__ = ["Trainer", "TrainingState"]

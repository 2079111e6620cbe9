"""The engine's plan for a model, as text."""

import copy
from typing import Any

from cnnkit import _core
from cnnkit.data.block import Data
from cnnkit.layers.container import all_layers, hidden_weights
from cnnkit.training.compiling import Compilable
from cnnkit.training.programs import Step, arrays_of, predictor_for


def describe_prediction(model: Compilable, x: Any, batch_size: int, timed: bool) -> str:
    """The plan of `predict`."""
    return _describe(predictor_for(model, x).program, arrays_of(model, x), batch_size, timed)


def describe_training(model: Compilable, data: Data, batch_size: int, timed: bool) -> str:
    """The plan of a training step."""
    # Timing takes real steps. A copy of an optimizer has its options but none of its state.
    program = Step(model, data, copy.copy(model.optimizer), None).program
    hidden = [weight for layer in all_layers(model) for weight in hidden_weights(layer)]
    before = [(each.variable, each.variable.numpy()) for each in (*model.weights, *hidden)]
    try:
        return _describe(program, arrays_of(model, *data), batch_size, timed)
    finally:
        for variable, values in before:
            variable.assign(values)


def _describe(program: _core.Program, arrays: list[Any], batch_size: int, timed: bool) -> str:
    if timed:
        # Keeps the first touch of memory and the start of threads out of the times.
        program.run([array[:batch_size] for array in arrays])
    return program.describe(arrays, batch_size, timed)

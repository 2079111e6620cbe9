"""The engine's plan for a model, as text."""

import copy
from typing import Any

from cnnkit import _core
from cnnkit.data.block import Data
from cnnkit.training.programs import Step, arrays_of


def describe_plan(model: Any, data: Data, batch_size: int, timed: bool) -> str:
    """Implements `Model.describe_plan`."""
    if data[1] is None:
        program = model._programs.predictor(model, data[0]).program
        return _describe(program, arrays_of(model, *data), batch_size, timed)
    model._begin_training("describe_plan")
    try:
        # Timing takes real steps. A copy of an optimizer has its options but none of its state.
        program = Step(model, data, copy.copy(model.optimizer), None).program
        hidden = [weight for layer in model._flatten_layers() for weight in layer._hidden_weights()]
        before = [(each.variable, each.variable.numpy()) for each in (*model.weights, *hidden)]
        try:
            return _describe(program, arrays_of(model, *data), batch_size, timed)
        finally:
            for variable, values in before:
                variable.assign(values)
    finally:
        model._training_thread.release()


def _describe(program: _core.Program, arrays: list[Any], batch_size: int, timed: bool) -> str:
    if timed:
        # Keeps the first touch of memory and the start of threads out of the times.
        program.run([array[:batch_size] for array in arrays])
    return program.describe(arrays, batch_size, timed)

"""The engine's programs for a model, made for each form of data and kept while they are valid."""

import math
from typing import Any

import numpy as np

from cnnkit import _core, _ranks, _tree
from cnnkit._seeds import draw_step
from cnnkit.data.block import CHUNK_ELEMENTS
from cnnkit.metrics.head import Head
from cnnkit.ops.scope import tracing
from cnnkit.ops.tensor import Tensor, placeholder, to_tensor
from cnnkit.training.compiling import Compilable
from cnnkit.training.labels import ClassWeights, check_binary_targets, check_class_numbers
from cnnkit.training.scoring import score
from cnnkit.training.tally import ByBatch, Slot

#: The values that a run may keep row by row for metrics, before Python takes them in.
_MOST_SAMPLES = 2**22


def placeholders(structure: Any, name: str) -> Any:
    """A placeholder for each array, with any number of rows."""
    return _tree.map_structure(
        lambda array: None if array is None else placeholder((None, *array.shape[1:]), name),
        structure,
    )


def present(structure: Any) -> list[Any]:
    """The leaves that are not None."""
    return [leaf for leaf in _tree.flatten(structure) if leaf is not None]


def traced(model: Compilable, x: Any, training: bool) -> tuple[list[Tensor], Any]:
    """Placeholders for `x`, and the model's trace on them."""
    inputs = placeholders(model.flatten_inputs(x), "x")
    return inputs, model.trace_call(inputs, training)


def values_of(tensors: Any) -> list[_core.Value]:
    """The engine's nodes for tensors."""
    return [tensor.value for tensor in tensors]


class Predictor:
    """Computes a model's outputs."""

    def __init__(self, model: Compilable, x: Any, communicator: Any = None) -> None:
        inputs, trace = traced(model, x, False)
        self.outputs: list[Tensor] = trace.outputs
        self.program = _core.Program(
            values_of(inputs), values_of(self.outputs), communicator=communicator
        )
        #: The model gives one float32 array, so the engine's result needs no more work.
        self.is_plain = isinstance(model.pack_outputs(self.outputs), Tensor) and (
            self.outputs[0].dtype == "float32"
        )

    def run(self, model: Compilable, arrays: list[Any]) -> Any:
        """The outputs for one batch, in the model's form."""
        if len(arrays[0]):
            return self.packed(model, self.program.run(arrays, 0, None, draw_step())[0])
        # The engine needs a row, from which the outputs get their other extents.
        blanks = [np.zeros((1, *array.shape[1:]), np.float32) for array in arrays]
        return self.packed(model, [np.atleast_1d(each)[:0] for each in self.program.run(blanks)[0]])

    def packed(self, model: Compilable, arrays: list[Any]) -> Any:
        """The engine's arrays in the model's form and dtypes."""
        pairs = zip(arrays, self.outputs, strict=True)
        return model.pack_outputs(
            [array.astype(tensor.dtype, copy=False) for array, tensor in pairs]
        )

    def head(self, model: Compilable) -> Head:
        """What the first output means."""
        outputs = (
            model.compile_state.objective
            and model.compile_state.objective.scoring(model.output_names).outputs
        )
        return Head.of(self.outputs[0], outputs[0].loss if outputs else None)


class Step:
    """Computes the loss and metrics of batches and, given an optimizer, trains on them."""

    def __init__(
        self,
        model: Compilable,
        data: tuple[Any, Any, Any],
        optimizer: Any,
        class_weights: ClassWeights | None,
        communicator: Any = None,
    ) -> None:
        with model.compile_state.freezing.own_step():
            inputs, trace = traced(model, data[0], optimizer is not None)
        y, weights = placeholders(data[1], "y"), placeholders(data[2], "sample_weight")
        objective = model.compiled_objective("fit")
        scoring = objective.scoring(model.output_names)
        objective.warn_of_lists()
        scores = score(scoring, trace, inputs[0], y, weights, class_weights)
        inputs += present((y, weights))
        places = {id(tensor): place for place, tensor in enumerate(inputs)}
        #: Each scored output's targets, after their place among the arrays of a run.
        self.targets = [(places[id(target.tensor)], target) for target in scores.targets]
        self._to_check = [
            (place, places.get(id(target.sample_weight)), target)
            for place, target in self.targets
            if target.head.sparse or target.head.bounded
        ]
        #: The engine checks class numbers as it meets them, but not these.
        self.needs_checks = any(
            target.head.bounded or target.head.ignored is not None for target in scores.targets
        )

        totals: list[Tensor] = []
        samples: list[Tensor] = []
        self.slots = []
        for metric, (its_totals, its_samples) in zip(
            scoring.logged, scores.measurements, strict=True
        ):
            self.slots.append(
                Slot(metric, _append(totals, its_totals), _append(samples, its_samples))
            )
        self._samples_per_row = sum(math.prod(n or 1 for n in each.shape[1:]) for each in samples)
        self._by_batch = any(isinstance(metric, ByBatch) for metric in scoring.logged)
        self.optimizer, self.samples = optimizer, samples
        self.program = _core.Program(
            values_of(inputs),
            values_of(samples),
            values_of(totals),
            communicator=communicator,
            **({} if optimizer is None else _updates(model, optimizer, scores.loss)),
        )

    def most_steps(self, batch_size: int) -> int | None:
        """How many batches one run may take, or None for any number."""
        if self._by_batch:
            return 1
        if not self._samples_per_row:
            return None
        return max(1, _MOST_SAMPLES // (self._samples_per_row * batch_size))

    def check_targets(self, arrays: list[Any]) -> None:
        """Checks all targets at once. Those in a large file are left until they are read."""
        for place, weight_place, target in self._to_check:
            y, head = arrays[place], target.head
            if type(y) is not np.ndarray:
                if y.size > CHUNK_ELEMENTS:
                    continue
                y = np.asarray(y)
            if head.sparse:
                check_class_numbers(y, target.output_shape[head.axis], head.ignored)
            else:
                weights = None if weight_place is None else arrays[weight_place]
                check_binary_targets(y, weights, target.class_axis)


def _append(items: list[Tensor], more: Any) -> slice:
    items.extend(more)
    return slice(len(items) - len(more), len(items))


def _updates(model: Compilable, optimizer: Any, loss: Tensor) -> dict[str, Any]:
    with model.compile_state.freezing.own_step():
        weights = model.trainable_weights
    if not weights:
        text = f"{model.name!r} has no trainable weights, so it will not learn."
        model.warn_once("frozen", text)
    elif model.compile_state.freezing.is_overruled():
        model.warn_once(
            "critic",
            f"{model.name!r} was compiled, then frozen and placed in another model, as a GAN's "
            "critic is. It stays fixed there, but learns in its own steps. To freeze it in those "
            "too, compile it again.",
        )
    optimizer.build(weights)
    with tracing():
        constraints = [
            (weight.variable, to_tensor(weight.constraint(weight)).value)
            for weight in weights
            if weight.constraint is not None
        ]
    return {
        "training": True,
        "loss": loss.value,
        "variables": [weight.variable for weight in weights],
        "optimizer": optimizer.engine,
        "constraints": constraints,
    }


def _form(structure: Any) -> Any:
    """What a program depends on: the nesting, and the shape of a sample."""
    if type(structure) is np.ndarray:
        return structure.shape[1:]
    if structure is None:
        return None
    if isinstance(structure, dict):
        return tuple((key, _form(part)) for key, part in structure.items())
    if isinstance(structure, list | tuple):
        return (list, *map(_form, structure))
    return tuple(structure.shape[1:])


def arrays_of(model: Compilable, x: Any, y: Any = None, weights: Any = None) -> list[Any]:
    """The arrays of a run, in the order of its program's inputs."""
    arrays = [x] if type(x) is np.ndarray else model.flatten_inputs(x)
    for part in (y, weights):
        if type(part) is np.ndarray:
            arrays.append(part)
        elif part is not None:
            arrays += present(part)
    return arrays


def predictor_for(model: Compilable, x: Any) -> Predictor:
    """For one array, its key is the shape of a sample."""
    return model.compile_state.programs.get(_form(x), Predictor, model, x)


def shared_predictor_for(model: Compilable, x: Any) -> Predictor:
    """Computes only this rank's rows."""
    communicator = _ranks.current.communicator
    if communicator is None:
        return predictor_for(model, x)
    return model.compile_state.programs.get(
        (communicator, _form(x)), Predictor, model, x, communicator
    )


def output_head(model: Compilable, x: Any) -> Head:
    """What the model's first output means, for inputs like `x`."""
    return predictor_for(model, x).head(model)


def step_for(
    model: Compilable,
    data: tuple[Any, Any, Any],
    optimizer: Any,
    class_weights: ClassWeights | None,
) -> Step:
    """Trains with `optimizer`, or only scores if that is None."""
    key = (optimizer, class_weights, _form(data[0]), _form(data[1]), _form(data[2]))
    communicator = _ranks.current.communicator
    return model.compile_state.programs.get(
        key, Step, model, data, optimizer, class_weights, communicator
    )

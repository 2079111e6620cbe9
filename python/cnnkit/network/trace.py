"""A model's graph for one set of inputs, as the engine will run it."""

from dataclasses import dataclass
from typing import Any

from cnnkit import _tree
from cnnkit.layers.input_layer import InputLayer
from cnnkit.ops.scope import Scope
from cnnkit.ops.step import Step
from cnnkit.ops.tensor import Tensor
from cnnkit.ops.weight import Weight


class Relaxed(Tensor):
    """An input that stays float32 where an `Input` asks for whole numbers, to have a gradient."""


@dataclass
class Trace:
    """The result of running a model's `call`s on placeholders."""

    #: Flat, in the order of the model's outputs.
    outputs: list[Tensor]
    #: The same in the model's own form.
    nest: Any
    #: Every scalar penalty: those from `add_loss` and on activity, then those on weights.
    losses: list[Tensor]
    scope: Scope
    step: Step

    def tensor_for(self, source: Any) -> Any:
        """This trace's counterpart of a layer's output, of a model's tensor, or of a weight."""
        if isinstance(source, Weight):
            return source._read()
        key = source.output if isinstance(source, InputLayer) else source
        results = self.scope.results.get(id(key), [])
        if not results and isinstance(key, Tensor) and key.node:
            # A subclassed model runs its layers, and not the graph that shows their tensors.
            position = [each is key for each in _tree.flatten(key.node.outputs)].index(True)
            calls = self.scope.results.get(id(key.node.operation), [])
            results = [_tree.flatten(outputs)[position] for outputs in calls]
        if not results:
            raise ValueError(f"{source!r} is not part of this model.")
        if len(results) > 1:
            raise ValueError(
                f"{source!r} is computed {len(results)} times in this model. Pass the tensor that "
                "one of its calls gave."
            )
        return results[0]

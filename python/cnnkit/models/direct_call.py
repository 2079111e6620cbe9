"""`model(x)` on arrays, without tracing and planning anew each time."""

from typing import Any

from cnnkit import _tree
from cnnkit._seeds import draw_step
from cnnkit.network import Network
from cnnkit.ops.tensor import Array
from cnnkit.training.programs import input_placeholders, values_of


class DirectCall:
    """The program behind a model's calls on arrays of one form, in one mode."""

    def __init__(self, model: Network, arrays: list[Any], training: bool | None) -> None:
        inputs = input_placeholders(model, arrays, model.input_names)
        trace = model.trace_call(inputs, training)
        self.step, self._nest, self._count = trace.step, trace.nest, len(trace.outputs)
        #: The layer that adds each penalty.
        self.owners = [owner for owner, _ in trace.scope.penalties]
        results = [*trace.outputs, *(penalty for _, penalty in trace.scope.penalties)]
        self._program = self.step.program(
            values_of(inputs), values_of(results), training=bool(training)
        )

    def run(self, arrays: list[Any]) -> tuple[Any, list[Any]]:
        """The outputs for one batch, and the penalties."""
        self.step.prepare(1)
        values, _ = self._program.run(arrays, random_step=draw_step())
        outputs = _tree.pack_as(self._nest, [each.view(Array) for each in values[: self._count]])
        return outputs, values[self._count :]

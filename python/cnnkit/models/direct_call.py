"""`model(x)` on arrays, without tracing and planning anew each time."""

from typing import TYPE_CHECKING, Any

from cnnkit import _core
from cnnkit._seeds import draw_step
from cnnkit.ops.tensor import placeholder, to_result
from cnnkit.training.program_cache import ProgramCache

if TYPE_CHECKING:
    from cnnkit.models.model import Model

_MOST_PROGRAMS = 8


class DirectCalls:
    """The programs behind a model's recent calls on arrays, by shape and mode."""

    def __init__(self) -> None:
        self._programs = ProgramCache(_MOST_PROGRAMS)

    def run(self, model: "Model", arrays: list[Any], training: bool | None) -> Any:
        """The model's outputs for one batch."""
        key = (training, *(array.shape[1:] for array in arrays))
        program, outputs, owners = self._programs.get(key, self._make, model, key[1:], training)
        values, _ = program.run(arrays, random_step=draw_step())
        if owners:
            model._remember_penalties(owners, values[len(outputs) :])
        return model._pack_outputs([*map(to_result, values, outputs)])

    @staticmethod
    def _make(model: "Model", shapes: Any, training: bool | None) -> Any:
        inputs = [
            placeholder((None, *shape), name)
            for shape, name in zip(shapes, model.input_names, strict=True)
        ]
        trace = model._trace(inputs, training)
        results = [*trace.outputs, *(penalty for _, penalty in trace.scope.penalties)]
        program = _core.Program(
            [each.value for each in inputs],
            [each.value for each in results],
            training=bool(training),
        )
        return program, trace.outputs, [owner for owner, _ in trace.scope.penalties]

"""Ranks that each hold a copy of the model, and keep it equal to rank 0's."""

import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnkit import _core
from cnnkit._ranks import Ranks, Shared
from cnnkit.data.batches import Batch
from cnnkit.data.structure import leaves
from cnnkit.distribution.meetings import Meetings
from cnnkit.layers.container import all_layers, held, hidden_weights
from cnnkit.ops.scope import structure_changed
from cnnkit.random import SeedGenerator

#: MPI counts in 32 bits.
_MOST_FLOATS_AT_ONCE = 2**28
_ROWS_COMPARED = 256


class Replicas(Ranks):
    """The answers of `Ranks` for several processes."""

    def __init__(self, mpi: Any, communicator: Any) -> None:
        # A duplicate, so that the script's own messages cannot be mistaken for these.
        self._mpi, self._group = mpi, communicator.Dup()
        self.rank, self.size = communicator.rank, communicator.size
        self.communicator = _core.Communicator(self.rank, self.size, self._add_up)
        self._meetings = Meetings(mpi, self._group)
        #: The version of each variable of a model when the ranks last had the same values.
        self._versions: weakref.WeakKeyDictionary[Any, dict[int, int]] = weakref.WeakKeyDictionary()
        self._in_run: tuple[dict[int, int], list[_core.Variable]] = ({}, [])

    def on_any(self, flag: bool, question: str) -> bool:
        return self._meetings.meet(f"asks {question}", bool(flag))

    def from_first(self, value: Shared, name: str) -> Shared:
        self._meetings.meet(f"shares {name}")
        return self._group.bcast(value)

    def await_file(self, path: str) -> None:
        self._meetings.announce_file(path)

    def align(self, model: Any, optimizer: Any, block: Batch, start: int = 0) -> bool:
        layers = all_layers(model)
        variables = _variables(model, layers, optimizer)
        versions = self._versions.setdefault(model, {})
        has_changed = any(versions.get(each.id) != each.version for each in variables)
        if self._meetings.meet(_purpose(variables, optimizer, block, start), has_changed):
            for variable in variables:
                self._copy_from_first(variable)
        self._in_run = versions, variables

        generators = [each for layer in layers for each in held(layer, SeedGenerator)]
        seeds = [each.seed for each in generators]
        first_seeds, counters = self._group.bcast((seeds, _counters(model, optimizer)))
        for (owner, name), value in zip(_counter_places(model, optimizer), counters, strict=True):
            setattr(owner, name, value)
        if seeds == first_seeds:
            return False
        for generator, seed in zip(generators, first_seeds, strict=True):
            generator.seed = seed
        structure_changed()
        return True

    def run(
        self, program: _core.Program, outputs: Sequence[Any], *arguments: Any
    ) -> tuple[list[Any], list[Any]]:
        try:
            arrays, totals = program.run(*arguments)
        except _core.NonFiniteError:
            raise  # All ranks have seen the same sums.
        except BaseException as error:
            # The others wait inside a step, so the script may not catch this and go on.
            self._meetings.abort(error)
            raise
        versions, variables = self._in_run
        versions.update((each.id, each.version) for each in variables)
        self._in_run = {}, []
        for array, tensor in zip(arrays, outputs, strict=True):
            if tensor.shape[:1] == (None,):  # The engine left zeros in the other ranks' rows.
                self._add_up(array)
        return arrays, totals

    def _add_up(self, values: Any) -> None:
        for piece in _pieces(values):
            self._group.Allreduce(self._mpi.IN_PLACE, piece)

    def _copy_from_first(self, variable: _core.Variable) -> None:
        values = variable.numpy()
        for piece in _pieces(values):
            self._group.Bcast(piece)
        if self.rank:
            variable.assign(values)


def _pieces(values: Any) -> list[Any]:
    flat, most = values.reshape(-1), _MOST_FLOATS_AT_ONCE
    return [flat[start : start + most] for start in range(0, len(flat), most)]


def _variables(model: Any, layers: list[Any], optimizer: Any) -> list[_core.Variable]:
    weights = [*model.weights, *(each for layer in layers for each in hidden_weights(layer))]
    variables = [weight.variable for weight in weights]
    for weight in model.trainable_weights if optimizer else ():
        variables += optimizer.engine.slots(weight.variable)
    return variables


def _counter_places(model: Any, optimizer: Any) -> list[tuple[Any, str]]:
    if optimizer is None:
        return []
    names = ("iterations", "learning_rate", "momentum_product")
    return [(model.training_state, "steps_run"), *((optimizer.engine, name) for name in names)]


def _counters(model: Any, optimizer: Any) -> list[float]:
    return [getattr(owner, name) for owner, name in _counter_places(model, optimizer)]


def _purpose(variables: list[_core.Variable], optimizer: Any, block: Batch, start: int) -> str:
    """All that must be the same on every rank, in words."""
    model = zlib.crc32(repr([each.shape for each in variables]).encode())
    shapes = [array.shape[1:] for array in leaves(block.x)]
    purpose = (
        f"{'trains' if optimizer else 'runs'} the model #{model:08x} from batch {start} of "
        f"{block.rows} rows of {shapes}, {block.batch_size} a batch"
    )
    if start or block.is_share:
        return purpose
    # Rows that were split by hand or shuffled apart show in the labels. Pictures and masks are
    # not compared, since each rank may augment them in its own way.
    code = 0
    for labels in leaves(block.y):
        if labels.ndim <= 2:
            some = labels[:: -(-len(labels) // _ROWS_COMPARED)]
            code = zlib.crc32(np.ascontiguousarray(some, np.float32).tobytes(), code)
    return f"{purpose}, with the labels #{code:08x}" if code else purpose

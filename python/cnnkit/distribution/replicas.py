"""Ranks that each hold a copy of the model, and keep it equal to rank 0's."""

import weakref
from collections.abc import Sequence
from typing import Any

from cnnkit import _core
from cnnkit._ranks import Ranks, Shared
from cnnkit.distribution.meetings import Meetings

#: MPI counts in 32 bits.
_MOST_FLOATS_AT_ONCE = 2**28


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

    def align(
        self,
        owner: object,
        variables: list[_core.Variable],
        attributes: Sequence[tuple[object, str]],
        purpose: str,
    ) -> None:
        versions = self._versions.setdefault(owner, {})
        has_changed = any(versions.get(each.id) != each.version for each in variables)
        if self._meetings.meet(purpose, has_changed):
            for variable in variables:
                self._copy_from_first(variable)
        self._in_run = versions, variables
        values = self._group.bcast([getattr(*place) for place in attributes])
        for place, value in zip(attributes, values, strict=True):
            setattr(*place, value)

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
                self._add_up(array.view("uint8") if array.dtype == bool else array)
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

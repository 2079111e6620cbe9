"""A model's recent programs, kept while they are valid."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from cnnkit._locks import new_lock
from cnnkit.layers.layer import Layer
from cnnkit.ops.dependencies import Dependencies
from cnnkit.ops.step import Step
from cnnkit.ops.weight import Weight
from cnnkit.training.freezing import Freezing

#: A loop may freeze and thaw a model in turn, and should find the programs of both states.
_MOST_STATES = 2


class Traced(Protocol):
    """A program, with the trace that it was made from."""

    step: Step


Kept = TypeVar("Kept", bound=Traced)


class ProgramCache:
    """Makes each program once. Any thread may ask for one."""

    def __init__(self, most: int, freezing: Freezing) -> None:
        #: The programs that are valid unless `parts` is stale.
        self.kept: dict[Hashable, Any] = {}
        self.parts = Dependencies()
        self._by_freezing: dict[Hashable, dict[Hashable, Any]] = {}
        #: A step has used a layer or weight that the model does not hold.
        self._reaches_out = False
        self._most, self._freezing = most, freezing
        self._making = new_lock()

    def get(self, key: Hashable, make: Callable[..., Kept], *arguments: Any) -> Kept:
        """The program for `key`, which is `make(*arguments)`."""
        program: Kept | None
        if not self.parts.stale and (program := self.kept.get(key)):
            return program
        # One thread at a time, since tracing may build the model.
        with self._making:
            self._catch_up()
            if (program := self.kept.get(key)) is None:
                program = make(*arguments)
                self._catch_up()
                self._depend_on(program.step)
                if len(self.kept) == self._most:
                    del self.kept[next(iter(self.kept))]
                self.kept[key] = program
            return program

    def _depend_on(self, step: Step) -> None:
        own, used = self._freezing.parts(), step.parts.values()
        self.parts.add([*own, *used])
        known = set(map(id, own))
        self._reaches_out |= any(_can_be_frozen(each) for each in used if id(each) not in known)

    def _catch_up(self) -> None:
        if not self.parts.stale:
            return
        self.kept = {}  # Other threads look here as soon as `parts` is fresh.
        if self.parts.refresh() or self._reaches_out:
            self._by_freezing, self._reaches_out = {}, False
        # Even if no trace succeeds, a change must be seen before one is filed under this state.
        self.parts.add(self._freezing.parts())
        state = self._freezing.state()
        kept = self._by_freezing.pop(state, {})
        others = list(self._by_freezing.items())[1 - _MOST_STATES :]
        self._by_freezing, self.kept = dict([*others, (state, kept)]), kept


def _can_be_frozen(part: object) -> bool:
    if isinstance(part, Weight):
        return part.trainable
    return isinstance(part, Layer) and bool(part.weights)

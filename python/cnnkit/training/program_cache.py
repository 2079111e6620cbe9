"""A model's recent programs, kept while they are valid."""

from collections.abc import Callable, Hashable
from typing import Any

from cnnkit._locks import new_lock
from cnnkit.ops.scope import design_version, structure_version

#: A loop may freeze and thaw a model in turn, and should find the programs of both states.
_MOST_STATES = 2


class ProgramCache:
    """Makes each program once. Any thread may ask for one.

    Args:
        frozen: Gives what is frozen in the model, on which its programs depend.
    """

    def __init__(self, most: int, frozen: Callable[[], Hashable]) -> None:
        #: The programs that are valid while `version` is the structure version.
        self.kept: dict[Hashable, Any] = {}
        self.version = -1
        self._design_version = -1
        self._by_freezing: dict[Hashable, dict[Hashable, Any]] = {}
        self._most, self._frozen = most, frozen
        self._making = new_lock()

    def get(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> Any:
        """The program for `key`, which is `make(*arguments)`."""
        if self.version == structure_version() and (program := self.kept.get(key)):
            return program
        # One thread at a time, since tracing may build the model.
        with self._making:
            self._catch_up()
            if (program := self.kept.get(key)) is None:
                program = make(*arguments)
                self._catch_up()
                if len(self.kept) == self._most:
                    del self.kept[next(iter(self.kept))]
                self.kept[key] = program
            return program

    def _catch_up(self) -> None:
        version = structure_version()
        if version == self.version:
            return
        if self._design_version != design_version():
            self._by_freezing, self._design_version = {}, design_version()
        state = self._frozen()
        self.kept = self._by_freezing.pop(state, {})
        others = list(self._by_freezing.items())[1 - _MOST_STATES :]
        self._by_freezing, self.version = dict([*others, (state, self.kept)]), version

"""The processes that work on one model: this one alone, until `set_distribution` is called."""

from collections.abc import Sequence
from typing import Any, TypeVar

from cnnkit import _core

Shared = TypeVar("Shared")


class Ranks:
    """What the rest of the package asks of the ranks, as one process answers it."""

    rank = 0
    size = 1
    #: For the programs whose batches the ranks share.
    communicator: _core.Communicator | None = None

    def share(self, rows: int) -> slice:
        """This rank's rows of a batch, as the engine takes them."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def on_any(self, flag: bool, question: str) -> bool:
        """Whether `flag` is true on any rank."""
        return flag

    def from_first(self, value: Shared, name: str) -> Shared:
        """Rank 0's `value`."""
        return value

    def align(
        self,
        owner: object,
        variables: list[_core.Variable],
        attributes: Sequence[tuple[object, str]],
        purpose: str,
    ) -> None:
        """Takes on rank 0's values of a model's variables, and of these objects' attributes.

        Args:
            purpose: All that must be the same on every rank, in words.
        """

    def run(
        self, program: _core.Program, outputs: Sequence[Any], *arguments: Any
    ) -> tuple[list[Any], list[Any]]:
        """`program.run` after `align`, with all ranks' rows of the tensors `outputs`."""
        return program.run(*arguments)

    def await_file(self, path: str) -> None:
        """Returns once rank 0 has written the file."""


current = Ranks()


def is_first() -> bool:
    """Whether this is the rank that prints and writes files."""
    return current.rank == 0


def report(text: str) -> None:
    """Prints a line, on one rank."""
    if is_first():
        print(text, flush=True)

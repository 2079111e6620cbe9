"""An order of rows that stays fixed for looking at them, and changes for training on them."""

import contextlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from cnnkit.data.lazy_array import Rows
from cnnkit.data.training_signal import is_feeding_fit, steps

Reader = Callable[[Rows], Generator[Any, None, None]]

# Counts what ends a run of glances: a reshuffle of any source, or a use of a fixed order. That
# goes by seed and length, since pictures and their masks from two folders must stay in step.
_interruptions: Counter[object] = Counter()
_ANY_RESHUFFLE = object()
# One step on a first batch is a common check of a new model.
_MOST_TRAINED_GLANCES = 1


class _Glance(NamedTuple):
    """A pass that was left early and unshuffled, as `next(iter(source))` leaves it."""

    rows_given: int = 0
    steps_before: int = 0
    interruptions: int = -1
    trained_before: int = 0


class Reshuffler:
    """Starts each pass in the fixed order, and shuffles the rest once it is being trained on.

    A loop that trains on `next(iter(source))` never reaches that rest, so its passes soon start at
    random. If one of those goes on without training, its order becomes the fixed one.
    """

    def __init__(self, count: int, seed: int) -> None:
        self._fixed = np.arange(count)
        self._random, self._key = np.random.default_rng(seed), (seed, count)
        self._glance = _Glance()

    def fixed_order(self) -> Rows:
        """Returns the order that the next pass will take, unless it is trained on."""
        _interruptions[self._key] += 1
        return self._fixed

    def one_pass(self, read: Reader, batch_size: int) -> Iterator[Any]:
        """Yields the batches that `read` makes of the rows. It may read ahead."""
        rest = self._fixed
        if not is_feeding_fit.get():
            rest = yield from self._until_training(read, batch_size)
        if len(rest):
            _interruptions[_ANY_RESHUFFLE] += 1
            yield from read(self._random.permutation(rest))
            _interruptions[_ANY_RESHUFFLE] += 1

    def _until_training(self, read: Reader, batch_size: int) -> Generator[Any, None, Rows]:
        """Returns the rows that are left."""
        last, trained, given = self._glance, 0, 0
        if last.interruptions == self._count_interruptions():
            trained = last.trained_before + (steps.count > last.steps_before)
        rows = self._fixed
        if trained > _MOST_TRAINED_GLANCES:
            rows = self._random.permutation(rows)
        with contextlib.closing(read(rows)) as batches:
            for batch in batches:
                given += batch_size
                if trained and given > last.rows_given:
                    self._fixed, trained = rows, 0
                glance = _Glance(given, steps.count, self._count_interruptions(), trained)
                self._glance = glance if given < len(rows) else _Glance()
                yield batch
                if steps.count > glance.steps_before or is_feeding_fit.get():
                    break
        return rows[given:]

    def _count_interruptions(self) -> int:
        return _interruptions[_ANY_RESHUFFLE] + _interruptions[self._key]

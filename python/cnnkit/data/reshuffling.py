"""An order of rows that stays fixed for looking at them, and changes for training on them."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cnnkit._locks import new_lock
from cnnkit._seeds import draw_seed
from cnnkit._warnings import warn
from cnnkit.data.lazy_array import Rows
from cnnkit.data.training_signal import is_feeding_fit, trained

Reader = Callable[[Rows], Generator[Any, None, None]]

# One step on a first batch is a common check of a new model.
_MOST_TRAINED_GLANCES = 1
# Training on more than this many times a glance's rows is taken for an epoch on other data.
_MOST_USES_OF_A_GLANCE = 16

_reshufflers: "weakref.WeakSet[Reshuffler]" = weakref.WeakSet()
_lock = new_lock()


class _Glance(NamedTuple):
    """A pass that was left early and unshuffled, as `next(iter(source))` leaves it."""

    rows_given: int
    rows_trained: int
    #: How many of the glances that led up to this one were trained on.
    streak: int


class _Draw(NamedTuple):
    """One shuffle. Those of zipped sources have the same moment: a thread, between two steps."""

    seed: int
    number: int
    moment: tuple[threading.Thread, int] | None


class Reshuffler:
    """Starts each pass in the fixed order, and shuffles the rest once it is being trained on.

    A loop that trains on `next(iter(source))` never reaches that rest, so its passes soon start at
    random. If one of those goes on without training, its order becomes the fixed one.

    Sources with one length and one seed, or none, are twins, as pictures and their masks are. They
    share the fixed order, and any that they draw side by side.

    Args:
        content: Tells sources apart. Without a seed, two of the same content are shuffled apart,
            since they are zipped to mix their rows.
    """

    def __init__(self, count: int, seed: int | None, content: Hashable) -> None:
        self._fixed, self._is_relied_on = np.arange(count), False
        self._seed, self._content = seed, content
        self._glance: _Glance | None = None
        self._draw = _Draw(draw_seed() if seed is None else seed, 0, None)
        with _lock:
            _reshufflers.add(self)

    def fixed_order(self) -> Rows:
        """Returns the order that the next pass will take, unless it is trained on."""
        for twin in self._twins():
            twin._glance, twin._is_relied_on = None, True
        return self._fixed

    def one_pass(self, read: Reader, batch_size: int) -> Iterator[Any]:
        """Yields the batches that `read` makes of the rows. It may read ahead."""
        rest = self._fixed
        if not is_feeding_fit.get():
            rest = yield from self._until_training(read, batch_size)
        if len(rest):
            _forget_glances()
            yield from read(self._shuffled(rest))
            _forget_glances()

    def _until_training(self, read: Reader, batch_size: int) -> Generator[Any, None, Rows]:
        """Returns the rows that are left."""
        last, streak, given = self._glance, self._streak(), 0
        rows = self._shuffled(self._fixed) if streak > _MOST_TRAINED_GLANCES else self._fixed
        with contextlib.closing(read(rows)) as batches:
            for batch in batches:
                given += batch_size
                if last and streak and given > last.rows_given:
                    self._settle_on(rows)
                    streak = 0
                rows_trained = trained.rows
                self._glance = _Glance(given, rows_trained, streak) if given < len(rows) else None
                yield batch
                if trained.rows > rows_trained or is_feeding_fit.get():
                    return rows[given:]
        self.fixed_order()  # Whatever the loop has gathered relies on it.
        return rows[:0]

    def _streak(self) -> int:
        if self._glance is None:
            return 0
        since = trained.rows - self._glance.rows_trained
        # A guess, so it is made only where a new order could do harm.
        if self._is_relied_on and since > _MOST_USES_OF_A_GLANCE * self._glance.rows_given:
            return 0
        return self._glance.streak + (since > 0)

    def _settle_on(self, rows: Rows) -> None:
        if rows is not self._fixed and self._is_relied_on:
            warn(
                "The folder has a new order, since its first batches seemed to be trained on. "
                "Read `file_paths` and `labels` again, and repeat any earlier `predict`."
            )
        for twin in self._twins():
            twin._fixed = rows

    def _shuffled(self, rows: Rows) -> Rows:
        now, last = (threading.current_thread(), trained.rows), self._draw
        beside = (
            twin._draw
            for twin in self._twins()
            if twin._draw.moment == now and twin._draw != last
            if self._seed is not None or twin._content != self._content
        )
        self._draw = next(beside, _Draw(last.seed, last.number + 1, now))
        return np.random.default_rng([self._draw.seed, self._draw.number]).permutation(rows)

    def _twins(self) -> list["Reshuffler"]:
        """This one, and those like it."""
        kind = (self._seed, len(self._fixed))
        return [each for each in _all() if (each._seed, len(each._fixed)) == kind]


def _all() -> list[Reshuffler]:
    with _lock:
        return list(_reshufflers)


def _forget_glances() -> None:
    """A whole source is being trained on, so what came before was a preview."""
    for each in _all():
        each._glance = None

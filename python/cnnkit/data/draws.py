"""Keeps the copies of a random generator, in workers and on ranks, from repeating each other."""

import gc
import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cnnkit import _ranks
from cnnkit._locks import free_if_stranded
from cnnkit._seeds import current_source, drawing_from, mix


def all_generators() -> list[Any]:
    """Those of NumPy and Python in this process. A user's code may keep one anywhere."""
    kinds = (random.Random, np.random.RandomState, np.random.BitGenerator)
    return [each for each in gc.get_objects() if issubclass(type(each), kinds)]


def inherited_generators() -> list[Any]:
    """`all_generators` for a new worker, ready for use whatever its parent's threads were doing."""
    gc.unfreeze()
    generators = all_generators()
    for generator in generators:
        if isinstance(generator, np.random.BitGenerator):
            free_if_stranded(generator.lock)
    return generators


class Snapshot:
    """The states that some generators had."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._states = [(generator, _state_of(generator)) for generator in generators]

    def restore(self) -> None:
        """Puts each generator back."""
        for generator, state in self._states:
            _set_state(generator, state)

    def branch(self, key: int) -> None:
        """Starts each generator on a stream that follows from its state here and from `key`."""
        self.restore()
        for generator, _ in self._states:
            _branch(generator, key)

    def skip_children(self, key: int) -> None:
        """Makes `Generator.spawn` follow `key`. It counts children, and ignores the state."""
        for generator, _ in self._states:
            sequence: Any = getattr(generator, "seed_seq", None)
            if isinstance(sequence, np.random.SeedSequence):
                state: Any = {**sequence.state, "n_children_spawned": key % 2**31}
                np.random.SeedSequence.__init__(sequence, **state)

    def changed(self) -> list[Any]:
        """The generators that have been drawn from since."""
        return [each for each, state in self._states if not _equal(state, _state_of(each))]


class ApartOnRanks:
    """Calls a function that each rank applies to rows of its own.

    The ranks hold the same random state, and must go on doing so. The first call shows which
    generators the function uses. During each later one, those are on a stream of this rank's own.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._used: list[Any] | None = None

    def __reduce__(self) -> Any:
        return ApartOnRanks, (self._function,)

    def __call__(self, rows: Any) -> Any:
        if _ranks.current.size == 1:
            return self._function(rows)
        source = current_source()
        if self._used is None:
            before = Snapshot(all_generators())
            result = self._function(rows)
            self._used = [each for each in before.changed() if each is not source.seeds]
            return result
        shared, key = Snapshot(self._used), mix(source.path, _ranks.current.rank)
        for generator in self._used:
            _branch(generator, mix(key, source.visit(generator)))
        # Unseeded draws differ in every call. Layers that were seeded alike in two maps stay so.
        own = source.branch(mix(key, source.visit(ApartOnRanks)))
        own.worker = mix(key, source.visit(self))
        try:
            with drawing_from(own):
                return self._function(rows)
        finally:
            shared.restore()


def _branch(generator: Any, key: int) -> None:
    """Two generators that were seeded alike, say for pictures and for their masks, stay alike."""
    if isinstance(generator, random.Random):
        random.Random.seed(generator, mix(random.Random.getrandbits(generator, 60), key))
    elif isinstance(generator, np.random.RandomState):
        # Its bit generator is listed too. All that it adds is one spare normal number.
        generator.set_state(_state_of(generator) | {"has_gauss": 0})
    else:
        generator.state = type(generator)([generator.random_raw(), key]).state


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.state


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        random.Random.setstate(generator, state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.state = state


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return all(_equal(first[name], second[name]) for name in first)
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second

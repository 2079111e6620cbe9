"""The global seed, from which every unseeded layer, initializer and shuffle takes its own."""

import contextlib
import random
from collections.abc import Iterator
from contextvars import ContextVar

source = random.Random()
_current: ContextVar[random.Random] = ContextVar("seeds", default=source)


@contextlib.contextmanager
def own_seeds(seed: int) -> Iterator[None]:
    """Gives this thread a source of its own for a while, and leaves the global one as it is."""
    token = _current.set(random.Random(seed))
    try:
        yield
    finally:
        _current.reset(token)


def set_global_seed(seed: int) -> None:
    """Makes the seeds drawn from now on repeatable."""
    _current.get().seed(seed)


def draw_seed() -> int:
    """A new seed of 32 bits."""
    return _current.get().getrandbits(32)


def derive_seed(seed: int, index: int) -> int:
    """The seed at `index` in the stream that `seed` starts, by SplitMix64."""
    state = (((seed << 32) + index + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = ((state ^ (state >> shift)) * multiplier) % 2**64
    return state >> 32

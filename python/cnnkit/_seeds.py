"""The global seed, from which every unseeded layer, initializer and shuffle takes its own."""

import random

source = random.Random()


def set_global_seed(seed: int) -> None:
    """Makes the seeds drawn from now on repeatable."""
    source.seed(seed)


def draw_seed() -> int:
    """A new seed of 32 bits."""
    return source.getrandbits(32)


def derive_seed(seed: int, index: int) -> int:
    """The seed at `index` in the stream that `seed` starts, by SplitMix64."""
    state = (((seed << 32) + index + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = ((state ^ (state >> shift)) * multiplier) % 2**64
    return state >> 32

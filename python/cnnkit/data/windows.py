"""Chooses which rows of stored arrays are in memory together, and in what order they are used."""

from collections.abc import Iterator, Sequence

import numpy as np

from cnnkit import _core
from cnnkit.data.lazy_array import LazyArray, Rows, run_starts
from cnnkit.data.views import storage_layout

SMALLEST_WINDOW_BYTES = 8 << 20
LARGEST_WINDOW_BYTES = 96 << 20
_CHUNKED_ALLOWANCE = 3  # How many times larger a window may be, to keep long chunks whole.
_RUNS_PER_WINDOW = 32
_FEWEST_RUNS_PER_WINDOW = 8


def plan_windows(
    arrays: Sequence[LazyArray], row_bytes: int, batch_size: int, key: tuple[int, int] | None
) -> Iterator[Rows]:
    """Yields every row once, a window at a time. `key`, a seed and an epoch, shuffles them."""
    count = len(arrays[0])
    run_rows, chunk_starts = storage_layout(arrays)
    smallest = max(1, SMALLEST_WINDOW_BYTES // row_bytes // batch_size) * batch_size
    largest = max(LARGEST_WINDOW_BYTES // row_bytes, batch_size)
    if chunk_starts is not None:
        largest = min(
            max(largest, _FEWEST_RUNS_PER_WINDOW * run_rows), _CHUNKED_ALLOWANCE * largest
        )

    if key is None:
        starts = run_starts(count, chunk_starts, max(smallest, run_rows), largest)
        yield from map(np.arange, starts, [*starts[1:], count])
        return
    window = min(max(smallest, _RUNS_PER_WINDOW * run_rows), largest)
    if run_rows == 1 or count <= window:
        order = _core.shuffled_order(count, *key)  # The order that arrays in memory would take.
        yield from np.split(order, range(window, count, window))
        return
    # A chunk too long for that many to share a window is inflated more than once: unmixed batches
    # would cost accuracy, where this costs only time.
    longest = max(1, window // _FEWEST_RUNS_PER_WINDOW)
    wanted = max(1, min(run_rows, window // _RUNS_PER_WINDOW))
    starts = run_starts(count, chunk_starts, wanted, longest)
    yield from _mixed_windows(starts, count, -(-count // window), np.random.default_rng(key))


def _mixed_windows(
    starts: Rows, count: int, windows: int, random: "np.random.Generator"
) -> Iterator[Rows]:
    """Deals the runs out like cards, so each window holds one from every stretch of the file.

    A window of a file sorted by class then has nearly the file's own share of each class.
    """
    stops = np.append(starts[1:], count)
    rounds = -(-len(starts) // windows)
    deal = np.arange(rounds * windows).reshape(rounds, windows)
    for runs in random.permuted(deal, axis=1).T:
        runs = runs[runs < len(starts)]
        if len(runs):
            lengths = stops[runs] - starts[runs]
            shifts = np.repeat(starts[runs] - (np.cumsum(lengths) - lengths), lengths)
            yield random.permutation(np.arange(lengths.sum()) + shifts)

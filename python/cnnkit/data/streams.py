"""Sources that are read from start to end: shuffling through a buffer, batching and mapping."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from cnnkit._arguments import check_integer, check_seed
from cnnkit._seeds import draw_seed
from cnnkit._warnings import warn
from cnnkit.data.lazy_array import LazyArray
from cnnkit.data.sources import is_array, is_source, length_of, one_pass
from cnnkit.data.stored import as_lazy
from cnnkit.data.training_signal import is_feeding_fit, trained

Source = Iterable[Any] | Callable[[], Iterable[Any]]


class Stream:
    """Samples or batches that can be iterated, and passed to `fit`, `evaluate` and `predict`.

    Args:
        source: An iterable, or a function that returns one, such as a generator function. A
            generator object lasts for one pass; anything else is started again for each. A source
            with a length ends there.

    Attributes:
        count: The number of items in a pass, or None if that is unknown.
        restartable: Whether there can be more than one pass.
    """

    _reshuffles_itself = False
    _buffer_uses: "_BufferUses | None" = None

    def __init__(self, source: Source) -> None:
        if not is_source(source):
            raise TypeError(
                f"Expected an iterable or a function that returns one, "
                f"but got {type(source).__name__}."
            )
        self._source: Any = source
        if isinstance(source, Stream):
            self._reshuffles_itself = source._reshuffles_itself
            self._buffer_uses = source._buffer_uses
        self.count = length_of(source)
        goes_round = self.count is not None or not isinstance(source, Iterator)
        self.restartable = getattr(source, "restartable", goes_round)

    def items(self, in_order: bool = False) -> Iterator[Any]:
        """Starts a pass. With `in_order`, nothing is shuffled."""
        if isinstance(self._source, Stream):
            return self._source.items(in_order)
        return one_pass(self._source)

    def _batches_of_rank(self, in_order: bool) -> Iterator[Any]:
        """Like `items`, but the inputs of other ranks' rows may be left blank."""
        if type(self) is Stream and isinstance(self._source, Stream):
            return self._source._batches_of_rank(in_order)
        return self.items(in_order)

    def __iter__(self) -> Iterator[Any]:
        return self._buffer_uses.watched(self.items()) if self._buffer_uses else self.items()

    def __len__(self) -> int:
        if self.count is None:
            raise TypeError("The length of this stream is unknown.")
        return self.count

    def __bool__(self) -> bool:
        return True

    def shuffle(self, buffer_size: int, seed: int | None = None) -> "Stream":
        """Draws items at random from a buffer of `buffer_size`, in a new order for each pass.

        No item comes more than `buffer_size` places early, so a source that is sorted by class
        needs a buffer as large as itself.
        """
        size = check_integer(buffer_size, "buffer_size")
        seeds = random.Random(draw_seed() if seed is None else check_seed(seed))
        if self._reshuffles_itself:  # A buffer would only part it from its labels.
            return self
        uses = _BufferUses()

        def start(in_order: bool) -> Iterator[Any]:
            items = self.items(in_order)
            if in_order:
                uses.note("predicted")
                return items
            return _shuffled(items, size, random.Random(seeds.getrandbits(64)))

        shuffled = _Derived(self, start, self.count)
        shuffled._buffer_uses = uses
        return shuffled

    def batch(self, batch_size: int, drop_remainder: bool = False) -> "Stream":
        """Stacks samples, which may be tuples or dicts of arrays, into batches."""
        size = check_integer(batch_size, "batch_size")

        def start(in_order: bool) -> Iterator[Any]:
            samples = (_copied(sample) for sample in self.items(in_order))
            while group := list(itertools.islice(samples, size)):
                if len(group) == size or not drop_remainder:
                    yield _stacked(group)

        spare = 0 if drop_remainder else size - 1
        return _Derived(self, start, None if self.count is None else (self.count + spare) // size)

    def map(self, function: Callable[..., Any]) -> "Stream":
        """Applies a function to each item. A tuple such as `(x, y)` is passed as its parts."""

        def start(in_order: bool) -> Iterator[Any]:
            for item in self.items(in_order):
                yield function(*item) if isinstance(item, tuple | list) else function(item)

        return _Derived(self, start, self.count)

    def take(self, count: int) -> "Stream":
        """Ends each pass after `count` items."""
        count = check_integer(count, "count")
        known = None if self.count is None else min(count, self.count)
        return _Derived(self, lambda in_order: itertools.islice(self.items(in_order), count), known)


class _Derived(Stream):
    def __init__(
        self, source: Stream, start: Callable[[bool], Iterator[Any]], count: int | None
    ) -> None:
        super().__init__(source)
        self._start, self.count = start, count

    def items(self, in_order: bool = False) -> Iterator[Any]:
        return self._start(in_order)


class _BufferUses:
    """Warns if labels seem to be gathered from a shuffled stream that is also predicted.

    Neither order can give way: scripts also compare `predict` with the source's own labels.
    """

    def __init__(self) -> None:
        self._uses: set[str] = set()

    def note(self, use: str) -> None:
        is_second_use = bool(self._uses) and use not in self._uses
        self._uses.add(use)
        if is_second_use:
            warn(
                "`predict` skips a stream's `shuffle`, so its rows do not line up with a loop over "
                "that stream. Gather labels from the stream without `shuffle`, or call "
                "`predict_on_batch` in the loop."
            )

    def watched(self, items: Iterator[Any]) -> Iterator[Any]:
        rows_before = trained.rows
        yield from items
        if trained.rows == rows_before and not is_feeding_fit.get():
            self.note("gathered")


def shuffle(source: Source, buffer_size: int, seed: int | None = None) -> Stream:
    """Returns `Stream(source).shuffle(buffer_size, seed)`."""
    return Stream(source).shuffle(buffer_size, seed)


def batch(source: Source, batch_size: int, drop_remainder: bool = False) -> Stream:
    """Returns `Stream(source).batch(batch_size, drop_remainder)`."""
    return Stream(source).batch(batch_size, drop_remainder)


def map(function: Callable[..., Any], source: Any) -> LazyArray | Stream:
    """Applies a function to batches as they are read.

    An array gives a lazy array. Its function gets any number of rows at a time and returns as
    many, so it should treat each row on its own. Any other source gives `Stream.map`.
    """
    if not callable(function):
        raise TypeError(f"data.map takes the function first, but got {type(function).__name__}.")
    if is_array(source):
        return as_lazy(source).map(function)
    return Stream(source).map(function)


def _shuffled(items: Iterator[Any], size: int, chance: random.Random) -> Iterator[Any]:
    buffer = [_copied(item) for item in itertools.islice(items, size)]
    for item in items:
        place = chance.randrange(size)
        chosen, buffer[place] = buffer[place], _copied(item)
        yield chosen
    chance.shuffle(buffer)
    yield from buffer


def _copied(item: Any) -> Any:
    """Generators often fill one array again and again."""
    if isinstance(item, Mapping):
        return {key: _copied(part) for key, part in item.items()}
    if isinstance(item, tuple):
        return tuple([_copied(part) for part in item])
    if isinstance(item, list):
        return [_copied(part) for part in item]
    return item.copy() if isinstance(item, np.ndarray) else item


def _stacked(samples: list[Any]) -> Any:
    first = samples[0]
    if isinstance(first, Mapping):
        return {key: _stacked([sample[key] for sample in samples]) for key in first}
    is_list_of_parts = isinstance(first, list) and any(hasattr(part, "shape") for part in first)
    if isinstance(first, tuple) or is_list_of_parts:
        return tuple(_stacked(list(parts)) for parts in zip(*samples, strict=True))
    try:
        return np.array(samples)
    except ValueError as error:
        shapes = sorted({np.shape(sample) for sample in samples})
        raise ValueError(f"The samples of a batch need one shape, but have {shapes}.") from error

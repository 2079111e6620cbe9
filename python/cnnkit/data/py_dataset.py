"""A data set written as a Python class that makes each batch on request."""

import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cnnkit.data.frames import is_pandas
from cnnkit.data.prefetch import map_ahead
from cnnkit.data.structure import map_leaves


class PyDataset:
    """The base class of data sets that make a batch from its number.

    Define `__getitem__`, which returns `x`, `(x, y)` or `(x, y, sample_weight)`, and `__len__`,
    the number of batches. `fit` takes the batches in a random order unless `shuffle=False`.

    Args:
        workers: How many batches are made at once.
        use_multiprocessing: Whether several workers are processes instead of threads.
        max_queue_size: How many batches may wait to be used.
    """

    # Defaults for subclasses that do not call `super().__init__()`.
    workers = 1
    use_multiprocessing = False
    max_queue_size = 10

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        if workers < 0 or max_queue_size < 1:
            raise ValueError(
                f"PyDataset needs workers >= 0 and max_queue_size >= 1, "
                f"but got {workers} and {max_queue_size}."
            )
        self.workers = workers
        self.use_multiprocessing = use_multiprocessing
        self.max_queue_size = max_queue_size

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    @property
    def num_batches(self) -> int | None:
        """The number of batches in an epoch, or None if there is no end to them."""
        return len(self) if hasattr(self, "__len__") else None

    def on_epoch_begin(self) -> None:
        """Called before each pass over the batches."""

    def on_epoch_end(self) -> None:
        """Called after each whole pass over the batches, for instance to shuffle the samples."""

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, batch_numbers(self))


def batch_numbers(dataset: PyDataset) -> Iterable[int]:
    """Returns the numbers of a data set's batches, in order."""
    count = dataset.num_batches
    return itertools.count() if count is None else range(count)


def load_batches(dataset: PyDataset, numbers: Iterable[int]) -> Iterator[Any]:
    """Yields the numbered batches in order, made by the data set's workers."""
    if dataset.workers <= 1:
        return (dataset[number] for number in numbers)
    from concurrent import futures

    depth = max(dataset.workers, dataset.max_queue_size)
    if not dataset.use_multiprocessing:
        threads = futures.ThreadPoolExecutor(dataset.workers, "cnnkit-worker")
        return map_ahead(threads, lambda n: map_leaves(_copied, dataset[n]), numbers, depth)
    # New processes for each pass see what on_epoch_end has changed.
    processes = futures.ProcessPoolExecutor(
        dataset.workers, initializer=_adopt, initargs=(dataset,)
    )
    seed = random.getrandbits(32)
    return map_ahead(processes, _load, ((number, seed) for number in numbers), depth)


_worker_dataset: PyDataset


def _adopt(dataset: PyDataset) -> None:
    global _worker_dataset
    _worker_dataset = dataset


def _load(task: tuple[int, int]) -> Any:
    # Forked workers would otherwise all draw the same "random" augmentations, in every epoch.
    np.random.seed(task)
    random.seed(hash(task))
    return _worker_dataset[task[0]]


def _copied(value: Any) -> Any:
    return value.copy() if is_pandas(value) else np.array(value)

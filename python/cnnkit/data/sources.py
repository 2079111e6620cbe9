"""What counts as a source of batches, and how one pass over it is made."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

from cnnkit.data.structure import leaves


def is_numbered(source: Any) -> bool:
    """Whether items are fetched by number, as from a PyTorch `Dataset`."""
    return hasattr(type(source), "__getitem__") and hasattr(type(source), "__len__")


def is_py_dataset(source: Any) -> bool:
    """Whether this has the methods of a `PyDataset`, as Keras's own and its image iterators do."""
    return hasattr(type(source), "on_epoch_end") and hasattr(type(source), "__getitem__")


def is_array(value: Any) -> bool:
    """Whether this is one array, of any library. A loader may well have a `shape` too."""
    if hasattr(value, "__array__"):
        return True
    return hasattr(value, "shape") and hasattr(value, "dtype") and not is_py_dataset(value)


def is_text(array: Any) -> bool:
    """Whether this is an array or list of text, dates or other objects, rather than of numbers."""
    if isinstance(array, list | tuple):
        return bool(array) and isinstance(array[0], str | bytes)
    dtype: Any = getattr(array, "dtype", None)
    name = getattr(dtype, "name", None)
    if name == "category":
        return is_text(dtype.categories)
    return name == "string" or getattr(dtype, "kind", None) in ("U", "S", "T", "O", "M")


def is_batched(x: Any) -> bool:
    """Whether `x` makes its own batches, rather than being an array or a structure of arrays."""
    if isinstance(x, list) and x and isinstance(x[0], tuple):  # A list of (x, y) batches.
        return isinstance(x[-1], tuple) and any(hasattr(part, "shape") for part in leaves(x[0]))
    if is_array(x) or isinstance(x, list | tuple | Mapping | str | bytes | range):
        return False
    return is_source(x)


def is_source(x: Any) -> bool:
    """Whether `one_pass` can read `x`."""
    return isinstance(x, Iterable) or callable(x) or is_numbered(x) or is_py_dataset(x)


def length_of(source: Any) -> int | None:
    """The number of items in a pass, or None if that is unknown or there is no end."""
    try:
        if is_py_dataset(source) and hasattr(type(source), "num_batches"):
            return source.num_batches
        return len(source)
    except (TypeError, NotImplementedError):
        return None


def one_pass(source: Any) -> Iterator[Any]:
    """The items of a source. One with a length ends there, even if its iterator would go on."""
    if is_py_dataset(source):
        return _between_hooks(source)
    if isinstance(source, Iterable):
        count = length_of(source)
        return iter(source) if count is None else _at_most(count, source)
    if is_numbered(source):
        return (source[number] for number in range(len(source)))
    made = source()
    return one_pass(made) if isinstance(made, Iterable) else iter(made)


def _between_hooks(dataset: Any) -> Iterator[Any]:
    # By number, since an iterator that someone has looked into would start in the middle.
    if hasattr(dataset, "on_epoch_begin"):
        dataset.on_epoch_begin()
    count = length_of(dataset)
    yield from map(dataset.__getitem__, itertools.count() if count is None else range(count))
    dataset.on_epoch_end()


def _at_most(count: int, source: Iterable[Any]) -> Iterator[Any]:
    items = iter(source)
    first = list(itertools.islice(items, min(count, 1)))
    if not first and items is source:
        # An iterator that rewinds as it signals its end still owed that signal for the last pass.
        first = list(itertools.islice(items, min(count, 1)))
    if first:
        yield first.pop()
        yield from itertools.islice(items, count - 1)
    if isinstance(items, Generator) and _is_own_loop(items, source):
        next(items, None)  # Runs what follows the loop, such as a new shuffle.


def _is_own_loop(items: Any, source: Any) -> bool:
    """False for a generator that the source keeps and hands out again, which must lose nothing."""
    return getattr(items, "gi_code", 0) is getattr(type(source).__iter__, "__code__", None)

"""The layers that a config holds more than once, which must come back as one."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cnnkit._context import setting

MARK = "shared_object_id"


@dataclass
class Writing:
    """The layers that have gone into a config so far."""

    #: Is shown each layer with its entry, to check or add to.
    review: Callable[[Any, dict[str, Any]], None] | None = None
    numbers: dict[Any, int] = field(default_factory=dict)
    #: The user's classes and functions that went by each name.
    definitions: dict[str, set[Any]] = field(default_factory=dict)

    def number(self, layer: object) -> int:
        """The mark of this layer's entries."""
        return self.numbers.setdefault(layer, len(self.numbers) + 1)


@dataclass
class Reading:
    """The layers that have come out of a config so far."""

    marked: dict[Any, Any] = field(default_factory=dict)
    entries: dict[Any, dict[str, Any]] = field(default_factory=dict)


current_writing: ContextVar[Writing | None] = ContextVar("writing", default=None)
current_reading: ContextVar[Reading | None] = ContextVar("reading", default=None)


def writing(scope: Writing) -> contextlib.AbstractContextManager[Writing]:
    """Inside, every layer's entry is marked."""
    return setting(current_writing, scope)


def reading(scope: Reading | None = None) -> contextlib.AbstractContextManager[Reading]:
    """Inside, entries with one mark give one layer. By default it joins the enclosing scope."""
    return setting(current_reading, scope or current_reading.get() or Reading())


def written(write: Callable[[], Any], scope: Writing | None = None) -> Any:
    """The config that `write` gives, with marks on the layers that it holds more than once."""
    if scope is None and current_writing.get():
        return write()
    with writing(scope or Writing()):
        config = write()
    marked = defaultdict(list)
    for entry in dicts_in(config):
        if isinstance(entry.get(MARK), int):
            marked[entry[MARK]].append(entry)
    for first, *others in marked.values():
        if not others:
            del first[MARK]
    return config


def dicts_in(item: Any) -> Iterator[dict[Any, Any]]:
    """Every dict in a nest, outermost first."""
    if isinstance(item, dict):
        yield item
    for each in item.values() if isinstance(item, dict) else item:
        if isinstance(each, dict | list | tuple):
            yield from dicts_in(each)

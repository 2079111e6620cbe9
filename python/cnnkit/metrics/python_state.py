"""What a user's metric may keep outside its variables, where no trace can follow it."""

import contextlib
import dis
import functools
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from cnnkit.serialization import is_built_in

_DEEPEST = 5
#: Larger collections are data rather than state, so only their own entries are watched.
_MOST_ITEMS = 1000
_MOST_BYTES = 2**20
#: The attributes that cnnkit itself changes in a metric.
_OURS = ("_state", "_is_traced", "_assumed")


class PythonState:
    """The attributes of an object, and the names that its methods close over or take from their
    modules, with the lists, dicts, arrays and objects that those lead to.

    Args:
        kind: Of the objects that descend from cnnkit's classes, only these are entered.
    """

    def __init__(self, owner: object, kind: type) -> None:
        self._kind = kind
        self._seen: set[int] = set()
        #: How to read each place, what it held, and how to put that back.
        self._places: list[tuple[Callable[[], list[Any]], list[Any], Callable[[], Any]]] = []
        self._visit(owner, _DEEPEST)

    def has_changed(self) -> bool:
        """Whether anything differs from when this was made."""
        return not all(_are_same(read(), before) for read, before, _ in self._places)

    def restore(self) -> None:
        """Undoes the changes."""
        for read, before, put_back in self._places:
            if not _are_same(read(), before):
                put_back()

    def _watch(
        self, read: Callable[[], list[Any]], put_back: Callable[[], Any], depth: int
    ) -> None:
        items = read()
        self._places.append((read, items, put_back))
        for item in items if len(items) <= _MOST_ITEMS else ():
            self._visit(item, depth - 1)

    def _visit(self, item: Any, depth: int) -> None:
        if not depth or id(item) in self._seen:
            return
        self._seen.add(id(item))
        if isinstance(item, dict | list | set | deque):
            refill = functools.partial(_refill, item, item.copy())
            self._watch(functools.partial(_entries, item), refill, depth)
        elif isinstance(item, tuple):
            for each in item[:_MOST_ITEMS]:
                self._visit(each, depth - 1)
        elif isinstance(item, np.ndarray):
            if item.nbytes <= _MOST_BYTES:
                self._watch(
                    lambda: [item.tobytes()], functools.partial(np.copyto, item, item.copy()), 1
                )
        elif isinstance(item, FunctionType):
            self._visit_function(inspect.unwrap(item), depth)
        elif inspect.isclass(item):
            self._visit_class(item, depth)
        elif hasattr(item, "__dict__") and not (inspect.ismodule(item) or is_built_in(type(item))):
            if isinstance(item, self._kind):
                self._visit(type(item), depth)
            elif any(map(is_built_in, type(item).__mro__)):
                return
            self._visit(vars(item), depth)

    def _visit_class(self, cls: type, depth: int) -> None:
        bases = cls.__mro__ if issubclass(cls, self._kind) else ()
        for base in (each for each in bases[:-1] if not is_built_in(each)):
            for name, value in vars(base).items():
                if not name.startswith("__"):
                    read = functools.partial(_entry, vars(base), name)
                    self._watch(read, functools.partial(setattr, base, name, value), depth)

    def _visit_function(self, function: Any, depth: int) -> None:
        if not isinstance(function, FunctionType) or is_built_in(function):
            return
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The name is not bound yet.
                put_back = functools.partial(setattr, cell, "cell_contents", cell.cell_contents)
                self._watch(functools.partial(_contents, cell), put_back, depth)
        names = function.__globals__
        for name in names.keys() & set(_global_names(function.__code__)):
            put_back = functools.partial(names.__setitem__, name, names[name])
            self._watch(functools.partial(_entry, names, name), put_back, depth)


def _global_names(code: Any) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname.endswith("_GLOBAL"):
            yield instruction.argval
        elif inspect.iscode(instruction.argval):
            yield from _global_names(instruction.argval)


def _entries(collection: Any) -> list[Any]:
    if not isinstance(collection, dict):
        return list(collection)
    return [each for pair in collection.items() if pair[0] not in _OURS for each in pair]


def _entry(names: Any, name: str) -> list[Any]:
    return [names.get(name)]


def _contents(cell: Any) -> list[Any]:
    return [cell.cell_contents]


def _refill(collection: Any, before: Any) -> None:
    collection.clear()
    (collection.update if isinstance(collection, dict | set) else collection.extend)(before)


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(
        a is b or (type(a) is type(b) and isinstance(a, int | float | str | bytes) and a == b)
        for a, b in zip(first, second, strict=True)
    )

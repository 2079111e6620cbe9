"""Tells the caches of traced programs when something that they were made from has changed."""

import itertools
import weakref
from collections.abc import Iterable

_all: "weakref.WeakValueDictionary[int, Dependencies]" = weakref.WeakValueDictionary()
_versions = itertools.count(1)
_version = _design_version = 0


class Dependencies:
    """The layers, weights and optimizers behind one cache's programs.

    They are held by `id`, so none is kept alive. An id that is used again costs one new trace.
    """

    def __init__(self) -> None:
        #: One of the parts has changed since `refresh`.
        self.stale = True
        self._is_redesigned = True
        self._parts: set[int] = set()
        _all[id(self)] = self

    def add(self, parts: Iterable[object]) -> None:
        """Watches these too."""
        self._parts.update(map(id, parts))

    def refresh(self) -> bool:
        """Clears `stale`. True if more has changed than what is frozen."""
        self.stale = False
        is_redesigned, self._is_redesigned = self._is_redesigned, False
        return is_redesigned


def _changed(part: object, is_redesign: bool) -> None:
    global _version, _design_version
    _version = next(_versions)
    _design_version = _version if is_redesign else _design_version
    # A list, since another thread may make a model meanwhile.
    for reference in _all.valuerefs():
        each = reference()
        if each and (part is None or id(part) in each._parts):
            each._is_redesigned |= is_redesign
            each.stale = True


def structure_changed(part: object = None) -> None:
    """Records a change to the options or contents of `part`, or else of everything."""
    _changed(part, True)


def freezing_changed(part: object = None) -> None:
    """Records that `part` was frozen or thawed, after which an earlier trace may serve again."""
    _changed(part, False)


def structure_version() -> int:
    return _version


def design_version() -> int:
    return _design_version

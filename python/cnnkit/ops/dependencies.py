"""Tells the caches of traced programs when something that they were made from has changed."""

import weakref
from collections.abc import Iterable

_all: "weakref.WeakValueDictionary[int, Dependencies]" = weakref.WeakValueDictionary()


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
    # A list, since another thread may make a model meanwhile.
    for reference in _all.valuerefs():
        each = reference()
        if each and (part is None or id(part) in each._parts):
            each._is_redesigned |= is_redesign
            each.stale = True


def structure_changed(part: object = None) -> None:
    """Records a change to the options or contents of `part`, or else of everything."""
    _changed(part, True)


def freezing_changed(part: object) -> None:
    """Records that `part` was frozen or thawed, after which an earlier trace may serve again."""
    _changed(part, False)

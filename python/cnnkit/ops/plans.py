"""The cached plans of calls on arrays, and the copies of weights that they read."""

import weakref
from collections.abc import Sequence

from cnnkit import _core
from cnnkit._locks import new_lock
from cnnkit.ops.step import Step, Stored

cached_plans = _core.PlanCache(64)
#: A loop whose tapes outlive its updates finds its plans again by taking turns among these.
_MOST_COPIES = 3
_copying = new_lock()


class Copy:
    """A weight's numbers at one time, in a variable that changes only while no step reads it."""

    def __init__(self, source: _core.Variable) -> None:
        self.version = source.version
        self.variable = _core.Variable(source.numpy(), source.name, source.dtype)
        self.value = _core.read(self.variable)
        self.readers: weakref.WeakSet[Step] = weakref.WeakSet()
        weakref.finalize(self, cached_plans.forget, self.variable.id).atexit = False


#: For each weight that cached plans may read, by id: its copies.
_copies: dict[int, list[Copy]] = {}


def _forget(key: int, variable: int) -> None:
    del _copies[key]
    cached_plans.forget(variable)


def track(weight: Stored) -> None:
    """Has the plans that hold a weight's variable go when the weight does."""
    with _copying:
        if id(weight) not in _copies:
            _copies[id(weight)] = []
            weakref.finalize(weight, _forget, id(weight), weight._variable.id).atexit = False


def _current_copy(weight: Stored) -> Copy:
    track(weight)
    source, copies = weight._variable, _copies[id(weight)]
    for copy in copies:
        if copy.version == source.version:
            return copy
    for copy in copies:
        if not copy.readers:
            copy.version = source.version
            copy.variable.assign(source.numpy())
            return copy
    copies[_MOST_COPIES - 1 :] = [Copy(source)]
    return copies[-1]


def copy_for(reader: Step, weight: Stored) -> Copy:
    """The weight as it is now, which stays so while `reader` lives."""
    with _copying:
        copy = _current_copy(weight)
        copy.readers.add(reader)
    return copy


def forget_plans(weights: Sequence[Stored]) -> None:
    """Drops the cached plans that read or change any of these."""
    for weight in weights:
        cached_plans.forget(weight._variable.id)

"""Calls on arrays: computed at once, or under a tape, when their numbers are needed."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnnkit import _core, _tree
from cnnkit._locks import new_lock
from cnnkit._seeds import draw_step
from cnnkit.ops.results import Results
from cnnkit.ops.scope import current_record, current_scope, taping, tracing, watched_node
from cnnkit.ops.step import Step, Stored, settle, unsettled
from cnnkit.ops.tensor import Array, Shape, Tensor, TensorLike, to_tensor
from cnnkit.ops.weight import Weight

_plans = _core.PlanCache(64)
#: Bounds a graph that goes on growing after its tapes have ended, and that nobody reads.
_MOST_CALLS_OFF_TAPE = 4096
#: A loop whose tapes outlive its updates finds its plans again by taking turns among these.
_MOST_COPIES = 3
_KEEP_A_NUMBER = ("cast", "reshape", "squeeze", "expand_dims")
_copying = new_lock()


class _Copy:
    """A weight's numbers at one time, in a variable that changes only while no step reads it."""

    def __init__(self, source: _core.Variable) -> None:
        self.version = source.version
        self.variable = _core.Variable(source.numpy(), source.name, source.dtype)
        self.value = _core.read(self.variable)
        self.readers: weakref.WeakSet[Step] = weakref.WeakSet()
        weakref.finalize(self, _plans.forget, self.variable.id).atexit = False


#: For each weight that cached plans may read, by id: its copies.
_copies: dict[int, list[_Copy]] = {}


def _forget(key: int, variable: int) -> None:
    del _copies[key]
    _plans.forget(variable)


def _track(weight: Stored) -> None:
    """Has the plans that hold a weight's variable go when the weight does."""
    with _copying:
        if id(weight) not in _copies:
            _copies[id(weight)] = []
            weakref.finalize(weight, _forget, id(weight), weight._variable.id).atexit = False


def _current_copy(weight: Stored) -> _Copy:
    _track(weight)
    source, copies = weight._variable, _copies[id(weight)]
    for copy in copies:
        if copy.version == source.version:
            return copy
    for copy in copies:
        if not copy.readers:
            copy.version = source.version
            copy.variable.assign(source.numpy())
            return copy
    copies[_MOST_COPIES - 1 :] = [_Copy(source)]
    return copies[-1]


def forget_plans(weights: Sequence[Stored]) -> None:
    """Drops the cached plans that read or change any of these."""
    for weight in weights:
        _plans.forget(weight._variable.id)


class Immediate(Step):
    """One call on arrays, which runs as soon as it has been traced."""

    has_numbers = needs_new_seeds = True
    _random_step = 0

    def deliver(self, results: Results) -> Any:
        """What the caller gets for the results of a call."""
        return results.unpack(self._run(results.values))

    def _run(self, values: Sequence[_core.Value]) -> list[NDArray[Any]]:
        if not values and not self.has_effects:
            return []
        for part in self.parts.values():
            if isinstance(part, Weight):
                _track(part)
        # A plan with new seeds would never be found again, and would push out those that are.
        plans = _core.PlanCache(1) if self.needs_new_seeds and self.seeds_drawn else _plans
        return plans.run(
            values, random_step=self._random_step, schedules=self._schedules(1), **self._effects()
        )


class Deferred(Immediate):
    """The calls under a tape, and those on their results.

    Its graph reads copies of the weights, so it gives the same numbers whenever it runs. Each run
    computes all of its values that are still in use, and commits the assignments that wait.
    """

    needs_new_seeds = False

    def __init__(self) -> None:
        super().__init__()
        self._random_step = draw_step()
        self._thread, self._computing = threading.get_ident(), new_lock()
        #: The node of each lazy value. They are kept here so that they go when the step does.
        self.nodes: list[_core.Value] = []
        self._waiting: weakref.WeakValueDictionary[int, Lazy] = weakref.WeakValueDictionary()
        self._copies: set[_Copy] = set()
        self._hidden: dict[int, tuple[_core.Value, _core.Value]] = {}
        self._calls_off_tape = 0

    def _stored(self, weight: Stored) -> _core.Value:
        if unsettled:
            settle(weight, but=self)
        with _copying:
            copy = _current_copy(weight)
            copy.readers.add(self)
        self._copies.add(copy)
        return copy.value

    def constant(self, array: NDArray[Any], dtype: str) -> _core.Value:
        if array.size != 1 or not np.isfinite(array).all():
            return super().constant(array, dtype)
        # A lone number would be part of the plan, which a batch of one would then never find again.
        pair = super().constant(array.reshape(1).repeat(2), dtype)
        first = _core.apply("slice", [pair], axis=0, stop=1)
        hidden = _core.apply("reshape", [first], shape=array.shape)
        self._hidden[hidden.id] = hidden, super().constant(array, dtype)
        return hidden

    def unhidden(self, value: _core.Value) -> _core.Value | None:
        """The plain constant that `value` stands for, if it is a lone number."""
        if value.id in self._hidden:
            return self._hidden[value.id][1]
        if value.op in _KEEP_A_NUMBER and (inner := self.unhidden(value.inputs[0])):
            return _core.apply(value.op, [inner], **value.attributes)
        return None

    def peek(self, value: _core.Value) -> NDArray[Any]:
        return _plans.run([value], random_step=self._random_step)[0]

    def deliver(self, results: Results) -> Any:
        if self.reports:
            results.report(self.compute(results.values))
        outputs = results.pack([self._defer(value) for value in results.outputs])
        self._calls_off_tape += not self.tapes
        if self.applications or self._calls_off_tape > _MOST_CALLS_OFF_TAPE:
            self.compute()
        elif self.has_effects:
            unsettled[self] = self._settle
        return outputs

    def _defer(self, value: _core.Value) -> "Lazy":
        lazy = self._waiting[len(self.nodes)] = Lazy(self, len(self.nodes), value)
        self.nodes.append(value)
        return lazy

    def _settle(self) -> None:
        # Another thread's tape may be halfway through a call.
        if self._thread == threading.get_ident() or not self.tapes:
            self.compute()

    def compute(self, wanted: Sequence[_core.Value] = ()) -> list[NDArray[Any]]:
        """Runs the step, and gives the numbers of `wanted`."""
        with self._computing:
            others = list(self._waiting.values())
            try:
                values = {each.id: each for each in (*wanted, *map(self.node_of, others))}
                try:
                    arrays = dict(zip(values, self._run([*values.values()]), strict=True))
                except ValueError:
                    # The fault, such as an index out of range, may lie in a value not asked for.
                    return self._run(wanted)
            finally:
                unsettled.pop(self, None)
                self._clear_effects()
            for lazy in others:
                del self._waiting[lazy.number]
                lazy.keep(arrays[self.node_of(lazy).id])
            return [arrays[each.id] for each in wanted]

    def node_of(self, lazy: "Lazy") -> _core.Value:
        """The graph behind one of this step's values."""
        return self.nodes[lazy.number]


class Lazy(Tensor):
    """A result that was recorded under a tape. It is computed when its numbers are first needed."""

    def __init__(self, step: Deferred, number: int, value: _core.Value) -> None:
        self.number, self._shape, self._dtype = number, value.shape, value.dtype
        #: The step, until the numbers are there. After that only its tapes keep it alive.
        self.waits_for: Deferred | None = step
        self.home = weakref.ref(step)
        self._array: Any = None

    def keep(self, array: NDArray[Any]) -> None:
        """Takes the numbers, and lets go of the graph."""
        self._array, self.waits_for = array, None

    @property
    def _value(self) -> _core.Value:  # type: ignore[override]
        step, home = current_record(), self.home()
        if home and step is home and (self.waits_for or home.tapes):
            return home.node_of(self)
        return watched_node(self) or (step or Step()).constant(self._known_values(), self._dtype)

    def _read(self) -> Tensor:
        return Tensor(self._value)

    @property
    def shape(self) -> Shape:
        """The extents."""
        return self._shape

    @property
    def dtype(self) -> str:
        """The type of the elements."""
        return self._dtype

    def _known_values(self) -> NDArray[Any]:
        if step := self.waits_for:
            self.keep(step.compute([step.node_of(self)])[0])
        return self._array

    def numpy(self) -> NDArray[Any]:
        """A copy of the numbers."""
        return self._known_values().copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._known_values(), dtype)

    def __index__(self) -> int:
        return self._known_values().__index__()

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __format__(self, specification: str) -> str:
        return format(self._known_values()[()], specification)

    def __repr__(self) -> str:
        return repr(self._known_values())

    def __str__(self) -> str:
        return str(self._known_values())

    def __reduce__(self) -> Any:
        return self.numpy().view(Array).__reduce__()


def hidden_number(x: TensorLike) -> Tensor | None:
    """Under a tape, a lone number as a plain constant, which an op can check as it is made."""
    step = current_record()
    value = step.unhidden(to_tensor(x).value) if isinstance(step, Deferred) else None
    return Tensor(value) if value else None


def _as_operand(leaf: Any) -> Any:
    """Code that finds an array may take NumPy's way, which no tape sees."""
    node = watched_node(leaf)
    return leaf if node is None else Tensor(node)


def run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of tensors: within the current trace, or else as a step on arrays."""
    if current_scope():
        return function(*args, **kwargs)
    step: Any = taping.get()
    if step is None:
        waiting = (each.waits_for for each in _tree.flatten((args, kwargs)) if type(each) is Lazy)
        step = next(filter(None, waiting), None) or Immediate()
    return run_in(step, function, *args, **kwargs)


def run_in(step: Immediate, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Traces a function into `step`, and gives its results as arrays or lazy values."""
    with tracing(step=step):
        if step.watched:
            args, kwargs = _tree.map_structure(_as_operand, (args, kwargs))
        results = Results(function(*args, **kwargs), step)
    return step.deliver(results)

"""The state of a trace: one run of Python code that builds a graph for the engine."""

import contextlib
import itertools
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cnnkit import _core
from cnnkit._context import setting

#: The extent of the batch axis in a rehearsal, by which that axis is told from others.
REHEARSED_ROWS = 97


@dataclass
class Scope:
    """What the layers and ops of one trace share. Objects are keyed by `id`."""

    #: None leaves each layer to the default in its `call`.
    training: bool | None = None
    #: The graph is computed once and dropped, so the next one needs other random numbers.
    eager: bool = False
    #: The layers whose `call` is running, outermost first.
    layers: list[Any] = field(default_factory=list)
    #: Each scalar penalty, with the layer that added it.
    penalties: list[tuple[Any, Any]] = field(default_factory=list)
    #: What each layer, and each tensor of a Functional graph, gave each time that it ran.
    results: dict[int, list[Any]] = field(default_factory=dict)
    #: The latest value of each weight that a `call` has assigned.
    assigned: dict[int, _core.Value] = field(default_factory=dict)
    #: The assigned weights whose updates no output carries yet.
    pending: dict[int, Any] = field(default_factory=dict)
    #: The layers with weights that this trace has built.
    newly_built: list[Any] = field(default_factory=list)
    #: The weights that this trace has read, by the id of the engine's variable.
    weights: dict[int, Any] = field(default_factory=dict)
    #: The trace only tries code out, so metrics and their variables take no notice of updates.
    rehearsal: bool = False
    #: How many ops of a rehearsal met operands whose batch axes do not line up.
    crossings: int = 0
    seeds_drawn: Counter[Any] = field(default_factory=Counter)


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)
_versions = itertools.count(1)
_version = _design_version = 0


def current_scope() -> Scope | None:
    """The trace that this thread is in."""
    return _current.get()


def tracing(
    training: bool | None = None, eager: bool = False
) -> contextlib.AbstractContextManager[Scope]:
    """Starts a trace. Inside it, ops give symbolic tensors even for weights and arrays."""
    return setting(_current, Scope(training, eager))


def not_tracing() -> contextlib.AbstractContextManager[None]:
    """Leaves the current trace for a while, so that ops and assignments act at once."""
    return setting(_current, None)


def structure_version() -> int:
    """A count that grows whenever a trace made earlier may have become stale."""
    return _version


def design_version() -> int:
    """Like `structure_version`, but freezing and thawing leave it as it is."""
    return _design_version


def structure_changed() -> None:
    """Records a change to a layer's options or a model's layers."""
    global _version, _design_version
    _version = _design_version = next(_versions)


def freezing_changed() -> None:
    """Records a change to what is trainable, after which an earlier trace may serve again."""
    global _version
    _version = next(_versions)

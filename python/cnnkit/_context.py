"""State that holds inside a `with` block, for one thread."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[Any]:
    """Gives `variable` this value inside the block, and its earlier one afterwards."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)

"""Tells a source of data whether it is being trained on, or only looked at."""

import contextlib
import threading
from collections.abc import Generator
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")


class _Steps(threading.local):
    """Kept by thread, so that training elsewhere neither disturbs a loop nor races with it."""

    count = 0


steps = _Steps()
#: True while `fit` fetches a batch, through whatever generators and read-ahead threads.
is_feeding_fit: ContextVar[bool] = ContextVar("is_feeding_fit", default=False)


def note_step() -> None:
    """Records that this thread trains a model."""
    steps.count += 1


def feeding_fit(blocks: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """Yields the blocks of an epoch, and lets their source know what they are for."""
    note_step()
    with contextlib.closing(blocks):
        while True:
            # Not held over the yield, where callbacks may look at the same source.
            token = is_feeding_fit.set(True)
            try:
                block = next(blocks, None)
            finally:
                is_feeding_fit.reset(token)
            if block is None:
                return
            yield block

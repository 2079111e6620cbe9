"""Tells a source of data whether it is being trained on, or only looked at."""

import contextlib
import threading
from collections.abc import Generator
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")


class _Trained(threading.local):
    """Kept by thread, so that training elsewhere neither disturbs a loop nor races with it."""

    rows = 0


#: Counts the rows that this thread trains on. `fit` adds one epoch's, since the rest repeat it.
trained = _Trained()
#: True while `fit` fetches a batch, through whatever generators and read-ahead threads.
is_feeding_fit: ContextVar[bool] = ContextVar("is_feeding_fit", default=False)


def feeding_fit(blocks: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """Yields the blocks of an epoch, and lets their source know what they are for."""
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

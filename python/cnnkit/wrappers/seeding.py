"""Lending NumPy's and Python's global generators to a build function."""

import contextlib
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from cnnkit._locks import new_lock

_one_borrower = new_lock()


@contextlib.contextmanager
def borrowed_generators(seed: int) -> Iterator[None]:
    """Seeds the generators, then puts them back as they were."""
    with _one_borrower, _other_draws_held():
        pythons, numpys = random.getstate(), np.random.get_state(legacy=False)
        try:
            random.seed(seed)
            np.random.seed(seed)
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)


def _other_draws_held() -> Any:
    """While a worker thread builds, another one draws the search's next split, and must wait."""
    lock = np.random.get_bit_generator().lock  # type: ignore[attr-defined]
    # Older NumPy has a plain lock, which would stop this thread's own draws too.
    is_reentrant = isinstance(lock, type(_one_borrower))
    is_worker = threading.current_thread() is not threading.main_thread()
    return lock if is_worker and is_reentrant else contextlib.nullcontext()

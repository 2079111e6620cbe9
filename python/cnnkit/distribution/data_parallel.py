"""Turning data parallelism on and off."""

import random
from typing import Any

import numpy as np

from cnnkit import _core, _ranks, _seeds
from cnnkit._extras import require
from cnnkit.distribution.launchers import check_all_connected
from cnnkit.distribution.replicas import Replicas
from cnnkit.ops.dependencies import structure_changed


class DataParallel:
    """Every rank holds the whole model, and computes its share of each batch.

    Args:
        communicator: The mpi4py communicator of the ranks. By default all that were started.

    Attributes:
        rank: The number of this process, from 0.
        size: The number of processes.
    """

    def __init__(self, communicator: Any = None) -> None:
        mpi = require("mpi4py.MPI", "mpi")
        if not isinstance(communicator, mpi.Intracomm | None):
            raise TypeError(f"`communicator` must be an mpi4py Intracomm, got {communicator!r}.")
        if communicator != mpi.COMM_SELF:
            check_all_connected(mpi.COMM_WORLD.size, mpi.get_vendor()[0])
        communicator = mpi.COMM_WORLD if communicator is None else communicator
        self.rank: int = communicator.rank
        self.size: int = communicator.size
        self._ranks = Replicas(mpi, communicator) if self.size > 1 else _ranks.Ranks()
        self._on_same_cores = _count_on_same_cores(mpi, communicator)

    def __repr__(self) -> str:
        return f"<DataParallel rank={self.rank}, size={self.size}>"


_active: DataParallel | None = None


def distribution() -> DataParallel | None:
    """What `set_distribution` was last given."""
    return _active


def set_distribution(value: DataParallel | None) -> None:
    """Makes `fit`, `evaluate` and `predict` share their batches among the ranks.

    Every rank must call it. They take on rank 0's random state, that of NumPy and Python too, and
    divide the cores of each host. With None, this process works alone again.
    """
    global _active
    if not isinstance(value, DataParallel | None):
        raise TypeError(f"Expected DataParallel() or None, but got {value!r}.")
    _core.share_cores(value._on_same_cores if value else 1)
    _active, _ranks.current = value, value._ranks if value else _ranks.Ranks()
    structure_changed()

    source = _seeds.current_source()
    states = (source.get_state(), random.getstate(), np.random.get_state())
    own, pythons, numpys = _ranks.current.from_first(states, "the random state")
    source.set_state(own)
    random.setstate(pythons)
    np.random.set_state(numpys)


def _count_on_same_cores(mpi: Any, communicator: Any) -> int:
    """A launcher may have bound each rank to cores of its own, which it then keeps."""
    cores = _core.usable_cpus()
    host = communicator.Split_type(mpi.COMM_TYPE_SHARED)
    count = sum(bool(cores & others) for others in host.allgather(cores))
    host.Free()
    return count

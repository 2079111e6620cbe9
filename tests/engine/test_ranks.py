"""Training that is shared among ranks, each played by a thread, matches training on one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cnnkit import _core
from engine.harness import op, pick, seeds
from engine.random_graphs import Network, assert_same_training


def on_ranks(size, work):
    """Calls work(communicator) for each rank, and returns the results."""
    barrier = threading.Barrier(size, timeout=60)
    parts = [None] * size

    def run(rank):
        def all_reduce(values):
            parts[rank] = values.copy()
            barrier.wait()
            values[:] = np.sum(parts, 0)
            barrier.wait()

        try:
            return work(_core.Communicator(rank, size, all_reduce))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


@pytest.mark.parametrize(
    ("size", "rows", "batch_size"),
    [(2, 12, 0), (3, 17, 10), (3, 3, 0), pytest.param(3, 8, 7, id="ranks without rows")],
)
def test_shared_training_matches_training_alone(cpu, size, rows, batch_size):
    for rng in seeds(8):
        cpu.threads(pick(rng, 1, 2))
        seed = rng.integers(2**32)

        def train(communicator, seed=seed):
            return Network(seed, shareable=True).train(rows, batch_size, communicator)

        results = on_ranks(size, train)
        outputs = [sum(parts) for parts in zip(*(r.pop("outputs") for r in results), strict=True)]
        assert_same_training({**results[0], "outputs": outputs}, train(None))
        for result in results[1:]:
            assert_same_training(result, results[0], tolerance=0)


def test_all_ranks_stop_at_a_step_that_is_not_finite():
    def train(communicator):
        x, weight = _core.input([None]), _core.Variable(np.ones(()))
        program = _core.Program(
            [x],
            loss=op("sum", op("multiply", x, weight), axes=[0]),
            variables=[weight],
            optimizer=_core.Optimizer("sgd", learning_rate=1),
            communicator=communicator,
        )
        with pytest.raises(_core.NonFiniteError, match="Row 3"):
            program.run([np.array([1, 2, 3, np.nan])], batch_size=2)
        return weight.numpy()

    assert on_ranks(2, train) == [-2, -2]


def test_only_sums_may_cross_ranks():
    x = _core.input([None, 3])
    communicator = _core.Communicator(0, 2, lambda values: None)
    program = _core.Program([x], totals=[op("max", x, axes=[0])], communicator=communicator)
    with pytest.raises(ValueError, match="mixes the rows"):
        program.run([np.ones((4, 3))])


@pytest.mark.usefixtures("each_team")
def test_a_failed_exchange_reaches_the_caller():
    def all_reduce(values):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        Network(0, shareable=True).train(10, 5, _core.Communicator(0, 2, all_reduce))


@pytest.mark.parametrize(("rank", "size"), [(0, 0), (2, 2), (-1, 2), (0, -1)])
def test_a_rank_outside_its_group_is_refused(rank, size):
    with pytest.raises(ValueError, match="rank"):
        Network(0, shareable=True).train(4, 0, _core.Communicator(rank, size, lambda values: None))

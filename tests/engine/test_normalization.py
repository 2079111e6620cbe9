import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import (
    assert_close,
    channels,
    check,
    check_op,
    compute,
    integers,
    normal,
    op,
    pick,
    placeholder,
    seeds,
)


@pytest.mark.usefixtures("each_instruction_set", "each_team")
def test_batch_normalization_and_its_gradients():
    def normalize(op, x, gamma, beta):
        return op("normalize_batch", x, gamma, beta, op("moments", x), epsilon=0.05)

    for rng in seeds(5):
        count = channels(rng)
        x = normal(rng, pick(rng, 4, 5, 10), *integers(rng, 1, 9, pick(rng, 0, 1, 2)), count)
        check(normalize, [x], [normal(rng, count), normal(rng, count)])


def test_layer_and_frozen_normalization(rng):
    x = normal(rng, 5, 4, 19)
    check_op("layer_normalization", [x], axes=[-1])
    check_op("layer_normalization", [x], axes=[1, 2], epsilon=0.1)
    weights = [normal(rng, 19), normal(rng, 19), normal(rng, 19), np.exp(normal(rng, 19))]
    check(lambda op, *operands: op("batch_normalization", *operands, 1), [x], weights)


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("threads", [1, 2, 5, 64])
@pytest.mark.parametrize("shape", [(1, 300, 3), (3, 50, 17), (320, 9)])
def test_statistics_are_those_of_the_whole_batch(cpu, rng, threads, shape):
    cpu.threads(threads)
    # Rows drift, so that no thread's share has the statistics of the whole.
    drifting = normal(rng, *shape) + np.linspace(0, 5, np.prod(shape)).reshape(shape)
    for offset in (0, 1e4):
        x = (drifting + offset).astype(np.float32)
        actual = compute(lambda op, x: op("moments", x), x)
        np.testing.assert_allclose(actual, reference.apply("moments", x), rtol=2e-5)


@pytest.mark.parametrize("filled", [0, 1])
@pytest.mark.parametrize("calls", [1, 2])
def test_moving_averages(rng, filled, calls):
    x = normal(rng, 12, 5) * 3 + 1
    state = [_core.Variable(start) for start in (np.zeros(5), np.ones(5), np.array(filled))]
    source = placeholder(x)
    outputs = [
        op("batch_normalization", op("add", source, call), 1, 0, *state, momentum=0.9, training=1)
        for call in range(calls)
    ]
    _core.Program([source], outputs, training=True).run([x], batch_size=8)

    sums, weight = np.array([[0.0], [1.0]]) * filled, filled
    for batch in (x[:8], x[8:]):
        for call in range(calls):
            sums = 0.9 * sums + 0.1 * reference.apply("moments", batch + call)
            weight = 0.9 * weight + 0.1
    assert_close(np.stack([state[0].numpy(), state[1].numpy()]), sums / weight)
    assert state[2].numpy() == pytest.approx(weight)

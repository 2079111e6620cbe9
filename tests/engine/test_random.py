import numpy as np
import pytest

from cnnkit import _core
from engine.harness import assert_close, compute, differentiate, normal

ONES = np.ones((200, 501), np.float32)


def draw(name, seed=1, random_step=0, **attributes):
    return compute(
        lambda op, x: op(name, x, seed=seed, **attributes), ONES, random_step=random_step
    )


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4.5 / np.sqrt(a.size)


@pytest.mark.parametrize("rate", [0, 0.1, 0.5, 0.95])
def test_dropout_zeroes_its_share_and_scales_the_rest(rate):
    y = draw("dropout", rate=rate)
    assert abs(np.mean(y == 0) - rate) <= 4.5 * np.sqrt(rate * (1 - rate) / y.size)
    np.testing.assert_allclose(y[y != 0], 1 / (1 - rate), rtol=1e-6)


def test_masks_are_unrelated():
    y = draw("dropout", rate=0.5)
    assert_unrelated(y, draw("dropout", seed=2, rate=0.5))
    assert_unrelated(y, draw("dropout", random_step=1, rate=0.5))
    assert_unrelated(y[1:], y[:-1])
    for distance in (1, 2, 16, 256):
        assert_unrelated(y[:, distance:], y[:, :-distance])


def test_masks_do_not_depend_on_threads_or_instruction_set(cpu):
    expected = draw("dropout", rate=0.3)
    for instruction_set in _core.instruction_sets():
        _core.set_instruction_set(instruction_set)
        for threads in (1, 2, 5, 64):
            cpu.threads(threads)
            np.testing.assert_array_equal(draw("dropout", rate=0.3), expected)


def test_each_batch_takes_the_next_step():
    def noise(op, x):
        return op("random_uniform", x, seed=5)

    batches = [compute(noise, ONES[:rows], random_step=7 + i) for i, rows in enumerate((4, 4, 3))]
    together = compute(noise, ONES[:11], batch_size=4, random_step=7)
    np.testing.assert_array_equal(together, np.concatenate(batches))


@pytest.mark.usefixtures("each_team")
@pytest.mark.parametrize("activation", ["relu", "abs"])
def test_the_backward_pass_uses_the_forward_mask(rng, activation):
    def layer(op, x, scale):
        return op("dropout", op(activation, op("multiply", x, scale)), rate=0.4, seed=3)

    x, upstream = normal(rng, 10, 37), normal(rng, 10, 37)
    result = differentiate(layer, [x], [np.ones(37)], upstream, trains=True)
    assert_close(result.gradients[0], result.output / x * upstream)
    assert_close(result.gradients[1], (result.output * upstream).sum(0))


def test_distributions():
    quantiles = [0.0228, 0.1587, 0.5, 0.8413, 0.9772]
    uniform = draw("random_uniform")
    assert 0 <= uniform.min() < uniform.max() < 1
    np.testing.assert_allclose(np.quantile(uniform, quantiles), quantiles, atol=0.007)
    for values in (draw("random_normal"), _core.random_normal(ONES.shape, 0, 1, False, 1)):
        np.testing.assert_allclose(np.quantile(values, quantiles), range(-2, 3), atol=0.04)
    for distribution in ("uniform", "truncated_normal", "untruncated_normal"):
        weights = _core.variance_scaling([3, 3, 50, 200], 2, "fan_in", distribution, 1)
        assert weights.var() == pytest.approx(2 / 450, rel=0.02)
    matrix = _core.orthogonal([3, 5, 7], 2, 1).reshape(15, 7)
    assert_close(matrix.T @ matrix, 4 * np.eye(7))


def test_shuffles_are_uniform_permutations():
    orders = np.array([_core.shuffled_order(5, 1, epoch) for epoch in range(5000)])
    assert (np.sort(orders) == np.arange(5)).all()
    np.testing.assert_allclose(np.eye(5)[orders].mean(0), 0.2, atol=0.025)
    np.testing.assert_array_equal(_core.shuffled_order(5, 1, 7), orders[7])

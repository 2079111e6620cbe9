"""BatchNormalization in training with a max pool behind it, or a ReLU before it."""

import numpy as np
import pytest

import cnnkit
from cnnkit import layers
from engine.harness import (
    assert_close,
    check,
    compute,
    differentiate,
    integers,
    normal,
    pick,
    seeds,
)
from engine.test_fused_normalization import gamma_and_beta, normalize


def random_pool(rng, rank):
    window = integers(rng, 1, 3, rank)
    if rng.random() < 0.4:
        return {"window": window}
    padding = pick(rng, "valid", "same")
    return {"window": window, "strides": integers(rng, 1, 3, rank), "padding": padding}


@pytest.mark.usefixtures("each_instruction_set", "each_team")
def test_the_pool_goes_first(cpu):
    for rng in seeds(16):
        rank, count = pick(rng, 1, 2, 2, 3), pick(rng, 1, 3, 16, 19, 40)
        before, after = pick(rng, "relu", "tanh"), pick(rng, None, "relu", "relu6")
        options = random_pool(rng, rank)

        def block(op, x, gamma, beta, before=before, after=after, options=options):
            y = normalize(op, op(before, x), gamma, beta)
            return op("max_pool", op(after, y) if after else y, **options)

        x = normal(rng, pick(rng, 1, 3, 10), *integers(rng, 4, 18 // rank, rank), count)
        plan = check(block, [x], gamma_and_beta(rng, count))
        cpu.expect_count(plan, "signed_max_pool", 1)
        if count >= 16:
            cpu.expect_count(plan, "max_pool_gradient", 0)


def test_a_gamma_of_zero_learns_from_the_first_of_each_window(cpu, rng):
    def block(op, x, gamma, beta):
        return op("max_pool", normalize(op, x, gamma, beta), window=[3, 2], padding="same")

    gamma, beta = gamma_and_beta(rng, 16)
    gamma[::2] = 0
    x, upstream = normal(rng, 4, 7, 7, 16), normal(rng, 4, 3, 4, 16)
    # Finite differences fail there, since the winners change with gamma's sign.
    fused = differentiate(block, [x], [gamma, beta], upstream, True)
    cpu.disable("fused_kernels")
    plain = differentiate(block, [x], [gamma, beta], upstream, True)
    for found, expected in zip(fused.gradients, plain.gradients, strict=True):
        assert_close(found, expected)


@pytest.mark.usefixtures("each_team")
def test_an_image_that_two_pools_and_another_layer_read(rng):
    def branches(op, x, gamma, beta):
        y = normalize(op, x, gamma, beta)
        pools = [op("max_pool", y, window=[n, n], strides=[1, 1], padding="same") for n in (2, 3)]
        return op("multiply", op("subtract", *pools), y)

    check(branches, [normal(rng, 4, 5, 6, 17)], gamma_and_beta(rng, 17))


@pytest.mark.usefixtures("each_team")
def test_as_many_channels_as_rows_under_a_tape(rng):
    """The ones that stand in for gamma then come with the batch, a few rows at a time."""
    x = normal(rng, 64, 8, 8, 64)
    with cnnkit.GradientTape():
        y = layers.MaxPooling2D()(layers.BatchNormalization(scale=False)(x, training=True))
    exact = x.astype(float)
    exact = (exact - exact.mean((0, 1, 2))) / np.sqrt(exact.var((0, 1, 2)) + 1e-3)
    assert_close(np.asarray(y), exact.reshape(64, 4, 2, 4, 2, 64).max((2, 4)))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_number_that_is_not_finite_spoils_its_channel(rng, bad):
    x, weights = normal(rng, 3, 4, 4, 16), gamma_and_beta(rng, 16)
    x[1, 2, 3, 5] = bad
    found = compute(lambda op, x: op("max_pool", normalize(op, x, *weights), window=[2, 2]), x)
    assert (np.isnan(found) == (np.arange(16) == 5)).all()


@pytest.mark.usefixtures("each_instruction_set", "each_team")
@pytest.mark.parametrize("is_shared", [False, True])
def test_the_gradient_goes_on_back_through_a_relu(cpu, rng, is_shared):
    def block(op, x, gamma, beta):
        x = op("relu", x)
        y = op("sin", normalize(op, x, gamma, beta))
        return op("add", x, y) if is_shared else y

    plan = check(block, [normal(rng, 4, 5, 6, 21)], gamma_and_beta(rng, 21))
    cpu.expect_count(plan, "relu_gradient", int(is_shared))

"""Operands that bfloat16 holds exactly must give float32's result, which is the sharpest check."""

import functools

import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import (
    assert_close,
    channels,
    compute,
    differentiate,
    normal,
    op,
    pick,
    placeholder,
    seeds,
    spoil_workspace,
)
from engine.loop_cases import scan
from engine.reference_windows import conv_gradients
from engine.test_convolution import random_geometry

EXACT = 2e-5


@pytest.fixture
def direct(cpu):
    """Convolutions round whatever that costs."""
    cpu.disable("winograd", "cost_model", "algebra")


def representable(rng, *shape):
    return (normal(rng, *shape).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


def dense_gradients(x, kernel, upstream):
    return [upstream @ kernel.T, x.T @ upstream]


def check_product(rng, name, shapes, gradients_of, **options):
    """Returns the plan."""
    print(name, shapes, options)
    # A few results do not average their rounding errors.
    is_large = min(map(np.prod, shapes)) > 2000
    draw, tolerance = (normal, 5e-3) if is_large and rng.random() < 0.3 else (representable, EXACT)
    x, kernel = (draw(rng, *shape) for shape in shapes)
    expected = reference.apply(name, x.astype(float), kernel.astype(float), **options)
    upstream = draw(rng, *expected.shape)

    def product(op, *operands):
        return op(name, *operands, bfloat16=1, **options)

    result = differentiate(product, [x], [kernel], upstream, rng.random() < 0.7)
    assert_close(result.output, expected, tolerance, result.plan)
    exact = gradients_of(*(each.astype(float) for each in (x, kernel, upstream)))
    for actual, wanted in zip(result.gradients, exact, strict=True):
        assert_close(actual, wanted, tolerance, result.plan)
    return result.plan


def check_conv(rng, image, kernel, **options):
    gradients_of = functools.partial(conv_gradients, **options)
    return check_product(rng, "conv", [image, kernel], gradients_of, **options)


@pytest.mark.usefixtures("each_team")
def test_dense(cpu, rounds):
    plans = ""
    for rng in seeds(12):
        sizes = (17, 25, 31, 33, 64, 145, 161, 300, 513, 1100)
        rows, inner, outer = (pick(rng, *sizes) for _ in range(3))
        plans += check_product(rng, "dense", [(rows, inner), (inner, outer)], dense_gradients)
    if rounds:
        cpu.expect(plans, "in bfloat16")


@pytest.mark.usefixtures("each_team", "direct")
def test_convolution(cpu, rounds):
    for rng in seeds(24):
        image, size, options = random_geometry(rng)
        groups, inner, outer = pick(rng, 1, 1, 1, 2), channels(rng), 1 + channels(rng)
        image = [pick(rng, 1, 2, 3, 5, 10), *image, groups * inner]
        plan = check_conv(rng, image, [*size, inner, groups * outer], groups=groups, **options)
        cpu.expect_count(plan, "in bfloat16", 3 * rounds)


@pytest.mark.usefixtures("each_team", "direct", "rounds")
@pytest.mark.parametrize(
    ("image", "kernel", "strides"),
    [
        ((2, 90, 75, 40), (3, 3, 40, 9), [1, 1]),
        ((1, 131, 150, 17), (3, 2, 17, 33), [2, 2]),
        ((41, 6, 7, 256), (2, 3, 256, 16), [1, 1]),
        ((1, 9000, 16), (5, 16, 16), [1]),
    ],
)
def test_images_of_several_bands(rng, image, kernel, strides):
    check_conv(rng, image, kernel, padding="same", strides=strides)


@pytest.mark.usefixtures("each_team", "direct")
@pytest.mark.parametrize(
    ("name", "image", "kernel"),
    [
        ("dense", (3, 50, 600), (600, 50)),
        ("conv", (3, 9, 20, 6), (3, 3, 6, 50)),
        ("conv", (3, 9, 21, 6), (3, 3, 6, 13)),
    ],
)
@pytest.mark.parametrize("activation", ["relu6", "silu"])
def test_bias_residual_and_activation(cpu, rounds, rng, name, image, kernel, activation):
    x, weights = representable(rng, *image), representable(rng, *kernel)
    sums = reference.apply(name, x.astype(float), weights.astype(float))
    bias, residual = normal(rng, kernel[-1]), normal(rng, *sums.shape)
    inputs = [placeholder(x), placeholder(residual, "residual")]
    y = op("add", op("add", op(name, inputs[0], weights, bfloat16=1), bias), inputs[1])
    program = _core.Program(inputs, [op(activation, y)])
    expected = reference.apply(activation, sums + bias + residual)
    assert_close(program.run([x, residual])[0][0], expected, EXACT)
    if rounds:
        cpu.expect_count(program.describe([x, residual]), f"add|{activation}", 0)


@pytest.mark.usefixtures("rounds")
def test_a_thread_that_has_no_share_of_a_loops_first_block(cpu, rng):
    def products(op, x, kernel):
        def step(state, slices):
            return [], [op("dense", slices[0], kernel, bfloat16=1)]

        return scan(op, step, [], [x])[0]

    cpu.threads(3)
    cpu.disable("depth_first")
    # Somewhere in this range, threads divide a short block by columns and a longer one by rows.
    for rows in range(33, 64, 5):
        for columns in (64, 128):
            x, kernel = representable(rng, rows, 5, 32), representable(rng, 32, columns)
            expected = x.astype(float) @ kernel
            result = differentiate(products, [x], [kernel], np.float32(expected), True)
            assert_close(result.output, expected, EXACT, result.plan)


@pytest.mark.usefixtures("direct", "rounds")
def test_zeros_stay_and_a_nan_spoils_only_its_windows():
    for rng in seeds(12):
        name, inner, size = pick(rng, "conv", "conv_transpose"), channels(rng), pick(rng, 2, 3, 5)
        options = {"padding": "same", "strides": [pick(rng, 1, 2), pick(rng, 1, 2)]}
        x = np.zeros((2, 9, 21, inner), np.float32)
        x[tuple(rng.integers(x.shape, size=(3, 4)).T)] = np.nan
        kernel = normal(rng, size, size, *((inner, 20) if name == "conv" else (20, inner)))
        spoil_workspace()
        found = compute(lambda op, x: op(name, x, kernel, bfloat16=1, **options), x)  # noqa: B023
        np.testing.assert_array_equal(found, reference.apply(name, x, kernel, **options))


@pytest.mark.parametrize(("bfloat16", "count"), [(1, 3), (0, 0)])
def test_tiles_take_the_place_of_winograd(cpu, rounds, rng, bfloat16, count):
    if not _core.instruction_set().startswith("amx"):
        pytest.skip("vectors gain less")
    x, kernel = normal(rng, 4, 14, 14, 64), normal(rng, 3, 3, 64, 64)
    plan = differentiate(
        lambda op, *both: op("conv", *both, padding="same", bfloat16=bfloat16),
        [x],
        [kernel],
        x,
        True,
    ).plan
    cpu.expect_count(plan, "in bfloat16", count)
    assert ("winograd" in plan) == (not bfloat16)

"""Winograd's tiles of 2 by 2, whose sums stay in registers."""

import functools
import re

import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import (
    assert_close,
    channels,
    check,
    compute,
    differentiate,
    normal,
    op,
    pick,
    placeholder,
    seeds,
)
from engine.reference_windows import conv_gradients
from engine.test_convolution import batch, check_conv, random_padding
from engine.test_convolution_locality import check_locality, rough_image, rough_kernel

pytestmark = [
    pytest.mark.skipif(_core.device() != "cpu", reason="only the CPU has small tiles"),
    pytest.mark.usefixtures("each_instruction_set", "each_team"),
]


@pytest.fixture(autouse=True)
def small_tiles(cpu):
    cpu.disable("cost_model", "large_tiles", "algebra")


def random_case(rng):
    size = [pick(rng, 3, 3, 3, 5, 7) for _ in "yx"]
    image, options = random_padding(rng, size, np.array(size) - 1)
    inner = channels(rng)
    return [batch(rng), *image, inner], [*size, inner, channels(rng)], options


def small_whole_numbers(rng, *shape):
    """bfloat16 holds their sums of 9 exactly."""
    return rng.integers(-9, 10, shape).astype(np.float32)


def rounded_conv(op, x, kernel, **options):
    return op("conv", x, kernel, bfloat16=1, **options)


def test_values_and_gradients(cpu):
    for rng in seeds(12):
        image, kernel, options = random_case(rng)
        plan = check_conv(rng, image, kernel, rng.random() < 0.7, **options)
        cpu.expect(plan, "small_tile_conv", "small_tile_input_gradient")


@pytest.mark.parametrize(
    ("image", "kernel"),
    [
        pytest.param((1, 7, 403, 20), (5, 3, 20, 9), id="several bands a line"),
        pytest.param((67, 1, 3, 5), (3, 7, 5, 33), id="many samples a band"),
        pytest.param((1, 3, 4, 150), (3, 3, 150, 170), id="threads divide the filters"),
    ],
)
def test_sizes_that_split_the_work(cpu, rng, image, kernel):
    cpu.expect(check_conv(rng, image, kernel, padding="same"), "small_tile_conv")


def check_rounded(cpu, rng, image, kernel, **options):
    x, weights = small_whole_numbers(rng, *image), small_whole_numbers(rng, *kernel)
    exact = [x.astype(float), weights.astype(float)]
    expected = reference.apply("conv", *exact, **options)
    upstream = small_whole_numbers(rng, *expected.shape)
    conv = functools.partial(rounded_conv, **options)
    result = differentiate(conv, [x], [weights], upstream, rng.random() < 0.7)
    np.testing.assert_array_equal(result.output, expected, result.plan)
    gradients = conv_gradients(*exact, upstream.astype(float), **options)
    for actual, wanted in zip(result.gradients, gradients, strict=True):
        np.testing.assert_array_equal(actual, wanted, result.plan)
    if re.search("small_tile_conv.* in bfloat16", result.plan) and tuple(kernel[:2]) == (3, 3):
        cpu.expect(result.plan, "small_tile_kernel_gradient")


def test_in_bfloat16(cpu):
    for rng in seeds(16):
        image, kernel, options = random_case(rng)
        check_rounded(cpu, rng, image, kernel, **options)


@pytest.mark.parametrize(
    ("image", "filters"),
    [
        pytest.param((2, 61, 75, 20), 9, id="several bands a sample"),
        pytest.param((701, 2, 5, 5), 33, id="more samples than the tables have"),
        pytest.param((3, 5, 5, 200), 210, id="threads divide the sums"),
    ],
)
def test_sizes_that_split_the_filters_gradient(cpu, rng, image, filters):
    check_rounded(cpu, rng, image, (3, 3, image[-1], filters), padding="same")


def test_bfloat16_rounds_less_than_twice_as_coarsely_as_a_direct_product(rng):
    x, kernel = np.maximum(normal(rng, 2, 12, 12, 32), 0), normal(rng, 3, 3, 32, 32)
    # A product of two roundings is off by 2.3e-3, as a root mean square.
    found = compute(lambda op, x: rounded_conv(op, x, kernel), x)
    assert_close(found, reference.apply("conv", x.astype(float), kernel.astype(float)), 4.6e-3)


@pytest.mark.parametrize("bfloat16", [0, 1])
@pytest.mark.parametrize(("activation", "steps_left"), [("relu", 0), ("relu6", 0), ("silu", 1)])
def test_bias_residual_and_activation(cpu, rng, bfloat16, activation, steps_left):
    x, weights = small_whole_numbers(rng, 3, 9, 21, 6), small_whole_numbers(rng, 3, 3, 6, 50) / 64
    sums = reference.apply("conv", x.astype(float), weights.astype(float))
    bias, residual = normal(rng, 50), normal(rng, *sums.shape)
    inputs = [placeholder(x), placeholder(residual, "residual")]
    y = op("add", op("add", op("conv", inputs[0], weights, bfloat16=bfloat16), bias), inputs[1])
    program = _core.Program(inputs, [op(activation, y)])
    expected = reference.apply(activation, sums + bias + residual)
    assert_close(program.run([x, residual])[0][0], expected)
    if not _core.instruction_set().startswith("amx"):
        cpu.expect_count(program.describe([x, residual]), f"add|{activation}", steps_left)


def test_a_max_pool_of_the_tiles(cpu):
    for rng in seeds(10):
        image, kernel, _ = random_case(rng)
        x = small_whole_numbers(rng, image[0], image[1] + 1, image[2] + 1, image[3])
        x[tuple(rng.integers(x.shape))] = np.nan
        weights, bias = small_whole_numbers(rng, *kernel), small_whole_numbers(rng, kernel[-1])
        pool = {"window": [2, 2], "strides": [2, 2], "padding": pick(rng, "valid", "same")}
        sums = reference.apply("conv", x.astype(float), weights.astype(float), padding="same")
        expected = reference.apply("max_pool", np.maximum(sums + bias, 0), **pool)

        pixels = placeholder(x)
        y = op("conv", pixels, weights, padding="same", bfloat16=pick(rng, 0, 1))
        program = _core.Program([pixels], [op("relu", op("add", op("max_pool", y, **pool), bias))])
        np.testing.assert_array_equal(program.run([x])[0][0], expected)
        is_padded = pool["padding"] == "same" and (x.shape[1] % 2 or x.shape[2] % 2)
        if not _core.instruction_set().startswith("amx"):
            cpu.expect_count(program.describe([x]), "with max_pool", 0 if is_padded else 1)
            cpu.expect_count(program.describe([x]), "add|relu", 0)


@pytest.mark.parametrize("trains", [False, True])
def test_a_kernel_that_two_layers_share(rng, trains):
    def twice(op, x, kernel):
        return op("conv", op("conv", x, kernel, padding="same"), kernel)

    check(twice, [normal(rng, 3, 8, 9, 5)], [normal(rng, 3, 3, 5, 5)], trains)


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_an_output_depends_only_on_its_window(cpu, name):
    for rng in seeds(6):
        size, inner = [pick(rng, 3, 3, 5, 7) for _ in "yx"], channels(rng)
        x = rough_image(rng, (pick(rng, 1, 2, 5), *rng.integers(7, 30, 2), inner))
        kernel = rough_kernel(rng, (*size, *((inner, 19) if name == "conv" else (19, inner))))
        plan = check_locality(rng, name, x, kernel, padding=pick(rng, "valid", "same"))
        cpu.expect(plan, "small_tile_conv")


def test_the_largest_numbers_do_not_overflow_on_the_way(rng):
    largest, kernel = np.finfo(np.float32).max, np.float32(rng.uniform(-1, 1, (3, 3, 4, 8)))
    x = np.full((1, 12, 12, 4), largest)
    check_locality(rng, "conv", x, kernel / 40, padding="same")
    x[:] = 0
    assert not compute(lambda op, x: op("conv", x, kernel * largest), x).any()
    x[:, ::3, ::3, 0] = largest
    check_locality(rng, "conv", x, kernel, padding="same")


def test_folded_strides_keep_their_guard(cpu, rng):
    _core.set_optimization("large_tiles", True)
    _core.set_optimization("cost_model", True)
    x = normal(rng, 4, 40, 40, 4)
    x[:, 20, 21] = np.nan
    plan = check_locality(rng, "conv", x, normal(rng, 5, 5, 4, 16), strides=[2, 2])
    cpu.expect_count(plan, "small_tile", 0)

"""The images around a BatchNormalization, stored in bfloat16."""

import functools

import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import assert_close, differentiate, integers, normal, op, pick, seeds
from engine.test_fused_normalization import ACTIVATIONS, gamma_and_beta, normalize

pytestmark = [
    pytest.mark.skipif(
        _core.device() != "cpu" or _core.instruction_set() not in ("avx512", "amx"),
        reason="only AVX-512 stores bfloat16",
    ),
    pytest.mark.usefixtures("each_team"),
]


def nearest_bfloat16(x):
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.round(fraction * 256) / 256, exponent)


def by_casts(x):
    narrow = _core.apply("cast", [x], dtype="bfloat16")
    return _core.apply("cast", [narrow], dtype="float32")


def check_rounding(function, x, weights):
    """`function` is given what rounds each image that should be stored narrow. Returns the plan."""
    exact = [each.astype(float) for each in (x, *weights)]
    expected = function(nearest_bfloat16, 0, reference.apply, *exact)
    upstream = normal(np.random.default_rng(1), *expected.shape)
    found = differentiate(functools.partial(function, lambda x: x, 1), [x], weights, upstream, True)
    # A few numbers lie so near a tie that float32 rounds them the other way.
    assert_close(found.output, expected, 2e-4, found.plan)
    cast = differentiate(functools.partial(function, by_casts, 0), [x], weights, upstream, True)
    for actual, wanted in zip(found.gradients, cast.gradients, strict=True):
        assert_close(actual, wanted, 1e-2, found.plan)
    return found.plan


def whole_numbers(rng, *shape):
    """No product of two of them rounds, but their sums do."""
    return rng.integers(-30, 31, shape).astype(np.float32)


def product(op, name, rounds, *operands, **options):
    return op(name, *operands, **options, **({"bfloat16": 1} if rounds else {}))


def inverted_residual(activation, **options):
    def apply(stored, rounds, op, x, expansion, gamma, beta, depthwise, second_gamma, second_beta):
        y = stored(product(op, "dense", rounds, x, expansion))
        y = op(activation, normalize(op, y, gamma, beta))
        y = stored(product(op, "conv", rounds, y, depthwise, groups=y.shape[-1], **options))
        return op(activation, normalize(op, y, second_gamma, second_beta))

    return apply


def check_inverted_residual(rng, activation, image, size, count, **options):
    weights = [whole_numbers(rng, image[-1], count), *gamma_and_beta(rng, count)]
    weights += [normal(rng, *size, 1, count), *gamma_and_beta(rng, count)]
    function = inverted_residual(activation, padding="same", **options)
    return check_rounding(function, whole_numbers(rng, *image), weights)


def test_depthwise_and_the_normalizations_around_it(cpu):
    for case, rng in enumerate(seeds(6)):
        image = (pick(rng, 3, 4, 10), *integers(rng, 7, 12, 2), 8)
        size, count = integers(rng, 1, 5, 2), pick(rng, 16, 19, 40)
        plan = check_inverted_residual(
            rng, ACTIVATIONS[case % 3], image, size, count, strides=integers(rng, 1, 2, 2)
        )
        cpu.expect_count(plan, "narrowing_moment_sums", 2)


@pytest.mark.parametrize("rows", [1, 2])
def test_pictures_of_several_bands_and_slices(rng, rows):
    check_inverted_residual(rng, "silu", (rows, 54, 55, 8), [3, 3], 72, strides=[2, 2])


def test_a_residual_keeps_the_gradient_wide(cpu, rng):
    def residual(stored, rounds, op, x, kernel, gamma, beta):
        y = stored(product(op, "dense", rounds, x, kernel))
        return op("relu", op("add", x, normalize(op, y, gamma, beta)))

    weights = [whole_numbers(rng, 20, 20), *gamma_and_beta(rng, 20)]
    plan = check_rounding(residual, whole_numbers(rng, 4, 5, 6, 20), weights)
    cpu.expect(plan, "narrowing_moment_sums")


@pytest.mark.parametrize("reason", ["another reader", "float32"])
def test_other_images_stay_wide(cpu, rng, reason):
    def layer(op, x, kernel, gamma, beta):
        y = product(op, "dense", reason != "float32", x, kernel)
        normalized = op("relu", normalize(op, y, gamma, beta))
        return op("multiply", normalized, y) if reason == "another reader" else normalized

    x, weights = normal(rng, 4, 5, 6, 8), [normal(rng, 8, 20), *gamma_and_beta(rng, 20)]
    plan = differentiate(layer, [x], weights, normal(rng, 4, 5, 6, 20), True).plan
    cpu.expect_count(plan, "narrowing", 0)


def test_a_nan_is_not_rounded_to_a_number(rng):
    x = normal(rng, 4, 6, 8)
    x.view(np.uint32)[1, 2, 3] = 0x7FFFFFFF
    given, (gamma, beta) = _core.input([None, 6, 8]), gamma_and_beta(rng, 16)
    y = op("dense", given, normal(rng, 8, 16), bfloat16=1)
    program = _core.Program([given], [op("relu", normalize(op, y, gamma, beta))])
    assert "narrowing" in program.describe([x])
    assert np.isnan(program.run([x])[0][0]).all()

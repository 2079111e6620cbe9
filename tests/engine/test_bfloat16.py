"""Operands that bfloat16 holds exactly must give float32's result, which is the sharpest check."""

import functools

import numpy as np
import pytest

from engine import reference
from engine.harness import assert_close, differentiate, normal, pick, seeds
from engine.reference_windows import conv_gradients

pytestmark = pytest.mark.usefixtures("each_team")


def representable(rng, *shape):
    return (normal(rng, *shape).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


def dense_gradients(x, kernel, upstream):
    return [upstream @ kernel.T, x.T @ upstream]


def check_product(rng, draw, tolerance, name, shapes, gradients_of, **options):
    x, kernel = (draw(rng, *shape) for shape in shapes)
    expected = reference.apply(name, x.astype(float), kernel.astype(float), **options)
    upstream = draw(rng, *expected.shape)

    def product(op, *operands):
        return op(name, *operands, bfloat16=1, **options)

    result = differentiate(product, [x], [kernel], upstream, rng.random() < 0.7)
    assert_close(result.output, expected, tolerance)
    exact = gradients_of(*(each.astype(float) for each in (x, kernel, upstream)))
    for actual, wanted in zip(result.gradients, exact, strict=True):
        assert_close(actual, wanted, tolerance)


ROUNDINGS = pytest.mark.parametrize(("draw", "tolerance"), [(representable, 2e-5), (normal, 5e-3)])


@ROUNDINGS
def test_dense(draw, tolerance):
    for rng in seeds(10):
        rows, inner, outer = (pick(rng, 31, 33, 64, 145, 161, 300, 513, 1100) for _ in range(3))
        shapes = [(rows, inner), (inner, outer)]
        check_product(rng, draw, tolerance, "dense", shapes, dense_gradients)


@ROUNDINGS
def test_direct_convolution(cpu, draw, tolerance):
    cpu.disable("winograd")
    for rng in seeds(8):
        groups, size = pick(rng, 1, 1, 2), pick(rng, 1, 2, 3, 5)
        inner, outer = pick(rng, 16, 24, 32, 48), pick(rng, 32, 33, 47, 80)
        options = {"groups": groups, "padding": "same", "strides": [pick(rng, 1, 2), 2]}
        image = (pick(rng, 1, 3, 10), 13, 15, groups * inner)
        shapes = [image, (size, size, inner, groups * outer)]
        gradients_of = functools.partial(conv_gradients, **options)
        check_product(rng, draw, tolerance, "conv", shapes, gradients_of, **options)

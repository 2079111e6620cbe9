"""Reductions, and ops that move elements."""

import numpy as np
import pytest

from engine import reference
from engine.harness import channels, check, check_op, compute, integers, normal, pick, seeds

pytestmark = pytest.mark.usefixtures("each_instruction_set", "each_team")


def tensor(rng):
    shape = [pick(rng, 1, 2, 5, 10), *integers(rng, 1, 5, pick(rng, 0, 1, 2))]
    return normal(rng, *shape, *pick(rng, [], *[[channels(rng)]] * 5))


def some_axes(rng, x):
    chosen = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    return [int(axis) - pick(rng, 0, x.ndim) for axis in chosen]


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod"])
def test_reductions(name):
    for rng in seeds(8):
        x = tensor(rng)
        if name == "prod":
            x = np.exp(x / 30) * np.sign(x)
        check_op(name, [x], axes=some_axes(rng, x), keepdims=pick(rng, 0, 1))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 500_000), [1]), ((500_000, 2), [0]), ((10, 100_000), [0, 1]), ((1, 300_000, 3), [1])],
)
def test_long_sums_stay_accurate(shape, axes):
    actual = compute(lambda op, x: op("mean", x, axes=axes), np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(actual, 0.1, rtol=2e-5)


def test_product_with_zeros():
    check_op("prod", [np.float32([[2, 0, 3], [0, 0, 5], [1, 2, 4]])], axes=[1])


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_reductions_keep_special_values(rng, special):
    x = normal(rng, 10, 37)
    x[[0, 3, 9], [0, 20, 36]] = x[5] = special
    for name in ("sum", "max", "min"):
        for axes in ([0], [1], [0, 1]):
            actual = compute(lambda op, x, n=name, a=axes: op(n, x, axes=a), x)
            np.testing.assert_allclose(actual, reference.apply(name, x, axes=axes), 1e-5, 1e-5)


def test_classes():
    for rng in seeds(5):
        x = tensor(rng)
        check_op("softmax", [x])
        check_op("log_softmax", [x])
        ties = np.round(x)
        np.testing.assert_array_equal(compute(lambda op, x: op("argmax", x), ties), ties.argmax(-1))
        labels = rng.integers(7, size=x.shape)
        one_hot = compute(lambda op, x: op("one_hot", x, classes=7), labels)
        np.testing.assert_array_equal(one_hot, np.eye(7)[labels])


def test_reshaping():
    for rng in seeds(5):
        x = tensor(rng)
        check_op("transpose", [x], axes=rng.permutation(x.ndim).tolist())
        check_op("reshape", [x], shape=pick(rng, [0, -1], [-1], [-1, x.shape[-1]], [1, -1]))
        axis = int(rng.integers(-x.ndim - 1, x.ndim + 1))
        check_op("expand_dims", [x], axis=axis)
        check(lambda op, x, a=axis: op("squeeze", op("expand_dims", x, axis=a), axis=a), [x])


def test_slices():
    for rng in seeds(10):
        x = tensor(rng)
        axis = some_axes(rng, x)[0]
        bounds = {
            name: int(rng.integers(-9, 9)) for name in ("start", "stop") if rng.random() < 0.5
        }
        options = {"axis": axis, "step": pick(rng, 1, 1, 2, 3, -1, -2), **bounds}
        if reference.apply("slice", x, **options).size:
            check_op("slice", [x], **options)


def test_growing():
    for rng in seeds(5):
        x = tensor(rng)
        before, after, extra = (integers(rng, 0, pick(rng, 1, 2), x.ndim) for _ in range(3))
        check_op("pad", [x], before=before, after=after, value=pick(rng, 0, -1.5))
        check_op("repeat", [x], repeats=[count + 1 for count in extra])
        axis = some_axes(rng, x)[0]
        other = x if axis % x.ndim == 0 else np.repeat(x, 2, axis)
        check_op("concatenate", [x, other + 1, x + 2], axis=axis)
        weight = normal(rng, *[pick(rng, 1, extent) for extent in x.shape[1:]])
        check(lambda op, x, weight: op("broadcast", weight, x), [x], [weight])
        shape = [-1, *x.shape[1:]]
        check(lambda op, x, weight, s=shape: op("broadcast", weight, x, shape=s), [x], [weight])

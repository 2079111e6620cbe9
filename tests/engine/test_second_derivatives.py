"""Gradients of gradients, against mixed differences of the float64 reference."""

import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import as_value, normal, op, placeholder, spoil_workspace, total

STEP = 2e-5


def check_curvature(function, arrays, weights=()):
    """With L = sum(sin(function)), checks the gradient of <gradient of L, v> for each operand."""
    rng = np.random.default_rng(3)
    operands = [*arrays, *weights]
    directions = [normal(rng, *operand.shape) for operand in operands]
    inputs = [placeholder(array) for array in (*arrays, *directions[: len(arrays)])]
    sources = [*inputs[: len(arrays)], *(as_value(_core.Variable(weight)) for weight in weights)]
    firsts = _core.gradients(total(op("sin", function(op, *sources))), sources)
    factors = [*inputs[len(arrays) :], *directions[len(arrays) :]]
    slope = as_value(0)
    for first, factor in zip(firsts, factors, strict=True):
        slope = op("add", slope, total(op("multiply", first, factor)))
    spoil_workspace()
    program = _core.Program(inputs, _core.gradients(slope, sources), training=True)
    seconds = program.run([*arrays, *directions[: len(arrays)]])[0]

    def loss(along, index, probe):
        moved = [x + along * np.float64(v) for x, v in zip(operands, directions, strict=True)]
        moved[index] = moved[index] + probe
        return np.sin(function(reference.apply, *moved)).sum()

    for index, second in enumerate(seconds):
        probe = rng.standard_normal(second.shape)
        corners = [
            a * b * loss(a * STEP, index, b * STEP * probe) for a in (1, -1) for b in (1, -1)
        ]
        error = sum(corners) / (4 * STEP**2) - np.sum(second * probe)
        assert abs(error) < 1e-3 * max(np.linalg.norm(second), 0.1), index


def check_op(name, arrays, weights=(), **attributes):
    check_curvature(lambda op, *operands: op(name, *operands, **attributes), arrays, weights)


@pytest.mark.parametrize("name", sorted(set(reference.UNARY) - {"floor", "ceil", "round", "sign"}))
def test_one_operand(rng, name):
    x = normal(rng, 3, 7)
    check_op(name, [np.abs(x) + 0.5 if name in ("log", "log1p", "sqrt", "rsqrt") else x])


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "power", "maximum", "leaky_relu", "weigh"]
)
def test_two_operands(rng, name):
    a, b = np.abs(normal(rng, 3, 7)) + 0.5, np.abs(normal(rng, 7)) + 0.5
    check_op(name, [a - 1 if name == "leaky_relu" else a], [b])


def test_a_gradient_of_zero_still_has_its_slope():
    x = _core.input([None])
    (first,) = _core.gradients(total(op("square", op("log", x))), [x])
    (second,) = _core.gradients(first, [x])
    assert _core.Program([x], [first, second]).run([np.ones(1)])[0] == [0, 2]


@pytest.mark.usefixtures("each_team")
class TestLayers:
    def test_dense(self, rng):
        check_op("dense", [normal(rng, 6, 2, 5)], [normal(rng, 5, 17) / 3])
        check_op("batch_matmul", [normal(rng, 4, 3, 5), normal(rng, 4, 5, 2)])

    @pytest.mark.parametrize("forces_winograd", [False, True])
    @pytest.mark.parametrize(
        ("image", "kernel", "options"),
        [
            ((4, 9, 4), (3, 4, 5), {"padding": "causal", "dilations": [2]}),
            ((4, 8, 8, 3), (3, 3, 3, 8), {"padding": "same"}),
            ((4, 9, 8, 2), (5, 5, 2, 4), {"padding": "same", "strides": [2, 2]}),
            ((4, 6, 6, 4), (3, 3, 1, 4), {"groups": 4}),
            ((4, 5, 5, 4), (1, 1, 4, 3), {}),
            ((2, 4, 4, 4, 2), (2, 3, 3, 2, 3), {}),
        ],
    )
    def test_convolution(self, rng, cpu, image, kernel, options, forces_winograd):
        if forces_winograd:
            cpu.disable("cost_model")
        check_op("conv", [normal(rng, *image)], [normal(rng, *kernel) / 5], **options)

    def test_transposed_convolution(self, rng):
        options = {"strides": [2, 2], "padding": "same"}
        check_op(
            "conv_transpose", [normal(rng, 4, 4, 3, 5)], [normal(rng, 4, 4, 3, 5) / 5], **options
        )

    @pytest.mark.parametrize("name", ["max_pool", "average_pool"])
    @pytest.mark.parametrize(
        ("image", "options"),
        [
            ((4, 7, 3), {"window": [2]}),
            ((4, 7, 6, 3), {"window": [3, 2], "strides": [2, 1], "padding": "same"}),
            ((2, 4, 5, 3, 2), {"window": [2, 3, 2], "strides": [1, 2, 1]}),
        ],
    )
    def test_pooling(self, rng, name, image, options):
        check_op(name, [normal(rng, *image)], **options)

    def test_batch_normalization(self, rng):
        def normalized(op, x, gamma, beta):
            return op("normalize_batch", x, gamma, beta, op("moments", x), epsilon=1e-3)

        check_curvature(normalized, [normal(rng, 6, 3, 5)], [normal(rng, 5), normal(rng, 5)])

    def test_others(self, rng):
        x = normal(rng, 4, 5, 6, 2)
        check_op("layer_normalization", [x], axes=[2, 3])
        check_op("softmax", [x])
        check_op("log_softmax", [x])
        check_op("max", [x], axes=[1])
        check_op("slice", [x], axis=2, start=1, step=2)
        check_op("resize", [x], size=[7, 4])
        check_op("repeat", [x], repeats=[1, 2, 2, 1])
        maps = np.float32([[0.9, 0.2, -1, -0.2, 0.9, 0.5]])
        check_curvature(lambda op, x: op("resample", x, maps, fill_value=0.7), [x])


def test_a_third_derivative():
    x = _core.input([None])
    y = op("tanh", x)
    for _ in range(3):
        (y,) = _core.gradients(y, [x])
    points = np.linspace(-2, 2, 9)
    t = np.tanh(points)
    found = _core.Program([x], [y]).run([points])[0][0]
    np.testing.assert_allclose(found, (1 - t**2) * (6 * t**2 - 2), atol=1e-5)

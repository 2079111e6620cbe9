"""A convolution's output depends only on its window, whichever algorithm computes it."""

import numpy as np
import pytest

from cnnkit import _core
from engine import reference_windows
from engine.harness import channels, integers, op, pick, placeholder, seeds, spoil_workspace

pytestmark = pytest.mark.usefixtures("each_instruction_set", "each_team")

MOST_ERROR = 1e-3
EXTENTS = {1: (8, 150), 2: (7, 30), 3: (4, 10)}


def rough_image(rng, shape):
    """Values on very different scales, with empty regions and codes for "no data"."""
    pixels = (*shape[:-1], 1)
    x = pick(
        rng,
        rng.standard_normal(shape),
        rng.random(shape),
        rng.choice([-1.0, 1.0], shape),
        np.broadcast_to(rng.random(pixels), shape),
        np.ones(shape),
        np.where(rng.random(pixels) < 0.7, 1, rng.standard_normal(shape)),
    )
    block = pick(rng, 1, 2, 4, 7)
    # Blocks of pixels share a scale. Steps of 10 to 1,000 put outputs on the edge of the bound.
    scales = pick(rng, 3, 10, 30, 100, 300, 1e3, 1e5, 1e9) ** -rng.integers(0, 3, pixels).astype(
        float
    )
    scales[rng.random(pixels) < pick(rng, 0, 0.3, 0.9)] = 0
    scales = scales[(slice(None), *np.ix_(*(np.arange(n) // block for n in shape[1:-1])))]
    x = (x * scales * pick(rng, 1, 1, 65535, 1e-10, 1e15)).astype(np.float32)
    for _ in range(pick(rng, 0, 1, 4)):
        place = tuple(rng.integers(shape))[: pick(rng, -1, None)]
        x[place] = pick(rng, np.nan, np.inf, -np.inf, -9999, 1e20, -1e35)
    return x


def rough_kernel(rng, shape):
    kernel = rng.standard_normal(shape)
    leaning = rng.random((*shape[:-2], 1, 1)) ** 8
    kinds = (kernel, kernel, kernel * leaning, np.abs(kernel), np.ones(shape))
    return pick(rng, *kinds).astype(np.float32)


def window_maxima(name, values, size, options):
    """The largest of `values`, one for each pixel, in each output's window."""
    taps = np.eye(np.prod(size)).reshape(*size, 1, -1)
    taps = taps.swapaxes(-1, -2) if name == "conv_transpose" else taps
    spread = getattr(reference_windows, name)(values[..., None].astype(float), taps, **options)
    return spread.max(-1, keepdims=True)


def check_locality(rng, name, x, kernel, **options):
    """Returns the plan."""
    print(name, x.shape, kernel.shape, options)
    image, weights = placeholder(x), _core.Variable(kernel)
    y = op(name, image, weights, **options)
    step = {}
    if rng.random() < 0.5:  # A kernel that changes is transformed in every step.
        loss = op("sum", op("square", weights), axes=list(range(kernel.ndim)))
        step = {"loss": loss, "variables": [weights], "optimizer": _core.Optimizer("sgd")}
    program = _core.Program([image], [y], training=bool(step), **step)
    spoil_workspace()
    actual = program.run([x])[0][0]

    finite = np.where(np.isfinite(x), x, 0).astype(float)
    expected = getattr(reference_windows, name)(finite, kernel.astype(float), **options)
    size = kernel.shape[:-2]
    is_spoiled = window_maxima(name, ~np.isfinite(x).all(-1), size, options) > 0
    largest = window_maxima(name, np.abs(finite).max(-1), size, options)
    filters = kernel.swapaxes(-1, -2) if name == "conv_transpose" else kernel
    norms = np.linalg.norm(filters.reshape(-1, filters.shape[-1]).astype(float), axis=0)
    # The bound of an empty window is 0.
    is_right = np.abs(actual - expected) <= MOST_ERROR * largest * norms
    is_right = np.where(is_spoiled, ~np.isfinite(actual), is_right)
    assert is_right.all(), f"{(~is_right).sum()} outputs, first {np.argwhere(~is_right)[0]}"
    return program.describe([x])


def check_random_case(rng, name, strided):
    rank = pick(rng, 1, 2, 2, 2, 3)
    size = integers(rng, 2, 7 if rank < 3 else 3, rank)
    strides = [*integers(rng, 1, np.minimum(size[:-1], 3), rank - 1), 2]
    paddings = ["valid", "same", "causal"][: 3 if name == "conv" else 2]
    inner, outer = channels(rng), pick(rng, 1, 5, 16, 35)
    x = rough_image(rng, (pick(rng, 1, 2, 5), *integers(rng, *EXTENTS[rank], rank), inner))
    kernel = rough_kernel(rng, (*size, *((inner, outer) if name == "conv" else (outer, inner))))
    options = {"padding": pick(rng, *paddings), "strides": strides if strided else [1] * rank}
    return check_locality(rng, name, x, kernel, **options)


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("strided", [False, True])
def test_winograd(cpu, name, strided):
    cpu.disable("cost_model")
    for rng in seeds(10):
        cpu.expect(check_random_case(rng, name, strided), "winograd_conv")


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("disabled", [(), ("winograd",)], ids=["cheapest", "direct"])
def test_other_choices(cpu, name, disabled):
    cpu.disable(*disabled)
    for rng in seeds(4):
        check_random_case(rng, name, pick(rng, False, True))


@pytest.mark.parametrize(
    ("name", "image", "kernel", "stride"),
    [
        pytest.param("conv", (1, 9, 701, 3), (3, 3, 3, 5), 1, id="several strips a line"),
        pytest.param("conv", (1, 3001, 5), (5, 5, 7), 1, id="long"),
        pytest.param("conv", (1, 12, 12, 150), (3, 3, 150, 170), 1, id="sliced"),
        pytest.param("conv_transpose", (1, 6, 6, 150), (5, 5, 42, 150), 2, id="sliced, with gaps"),
    ],
)
def test_sizes_that_split_the_work(cpu, rng, name, image, kernel, stride):
    cpu.disable("cost_model")
    options = {"padding": "same", "strides": [stride] * (len(image) - 2)}
    plan = check_locality(rng, name, rough_image(rng, image), rough_kernel(rng, kernel), **options)
    cpu.expect(plan, "winograd_conv")


def test_large_filters_that_lean_on_a_corner(cpu, rng):
    cpu.disable("cost_model")
    kernel = np.zeros((4, 4, 4, 16, 64), np.float32)
    kernel[(*rng.choice([0, 3], (3, 64)), slice(None), range(64))] = rng.standard_normal((64, 16))
    for contrast in (3, 6, 10, 20):
        scales = np.kron(rng.choice([1, contrast], (2, 3, 3, 3, 1)), np.ones((1, 5, 5, 5, 16)))
        x = (rng.choice([-1, 1], scales.shape) * scales).astype(np.float32)
        cpu.expect(check_locality(rng, "conv", x, kernel, padding="same"), "winograd_conv")


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("background", [0, 1e-7])
def test_repaired_outputs_keep_their_bias_and_relu(cpu, rng, relu, background):
    cpu.disable("cost_model")
    x = np.full((2, 12, 300, 8), background, np.float32)
    x[:, 6:] = rng.standard_normal((2, 6, 300, 8))
    x[:, 6, 6] = 1e12
    kernel, bias = (
        rng.standard_normal((3, 3, 8, 20), np.float32),
        np.linspace(-1, 1, 20, dtype="f4"),
    )
    image = placeholder(x)
    y = op("add", op("conv", image, kernel, padding="same"), bias)
    actual = _core.Program([image], [op("relu", y) if relu else y]).run([x])[0][0]

    expected = reference_windows.conv(x.astype(float), kernel.astype(float), padding="same") + bias
    expected = np.maximum(expected, 0) if relu else expected
    np.testing.assert_allclose(actual[:, :5], expected[:, :5], rtol=0, atol=10 * background)
    np.testing.assert_allclose(actual[:, 8:], expected[:, 8:], atol=1e-3)

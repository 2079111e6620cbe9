"""What is left out stays out, even if it is infinite or NaN."""

import numpy as np
import pytest

from engine.harness import assert_close, check, compute, differentiate, normal

INF = np.inf


def output_and_gradient(function, x, *others):
    """The gradient is that of the output's sum, for `x`."""
    arrays = [np.float32(each) for each in (x, *others)]
    upstream = np.ones_like(compute(function, *arrays))
    result = differentiate(function, arrays, (), upstream, trains=False)
    return result.output, result.gradients[0]


@pytest.mark.usefixtures("each_instruction_set")
def test_logistic_loss(rng):
    check(lambda op, *pair: op("logistic_loss", *pair), [normal(rng, 3, 67), normal(rng, 3, 67)])
    loss, slope = output_and_gradient(
        lambda op, logit, target: op("logistic_loss", target, logit),
        [[-INF, INF, -INF, INF, 20, 0]],
        [[0, 1, 1, 0, 1, 1]],
    )
    np.testing.assert_allclose(loss[0], [0, 0, INF, INF, np.exp(-20), np.log(2)], rtol=1e-5)
    np.testing.assert_allclose(slope[0], [0, 0, -1, 1, 0, -0.5], atol=1e-6)


@pytest.mark.parametrize("selects", ["where", "weigh"])
@pytest.mark.parametrize(
    "name",
    [
        *("abs", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "square", "sin", "cos", "erf"),
        *("softplus", "elu", "tanh", "sigmoid", "silu", "gelu", "multiply", "divide", "power"),
    ],
)
def test_what_is_left_out_has_no_gradient(name, selects):
    def function(op, x, kept):
        y = op(name, x, x) if name in ("multiply", "divide", "power") else op(name, x)
        return op("where", kept, y, 0) if selects == "where" else op("weigh", kept, y)

    y, slope = output_and_gradient(function, [[2, INF, -INF, np.nan, 0, -1]], [[1, 0, 0, 0, 0, 0]])
    assert np.isfinite([y[0, 0], slope[0, 0]]).all()
    np.testing.assert_array_equal([y[0, 1:], slope[0, 1:]], 0)


def test_a_product_that_is_left_out_has_no_gradient():
    def function(op, x, kept):
        return op("where", kept, op("prod", x, axes=[1]), 0)

    _, slope = output_and_gradient(function, [[2, 3], [INF, 1], [np.nan, 0]], [1, 0, 0])
    assert slope.tolist() == [[3, 2], [0, 0], [0, 0]]


def test_dropout_drops_infinities():
    def dropped(op, x):
        return op("dropout", x, rate=0.5, seed=1)

    kept = compute(dropped, np.ones((4, 40))) > 0
    np.testing.assert_array_equal(compute(dropped, np.full((4, 40), -INF)), np.where(kept, -INF, 0))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_resampling_reads_no_pixel_without_a_share(rng, interpolation):
    images = normal(rng, 2, 4, 5, 3)
    images[0, 1, 2], images[1, 3, 0] = -INF, np.nan
    options = {"interpolation": interpolation, "fill_value": INF}
    flipped = compute(lambda op, x: op("resample", x, [[1, 0, 0, 0, -1, 4]], **options), images)
    np.testing.assert_array_equal(flipped, images[:, :, ::-1])


def test_pooling_of_minus_infinity():
    x = np.float32([-INF, -INF, -INF, 2, -INF]).reshape(1, 5, 1)
    y, slope = output_and_gradient(lambda op, x: op("max_pool", x, window=[2], padding="same"), x)
    assert y.ravel().tolist() == [-INF, 2, -INF]
    assert slope.ravel().tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize(("name", "third"), [("add", -INF), ("multiply", INF)])
def test_an_infinite_constant_after_a_product(rng, name, third):
    x, kernel, operand = normal(rng, 9, 6), normal(rng, 6, 3), np.float32([1, 2, third])
    found = compute(lambda op, x: op(name, op("dense", x, kernel), operand), x)
    np.testing.assert_allclose(found, getattr(np, name)(x @ kernel, operand), atol=1e-5)


@pytest.mark.parametrize("activated", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("categorical_crossentropy", {}),
        ("categorical_crossentropy", {"label_smoothing": 0.2}),
        ("sparse_categorical_crossentropy", {}),
        ("sparse_categorical_crossentropy", {"label_smoothing": 0.2, "ignore_class": 1}),
        ("categorical_focal_crossentropy", {}),
    ],
)
def test_a_masked_class_is_as_good_as_absent(rng, name, options, activated):
    def loss(op, logits, targets):
        scores = op("softmax", logits) if activated else logits
        return op(name, targets, scores, from_logits=int(not activated), **options)

    logits, labels = normal(rng, 8, 3), np.arange(8) % 3
    sparse = name.startswith("sparse")
    expected = output_and_gradient(loss, logits, labels if sparse else np.eye(3)[labels])
    masked = np.c_[logits, np.full(8, -INF)]
    found = output_and_gradient(loss, masked, labels if sparse else np.eye(4)[labels])
    assert_close(found[0], expected[0])
    assert_close(found[1], np.c_[expected[1], np.zeros(8)])


def test_a_masked_softmax_may_be_the_target(rng):
    def entropy(op, logits):
        return op("categorical_crossentropy", op("softmax", logits), logits, from_logits=1)

    logits = normal(rng, 5, 3)
    expected = output_and_gradient(entropy, logits)
    found = output_and_gradient(entropy, np.c_[logits, np.full(5, -INF)])
    assert_close(found[0], expected[0])
    assert_close(found[1], np.c_[expected[1], np.zeros(5)])


def test_other_losses_of_infinite_scores():
    def loss(name, targets, scores):
        return compute(lambda op, t, p: op(name, t, p), np.float32(targets), np.float32(scores))

    assert loss("categorical_hinge", [[1, 0, 0]], [[1, 0.5, -INF]]) == 0.5
    assert loss("hinge", [[0, 1]], [[-INF, INF]]) == 0
    assert loss("log_cosh", [[0], [0]], [[-INF], [INF]]).tolist() == [INF, INF]

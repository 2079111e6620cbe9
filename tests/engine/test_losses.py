"""Each loss and accuracy against its formula, in float64."""

import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import assert_close, check, compute, normal, op, placeholder

SHAPE = (6, 3, 7)
CLASSES = np.eye(SHAPE[-1])


def binary_terms(t, p):
    return -t * np.log(p) - (1 - t) * np.log(1 - p)


def hinge_terms(t, p):
    return np.maximum(0, 1 - (2 * t - 1) * p)


def huber(t, p, delta):
    size = np.abs(p - t)
    return np.where(size < delta, size**2 / 2, delta * (size - delta / 2)).mean(-1)


def kl_divergence(t, p):
    t = np.maximum(t, 1e-7)
    return (t * np.log(t / p)).sum(-1)


def binary_focal(t, p, gamma):
    return (np.abs(t - p) ** gamma * binary_terms(t, p)).mean(-1)


def categorical(t, p, label_smoothing=0):
    return -((t * (1 - label_smoothing) + label_smoothing / t.shape[-1]) * np.log(p)).sum(-1)


def binary(t, p, label_smoothing=0):
    return binary_terms(t * (1 - label_smoothing) + label_smoothing / 2, p).mean(-1)


def sparse(labels, p, ignore_class=None):
    return categorical(CLASSES[labels.astype(int)], p) * (labels != ignore_class)


def dice(t, p, axes):
    return 1 - 2 * (t * p).sum(tuple(axes)) / ((t + p).sum(tuple(axes)) + 1e-7)


# Each with the activation that makes its predictions, and its options.
LOSSES = {
    "binary_crossentropy": (binary, "sigmoid", {"label_smoothing": 0.2}),
    "categorical_crossentropy": (categorical, "softmax", {"label_smoothing": 0.2}),
    "sparse_categorical_crossentropy": (sparse, "softmax", {"ignore_class": 2}),
    "binary_focal_crossentropy": (binary_focal, "sigmoid", {"gamma": 1.5}),
    "categorical_focal_crossentropy": (
        lambda t, p: categorical(t * (1 - p) ** 2, p),
        "softmax",
        {},
    ),
    "mean_squared_error": (lambda t, p: ((t - p) ** 2).mean(-1), "gelu", {}),
    "mean_absolute_error": (lambda t, p: np.abs(t - p).mean(-1), "gelu", {}),
    "mean_absolute_percentage_error": (
        lambda t, p: 100 * (np.abs(t - p) / np.maximum(t, 1e-7)).mean(-1),
        "gelu",
        {},
    ),
    "mean_squared_logarithmic_error": (
        lambda t, p: (np.log((1 + t) / (1 + p)) ** 2).mean(-1),
        "exp",
        {},
    ),
    "log_cosh": (lambda t, p: np.log(np.cosh(p - t)).mean(-1), "gelu", {}),
    "poisson": (lambda t, p: (p - t * np.log(p + 1e-7)).mean(-1), "exp", {}),
    "kl_divergence": (kl_divergence, "softmax", {}),
    "huber": (huber, "gelu", {"delta": 0.7}),
    "hinge": (lambda t, p: hinge_terms(t, p).mean(-1), "negative", {}),
    "squared_hinge": (lambda t, p: (hinge_terms(t, p) ** 2).mean(-1), "negative", {}),
    "categorical_hinge": (
        lambda t, p: np.maximum(0, ((1 - t) * p).max(-1) - (t * p).sum(-1) + 1),
        "negative",
        {},
    ),
    "dice": (dice, "sigmoid", {"axes": [1, 2]}),
}


def targets_for(name, labels):
    return labels.astype(float) if name.startswith("sparse") else CLASSES[labels]


@pytest.mark.parametrize("hides_logits", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_losses(rng, name, hides_logits):
    formula, activation, options = LOSSES[name]
    targets = targets_for(name, rng.integers(SHAPE[-1], size=SHAPE[:-1]))

    def loss(op, logits):
        p = op(activation, logits)
        if op is reference.apply:
            return formula(targets, p, **options)
        return op(name, targets, op("multiply", p, 1) if hides_logits else p, **options)

    check(loss, [normal(rng, *SHAPE)])


def test_confident_mistakes_cost_their_whole_logit():
    logits, targets = np.array([[200.0, -100.0]]), np.array([[0, 1]])
    for name, activation, expected in [("categorical", "softmax", 300), ("binary", "sigmoid", 150)]:

        def loss(op, t, x, name=name, activation=activation):
            return op(f"{name}_crossentropy", t, op(activation, x))

        assert_close(compute(loss, targets, logits), [expected])


def test_a_linear_output_is_refused_unless_it_mixes_probabilities():
    x, kernel = placeholder(np.zeros((1, 4))), _core.Variable(np.eye(4))
    linear, mixed = op("dense", x, kernel), op("dense", op("sigmoid", x), kernel)
    with pytest.raises(ValueError, match="from_logits=True"):
        op("binary_crossentropy", x, linear)
    assert op("binary_crossentropy", x, linear, allow_linear=1).shape == (None,)
    assert op("binary_crossentropy", x, mixed).shape == (None,)


def test_accuracies(rng):
    scores, labels = normal(rng, *SHAPE), rng.integers(SHAPE[-1], size=SHAPE[:-1])
    better = (scores > np.take_along_axis(scores, labels[..., None], -1)).sum(-1)
    for name, options, expected in [
        ("binary_accuracy", {"threshold": 0.2}, (scores > 0.2) == CLASSES[labels]),
        ("categorical_accuracy", {}, better == 0),
        ("sparse_categorical_accuracy", {}, better == 0),
        ("top_k_categorical_accuracy", {"k": 3}, better < 3),
        ("sparse_top_k_categorical_accuracy", {}, better < 5),
    ]:
        arrays = targets_for(name, labels), scores
        actual = compute(lambda op, t, p, n=name, o=options: op(n, t, p, **o), *arrays)
        np.testing.assert_array_equal(actual, expected, err_msg=name)


@pytest.mark.parametrize("from_logits", [0, 1])
def test_there_may_be_a_class_for_each_row(from_logits):
    x = _core.input([None, None])
    options = {"from_logits": from_logits, "label_smoothing": 0.5}
    loss = op("categorical_crossentropy", op("equal", x, 0.6), x, **options)
    scores = np.where(np.eye(3), 0.6, 0.2)
    logs = scores - np.log(np.exp(scores).sum(1)) if from_logits else np.log(scores)
    expected = -((np.eye(3) / 2 + 1 / 6) * logs).sum(1)
    assert_close(_core.Program([x], [loss]).run([scores])[0][0], expected)

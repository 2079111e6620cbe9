"""Metrics on NaN, infinities and void labels."""

import numpy as np
import pytest

import cnnkit
from cnnkit import layers, losses, metrics

NAN, INF = np.nan, np.inf


def compiled(width, activation, loss, chosen):
    model = cnnkit.Sequential([cnnkit.Input((width,)), layers.Activation(activation)])
    model.compile(loss=loss, metrics=chosen)
    return model


def both_ways(make, y, scores, loss):
    """The metric's value, which is the same alone and in a model."""
    y, scores = np.array(y, float), np.array(scores, float)
    alone = make()(y, scores)
    in_model = compiled(scores.shape[1], None, loss, [make()]).test_on_batch(scores, y)[1]
    np.testing.assert_allclose(in_model, alone)
    return alone


@pytest.mark.parametrize(
    ("make", "sparse"),
    [
        (metrics.CategoricalAccuracy, False),
        (metrics.SparseCategoricalAccuracy, True),
        (lambda: metrics.TopKCategoricalAccuracy(2), False),
        (lambda: metrics.SparseTopKCategoricalAccuracy(2), True),
        (lambda: metrics.Recall(top_k=2), False),
        (lambda: metrics.F1Score("micro"), False),
    ],
)
@pytest.mark.parametrize(
    ("row", "is_right"),
    [
        ([NAN, NAN, NAN], False),
        ([NAN, 1, 2], False),
        ([3, 1, NAN], False),
        ([-INF, -INF, -INF], False),
        ([-INF, 1, -INF], False),
        ([1, 2, INF], False),
        ([INF, 1, -INF], True),
        ([-5, -INF, -INF], True),
    ],
)
def test_ranking_class_zero(make, sparse, row, is_right):
    y = [0] if sparse else [[1, 0, 0]]
    assert both_ways(make, y, [row], lambda y_true, y_pred: y_pred) == is_right


@pytest.mark.parametrize("row", [[NAN, 0, 0], [INF, 0, 0], [-INF, -INF, -INF]])
def test_a_softmax_that_is_nan_is_wrong(row):
    chosen = ["accuracy", metrics.SparseTopKCategoricalAccuracy(3), "recall"]
    model = compiled(3, "softmax", "sparse_categorical_crossentropy", chosen)
    x = np.array([row, [9, 0, 0]])
    assert np.isnan(model.predict_on_batch(x)[0]).all()
    assert model.test_on_batch(x, np.zeros(2))[1:] == [0.5] * 3


def test_a_nan_target_is_never_met():
    assert metrics.CategoricalAccuracy()([[NAN, NAN]], [[0.9, 0.1]]) == 0
    assert metrics.TruePositives()([NAN], [0.9]) == 0
    assert np.isnan(metrics.AUC()([NAN, 0], [0.9, 0.1]))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (metrics.BinaryAccuracy, 0.5),
        (metrics.TruePositives, 1),
        (metrics.TrueNegatives, 1),
        (metrics.FalsePositives, 1),
        (metrics.FalseNegatives, 1),
        (lambda: metrics.Precision([0.2, 0.8]), [0.5, 0.5]),
        (metrics.F1Score, [0.5]),
        (metrics.AUC, NAN),
    ],
)
def test_nan_is_on_the_wrong_side(make, expected):
    found = both_ways(make, [[0], [1], [0], [1]], [[NAN], [NAN], [-INF], [INF]], "mse")
    np.testing.assert_equal(np.asarray(found), expected)


def test_what_weighs_nothing_may_be_nan():
    arguments = [[0], [1], [1]], [[0], [1], [NAN]], [1, 1, 0]
    assert metrics.AUC()(*arguments) == metrics.Recall()(*arguments) == 1
    assert (
        metrics.RootMeanSquaredError()(*arguments) == metrics.MeanAbsoluteError()(*arguments) == 0
    )
    assert metrics.Sum()([2, INF], [1, 0]) == 2


def test_infinite_and_huge_logits_keep_their_rank():
    loss = losses.SparseCategoricalCrossentropy(from_logits=True)
    model = compiled(2, None, loss, ["auc", "recall"])
    x = np.array([[0, -INF], [0, 50], [0, 60], [0, INF], [-INF, 0]])
    assert model.test_on_batch(x, np.array([0, 0, 1, 1, 1]))[1:] == [1, 1]


@pytest.mark.parametrize("void", [-1, 255])
def test_every_metric_takes_the_label_that_the_loss_ignores(rng, void):
    accuracies = ["accuracy", metrics.SparseTopKCategoricalAccuracy(1)]
    others = ["precision", "auc", metrics.TrueNegatives(), metrics.F1Score("macro")]
    others.append("sparse_categorical_crossentropy")
    loss = losses.SparseCategoricalCrossentropy(ignore_class=void)
    model = compiled(2, "softmax", loss, others + accuracies)
    x, y = rng.normal(size=(40, 2)), rng.integers(2, size=40)
    expected = np.array(model.test_on_batch(x[:30], y[:30]))
    expected[-len(accuracies) :] *= 30 / 40
    y[30:] = void
    np.testing.assert_allclose(model.test_on_batch(x, y), expected, rtol=1e-5)

import json

import numpy as np
import pytest

from cnnkit import callbacks, losses, metrics, ops
from training_helpers import pass_through

LOGITS = np.array([[2, 0.3, -1], [-1, 0.2, 3], [1, -2, -3], [-2, 1, -1]])


def scored(model, x, y):
    return model.evaluate(x, np.asarray(y), batch_size=3, verbose=0)[1:]


@pytest.mark.parametrize(
    ("activation", "loss"),
    [("sigmoid", "bce"), (None, losses.BinaryCrossentropy(from_logits=True))],
)
def test_accuracy_is_by_element_only_for_multi_label_targets(activation, loss):
    model = pass_through(3, activation, loss=loss, metrics=["accuracy"])
    one_hot = np.eye(3)[[0, 2, 0, 0]]
    assert scored(model, LOGITS, one_hot) == [0.75]
    assert scored(model, LOGITS, [[1, 1, 0], [0, 1, 1], [1, 0, 0], [0, 1, 1]]) == pytest.approx(
        [11 / 12]
    )
    # A later batch that happens to have one label a row does not change the metric's meaning.
    assert scored(model, LOGITS, one_hot) == pytest.approx([8 / 12])


def test_accuracy_of_a_softmax_is_by_class_under_any_loss():
    model = pass_through(3, "softmax", loss="binary_crossentropy", metrics=["acc"])
    assert scored(model, LOGITS, np.eye(3)[[0, 2, 0, 0]]) == [0.75]


@pytest.mark.parametrize("loss", [losses.BinaryCrossentropy(from_logits=True), "hinge"])
def test_logits_are_cut_at_zero(loss):
    chosen = ["accuracy", "binary_accuracy", metrics.BinaryAccuracy(threshold=0), "recall"]
    chosen += [metrics.Precision(thresholds=0), metrics.F1Score(average="macro")]
    model = pass_through(1, loss=loss, metrics=chosen)
    no = -1 if loss == "hinge" else 0
    assert scored(model, np.array([[0.2], [0.4], [-0.1], [2]]), [1, 1, no, 1]) == [1] * 6


def test_a_linear_output_without_logits_is_cut_at_one_half():
    model = pass_through(1, loss="mse", metrics=["accuracy"])
    assert scored(model, np.array([[0.2], [0.7]]), [0, 1]) == [1]


def test_exact_accuracy_on_scores_raises():
    with pytest.raises(ValueError, match='"accuracy"'):
        scored(
            pass_through(1, "sigmoid", loss="bce", metrics=[metrics.Accuracy()]),
            np.ones((2, 1)),
            [1, 1],
        )
    assert metrics.Accuracy()([1, 2, 3, 4], [0, 2, 3, 4]) == 0.75


@pytest.mark.parametrize("sparse", [False, True])
def test_a_two_unit_softmax_scores_class_one(sparse, rng):
    reference = pytest.importorskip("sklearn.metrics")
    x = rng.normal(size=(200, 2))
    y = (x[:, 1] - x[:, 0] + rng.normal(size=200) > 1).astype(int)
    chosen = [metrics.Precision(), metrics.Recall(), metrics.AUC(), metrics.Precision(class_id=0)]
    loss = "sparse_categorical_crossentropy" if sparse else "categorical_crossentropy"
    model = pass_through(2, "softmax", loss=loss, metrics=chosen)
    scores, targets = model.predict_on_batch(x), y if sparse else np.eye(2)[y]
    expected = [
        reference.precision_score(y, scores.argmax(1)),
        reference.recall_score(y, scores.argmax(1)),
        reference.roc_auc_score(y, scores[:, 1]),
        reference.precision_score(y, scores.argmax(1), pos_label=0),
    ]
    assert scored(model, x, targets) == pytest.approx(expected)
    assert model.metrics_names == ["loss", "precision", "recall", "auc", "precision_1"]
    assert metrics.Precision()(targets, scores) == pytest.approx(expected[0])


def test_two_sigmoid_units_are_both_scored():
    model = pass_through(2, "sigmoid", loss="bce", metrics=["recall"])
    assert scored(model, np.array([[1, 1], [-1, 1]]), np.ones((2, 2))) == [0.75]


@pytest.mark.parametrize("limit", [2**22, 3000])
@pytest.mark.parametrize("offset", [-9, 0, 9])
def test_auc_agrees_with_scikit_learn(limit, offset, rng, monkeypatch):
    reference = pytest.importorskip("sklearn.metrics")
    monkeypatch.setattr("cnnkit.metrics.auc.EXACT_SCORES", limit)
    monkeypatch.setattr("cnnkit.training.scorer._MOST_SAMPLES", 4000)
    y, weights = rng.random(20000) < 0.02, rng.random(20000)
    x = (rng.normal(size=20000) + 2 * y + offset)[:, None]
    model = pass_through(
        1,
        "sigmoid",
        loss="bce",
        metrics=[metrics.AUC(), metrics.AUC(curve="PR")],
        weighted_metrics=["AUC"],
    )
    scores = model.predict(x, 500, 0)[:, 0]
    expected = [
        reference.roc_auc_score(y, scores),
        reference.average_precision_score(y, scores),
        reference.roc_auc_score(y, scores, sample_weight=weights),
    ]
    assert model.evaluate(x, y, 500, 0, weights)[1:] == pytest.approx(expected, abs=1e-4)


def test_auc_is_exact_at_the_end_of_an_epoch_with_batch_callbacks(rng):
    x, y = rng.normal(size=(100, 1)), rng.random(100) < 0.5
    model = pass_through(1, "sigmoid", loss="bce", metrics=["auc"])
    seen = []
    hook = callbacks.LambdaCallback(on_test_batch_end=lambda batch, logs: seen.append(logs["auc"]))
    assert model.evaluate(x, y, 2, 0, callbacks=[hook])[1] == model.test_on_batch(x, y)[1]
    assert len(seen) == 50


@pytest.mark.parametrize(("options", "expected"), [({}, 1.0), ({"num_thresholds": 200}, 0.5)])
def test_a_config_remembers_whether_auc_has_fixed_thresholds(options, expected):
    metric = metrics.deserialize(json.loads(json.dumps(metrics.serialize(metrics.AUC(**options)))))
    assert metric([0, 0, 1], [0.001, 0.002, 0.003]) == expected


def test_a_metric_alone_accumulates_until_reset():
    mean, total = metrics.Mean(), metrics.Sum()
    for metric in (mean, total):
        assert metric.result().numpy() == 0
        metric.update_state([1, 3])
        metric.update_state([[5, 7]], sample_weight=[2])
    assert (mean.result(), total.result()) == (4, 28)
    mean.reset_state()
    assert mean(2.5) == 2.5


def test_a_users_stateful_metric_sees_every_batch():
    class Positives(metrics.Metric):
        def __init__(self, name="positives"):
            super().__init__(name=name)
            self.count = self.add_variable(shape=(), initializer="zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.count.assign_add(ops.sum(y_true * (y_pred > 0)))

        def result(self):
            return self.count

    class FlippedRecall(metrics.Recall):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true, -y_pred, sample_weight)

    model = pass_through(3, loss="mse", metrics=[Positives(), FlippedRecall()])
    for _ in range(2):
        assert scored(model, LOGITS, np.ones((4, 3))) == [6, 0.5]

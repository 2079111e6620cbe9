"""Metrics and losses as users write them for Keras."""

import numpy as np
import pytest

import cnnkit
from cnnkit import layers, losses, metrics, ops
from training_helpers import pass_through

X, Y = np.array([[1.0], [2], [3], [5]]), np.array([1, 2, 3, 4])


class MeanOf(metrics.Metric):
    def __init__(self, function, name="mean_of"):
        super().__init__(name=name, dtype="float64")
        self.function = function
        self.total = cnnkit.Variable(0.0, trainable=False)
        self.rows = self.add_weight(name="rows", initializer="zeros", dtype="int32")
        self.parts = {"sum": metrics.Sum()}

    def update_state(self, y_true, y_pred, sample_weight):
        values = self.function(y_true, y_pred)
        self.total.assign(self.total.value + ops.sum(values))
        self.rows.assign_add(ops.shape(y_pred)[0])
        self.parts["sum"].update_state(values)

    def result(self):
        return {"mean": self.total.value / self.rows.value, "sum": self.parts["sum"].result()}


@pytest.mark.parametrize(
    "errors",
    [
        lambda y_true, y_pred: ops.abs(y_true - y_pred),
        lambda y_true, y_pred: ops.abs(y_true - y_pred[:, 0]),
        lambda y_true, y_pred: ops.abs(y_true[:, None] - y_pred),
        lambda y_true, y_pred: ops.abs(y_true[:, 0] - y_pred[:, 0]),
        lambda y_true, y_pred: ops.abs(ops.ravel(y_true) - ops.ravel(y_pred)),
        lambda y_true, y_pred: ops.abs(y_true[..., 0] - y_pred[..., 0]),
        lambda y_true, y_pred: ops.abs(ops.mean(y_true, -1) - ops.mean(y_pred, -1)),
        lambda y_true, y_pred: losses.mean_absolute_error(y_true, y_pred) * (y_true > 3),
    ],
)
def test_each_sample_meets_only_its_own_target(errors):
    class Own(losses.Loss):
        def call(self, y_true, y_pred):
            return errors(y_true, y_pred)

    model = pass_through(1, loss=Own(), metrics=[errors, MeanOf(errors)])
    expected = {"loss": 0.25, "lambda": 0.25, "mean": 0.25, "sum": 1}
    for _ in range(2):
        assert model.evaluate(X, Y, batch_size=2, verbose=0, return_dict=True) == expected
    assert model.get_metrics_result() == expected


@pytest.mark.parametrize(
    "errors",
    [
        lambda y_true, y_pred: np.abs(np.asarray(y_true) - np.asarray(y_pred)),
        lambda y_true, y_pred: ops.ones((len(y_true), 1)) * ops.abs(y_true - y_pred),
        lambda y_true, y_pred: ops.ones(len(y_true)) * ops.abs(y_true - y_pred[:, 0]),
    ],
)
def test_a_metric_may_treat_its_batch_as_arrays(errors):
    model = pass_through(1, loss="mse", metrics=[MeanOf(errors)])
    assert model.evaluate(X, Y, verbose=0, return_dict=True)["sum"] == 1


def test_targets_keep_an_axis_that_the_output_lacks():
    model = cnnkit.Sequential([cnnkit.Input((1,)), layers.Reshape(())])
    model.compile(loss="mse", metrics=[lambda y_true, y_pred: ops.abs(y_true[..., 0] - y_pred)])
    assert model.test_on_batch(X, Y[:, None]) == [0.25, 0.25]


def test_a_metric_remembers_only_real_batches():
    class Collected(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.batches, self.predictions = 0, []

        def update_state(self, y_true, y_pred):
            self.batches += 1
            self.predictions.append(y_pred)

        def result(self):
            return np.concatenate(self.predictions).sum() / self.batches

    assert pass_through(1, loss="mse", metrics=[Collected()]).test_on_batch(X, Y)[1] == X.sum()


@pytest.mark.parametrize("argument", ["metrics", "weighted_metrics"])
@pytest.mark.parametrize("axis", [-1, 1])
def test_a_loss_object_is_a_metric(rng, argument, axis):
    loss = losses.SparseCategoricalCrossentropy(True, -1, "mean_with_sample_weight", axis=axis)
    model = cnnkit.Sequential([cnnkit.Input((3, 3, 3)), layers.Identity()])
    model.compile(loss=loss, **{argument: [loss]})
    x, y = rng.normal(size=(4, 3, 3, 3)), rng.integers(-1, 3, (4, 3, 3))
    weights = rng.random(y.shape) if argument == "weighted_metrics" else None
    np.testing.assert_allclose(model.test_on_batch(x, y, weights), loss(y, x, weights), rtol=1e-5)


def test_a_crossentropy_metric_follows_the_axis_of_the_loss(rng):
    model = cnnkit.Sequential([cnnkit.Input((3, 3)), layers.Softmax(axis=1)])
    model.compile(loss=losses.CategoricalCrossentropy(axis=1), metrics=["categorical_crossentropy"])
    y = np.eye(3)[rng.integers(3, size=(4, 3))].swapaxes(1, 2)
    loss, metric = model.test_on_batch(rng.normal(size=y.shape), y)
    assert metric == pytest.approx(loss)


def test_a_metrics_variables():
    metric = MeanOf(ops.subtract)
    metric.update_state(X, X / 2, None)
    assert [each.numpy().item() for each in metric.variables] == [4, 5.5]
    assert metric.rows.value.numpy().dtype == "int32"


def test_a_layers_weight_is_no_state_of_a_metric_that_watches_it():
    metric, kernel = MeanOf(ops.subtract), pass_through(1).weights[0]
    metric.watched = kernel
    metric.reset_state()
    assert kernel.value == 1


def test_a_weights_value_in_a_layer():
    class Scale(layers.Layer):
        def build(self, input_shape):
            self.factor = self.add_weight((), "ones")

        def call(self, inputs):
            return inputs * self.factor.value, self.factor

    x = cnnkit.Input((1,))
    model = cnnkit.Model(x, ops.add(*Scale()(x)))
    assert model.gradients(X, wrt="weights") == [X.sum() + len(X)]


def test_the_root_mean_square_counts_elements():
    metric = metrics.RootMeanSquaredError()
    metric.update_state([0, 0, 0], [0, 0, 0])
    assert metric(0, 4) == 2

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

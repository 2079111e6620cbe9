"""Models with several outputs: what goes to which, and the order of their results."""

import numpy as np
import pytest

import cnnkit

X = np.ones((4, 1))


def scaled(arrange):
    inputs = cnnkit.Input((1,))
    parts = [cnnkit.layers.Rescaling(n, name=name)(inputs) for n, name in ((2, "z"), (3, "a"))]
    return cnnkit.Model(inputs, arrange(*parts))


def test_losses_keep_their_order_and_metrics_go_by_name():
    model = scaled(lambda z, a: [z, a])
    model.compile(loss="mse", metrics=[["mae"], ["mae"]])
    assert model.metrics_names == ["loss", "z_loss", "a_loss", "a_mae", "z_mae"]
    assert model.evaluate(X, [0 * X, 0 * X]) == [13, 4, 9, 3, 2]


def test_the_keys_of_a_metric_that_gives_a_dict_come_last():
    class Pair(cnnkit.metrics.Metric):
        def update_state(self, y_true, y_pred, sample_weight=None):
            self.seen = len(y_true)

        def result(self):
            return {"rows": self.seen, "half": self.seen / 2}

    model = scaled(lambda z, a: a)
    model.compile(loss="mse", metrics=[Pair(), "mae"])
    assert model.evaluate(X, 0 * X) == [9, 3, 2, 4]
    assert model.metrics_names == ["loss", "mae", "half", "rows"]


def test_a_list_of_losses_for_a_dict_says_where_each_goes():
    model = scaled(lambda z, a: {"z": z, "a": a})
    model.compile(loss=["mse", "mae"])
    with pytest.warns(UserWarning, match=r"outputs \['a', 'z'\] in that order"):
        assert model.evaluate(X, {"z": 0 * X, "a": 0 * X}) == [11, 2, 9]


def test_losses_and_targets_may_be_nested_as_the_outputs_are():
    model = scaled(lambda z, a: {"one": z, "both": [z, a]})
    model.compile(loss={"one": "mae", "both": ["mse", "mae"]})
    assert model.evaluate(X, {"one": X, "both": [0 * X, -X]})[0] == 1 + 4 + 4

"""Results by position and by name, beside Keras's."""

import numpy as np
import pytest

import cnnkit

NAMES = ("size", "age", "mid")
LOSSES = ["mse", "mae", "huber"]
NAMED = dict(zip(NAMES, LOSSES, strict=True))
FORMS = [
    ("one", {"loss": "mse", "metrics": ["mse", "mape"], "weighted_metrics": ["mae"]}),
    ("one", {"loss": "mse", "metrics": [["mse"], ["mae"]]}),
    ("list", {"loss": LOSSES, "metrics": [["mape"], ["mse", "mae"], []]}),
    ("list", {"loss": NAMED, "metrics": {"mid": "mae"}, "weighted_metrics": {"mid": "mae"}}),
    ("list", {"loss": [None, "mse", None], "metrics": {"size": "mae"}}),
    ("list", {"loss": ["mae", None, "mse"], "loss_weights": [2.0, 1.0, 3.0]}),
    ("dict", {"loss": "mse", "metrics": {"size": "mae", "age": "mape"}}),
    ("dict", {"loss": {"mid": "mse", "size": "mae", "age": "mse"}}),
    ("dict", {"loss": {"mid": "mse"}}),
    ("subclass", {"loss": LOSSES, "metrics": [["mse"], ["mape"], ["mae"]]}),
]


def results(library, form, options):
    inputs = library.Input((2,))
    outputs = [
        library.layers.Dense(1, kernel_initializer="ones", name=name)(inputs) for name in NAMES
    ]
    x = np.ones((4, 2), "float32")
    y = [np.full((4, 1), value, "float32") for value in (5, 9, 17)]
    if form == "dict":
        outputs, y = (dict(zip(NAMES, each, strict=True)) for each in (outputs, y))
    elif form == "one":
        outputs, y = outputs[0], y[0]
    model = inner = library.Model(inputs, outputs)
    if form == "subclass":

        class Outer(library.Model):
            def call(self, inputs):
                return self.inner(inputs)

        model = Outer()
        model.inner = inner
    model.compile(library.optimizers.SGD(0.0), **options)
    history = model.fit(x, y, validation_data=(x, y), verbose=0).history
    logs = model.evaluate(x, y, verbose=0, return_dict=True)
    listed = [model.evaluate(x, y, verbose=0), model.test_on_batch(x, y)]
    return model, list(history), logs, np.array([*listed, model.train_on_batch(x, y)])


@pytest.mark.parametrize(("form", "options"), FORMS)
def test_results_come_in_the_same_order(keras, form, options):
    model, history, logs, listed = results(cnnkit, form, options)
    _, their_history, their_logs, their_listed = results(keras, form, options)
    assert (history, list(logs)) == (their_history, list(their_logs))
    np.testing.assert_allclose(listed, their_listed, rtol=1e-5)
    assert [logs[name] for name in model.metrics_names] == np.ravel(listed[0]).tolist()

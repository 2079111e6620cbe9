"""A DataFrame's columns, at every way into a model."""

import copy
import warnings

import numpy as np
import pytest

import cnnkit
from cnnkit import layers
from training_helpers import labelled, small_model

pandas = pytest.importorskip("pandas")
X, Y = labelled()


def table(columns="abcde"):
    return pandas.DataFrame(X, columns=list(columns))


def fitted(frame, model=None):
    model = model or small_model(1, None)
    model.compile("sgd", "mse")
    model.fit(frame, Y, verbose=0)
    return model


class Subclassed(cnnkit.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1)

    def call(self, inputs):
        return self.dense(inputs)


@pytest.mark.parametrize("make", [lambda: None, Subclassed])
@pytest.mark.parametrize("names", ["abcde", range(2020, 2025)])
def test_every_call_goes_by_name(make, names):
    model = fitted(table(names), make())
    other = table(names).iloc[:, ::-1].assign(note="text")
    for each in (model, copy.deepcopy(model)):
        for run in (each, each.predict, each.predict_on_batch, each.gradients):
            assert np.array_equal(run(other), run(X))


@pytest.mark.parametrize("names", [range(5), range(1, 6)])
def test_columns_that_pandas_numbered_go_by_position(names):
    backwards = table(names).iloc[:, ::-1]
    for model in (fitted(table(names)), fitted(table())):
        assert np.array_equal(model.predict(backwards), model.predict(X[:, ::-1]))


def test_a_window_that_has_slid_goes_by_position_with_one_warning():
    model = fitted(table())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for names in ("bcdef", "cdefg", "vwxyz"):
            assert np.array_equal(model.predict(table(names)), model.predict(X))
    assert [(each.filename, "by position" in str(each.message)) for each in caught] == [
        (__file__, True)
    ]
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['a'\]"):
        model.predict(table("fedcb"))


def test_frames_in_a_dict_keep_their_own_columns():
    inputs = [cnnkit.Input((5,), name=name) for name in ("right", "left")]
    model = cnnkit.Model(inputs, layers.Dense(1)(layers.concatenate(inputs)))
    fitted({"right": table(), "left": table("vwxyz")}, model)
    right, left = table().iloc[:, ::-1], table("vwxyz").iloc[:, ::-1]
    for given in ([right, left], {"left": left, "right": right}):
        assert np.array_equal(model.predict(given), model.predict([X, X]))


def test_adapt_and_fit_agree_on_the_order():
    backwards = table().iloc[:, ::-1]
    scaling = layers.Normalization()
    scaling.adapt([table()[:20], backwards[20:]])
    np.testing.assert_allclose(scaling.mean.numpy(), X.mean(0), atol=1e-6)
    assert np.array_equal(scaling(backwards), scaling(X))
    model = copy.deepcopy(cnnkit.Sequential([cnnkit.Input((5,)), scaling, layers.Dense(1)]))
    assert np.array_equal(fitted(backwards, model).predict(backwards), model.predict(X))

    model = fitted(table(), cnnkit.Sequential([layers.Normalization(), layers.Dense(1)]))
    model.layers[0].adapt(backwards)
    np.testing.assert_allclose(model.layers[0].mean.numpy(), X.mean(0), atol=1e-6)


def test_a_part_of_a_fitted_model_knows_its_columns():
    model = fitted(table())
    encoder = cnnkit.Model(model.inputs, model.layers[0].output)
    assert np.array_equal(encoder.predict(table().iloc[:, ::-1]), encoder.predict(X))

"""Keras's files seldom say which layers the inner models share."""

import numpy as np
import pytest

import cnnkit
from awkward_models import assert_same_results, train

X = np.linspace(-1, 2, 12, dtype="float32").reshape(4, 3)
pytestmark = pytest.mark.filterwarnings("error:.*(optimizer state|inner models)")


def chain(library, *parts):
    start = end = library.Input((3,))
    for part in parts:
        end = part(end)
    return library.Model(start, end)


def towers(library, kind):
    def dense(name=None):
        return library.layers.Dense(3, "tanh", name=name)

    first = chain(library, dense(), dense()) if kind == "model" else dense("twin")
    second = dense("twin") if kind == "namesakes" else first
    model = chain(library, chain(library, first, dense()), chain(library, dense(), second))
    return chain(library, model, dense()) if kind == "deep" else model


@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
@pytest.mark.parametrize("kind", ["layer", "model", "deep"])
def test_a_trained_model_goes_on_as_it_was(keras, keras2, kind, name, tmp_path):
    for library in (keras, keras2):
        model = towers(library, kind)
        model.compile(library.optimizers.Adam(0.01, epsilon=1e-3), "mse", run_eagerly=True)
        train(model, X)
        model.save(str(tmp_path / name))
        ours = cnnkit.models.load_model(tmp_path / name)
        assert len(ours.weights) == len(towers(cnnkit, kind).weights)
        for each in (ours, model):
            train(each, X)
        assert_same_results(ours, model, X)


@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
def test_different_layers_with_one_name_stay_apart(keras, keras2, name, tmp_path):
    for library in (keras, keras2):
        model = towers(library, "namesakes")
        model.save(str(tmp_path / name))
        assert_same_results(cnnkit.models.load_model(tmp_path / name), model, X)


def test_where_nothing_tells_it_says_so(keras, tmp_path):
    model = towers(keras, "layer")
    model.save(tmp_path / "a.h5")
    with pytest.warns(UserWarning, match="twin.*whether they share"):
        assert_same_results(cnnkit.models.load_model(tmp_path / "a.h5"), model, X)
    with pytest.warns(UserWarning, match="twin.*whether they share"):
        cnnkit.models.model_from_json(model.to_json())
    ours = towers(cnnkit, "layer")
    ours.load_weights(tmp_path / "a.h5")
    assert_same_results(ours, model, X)

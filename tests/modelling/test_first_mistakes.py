"""Slips that are common in a first script, each met with its fix."""

import numpy as np
import pytest

import cnnkit as keras
from cnnkit import layers
from training_helpers import classifier, labelled


def test_a_name_in_the_wrong_case_suggests_itself():
    with pytest.raises(ValueError, match="Did you mean 'relu'"):
        layers.Activation("Relu")


@pytest.mark.parametrize("merge", [layers.Add, layers.Concatenate])
def test_tensors_to_merge_must_be_in_a_list(merge):
    with pytest.raises(ValueError, match=r"layer\(\[a, b\]\)"):
        merge()(keras.Input((3,)), keras.Input((3,)))


def test_the_concatenate_class_is_not_the_function():
    with pytest.raises(ValueError, match=r"Concatenate\(\)\(\[a, b\]\)"):
        layers.Concatenate([keras.Input((3,)), keras.Input((3,))])


def test_a_layer_is_not_its_output():
    with pytest.raises(TypeError, match="got the layer 'uncalled'"):
        layers.Dense(3)(layers.Dense(2, name="uncalled"))


def test_a_list_of_samples_gets_a_short_message():
    x, y = labelled(rows=1000)
    with pytest.raises(ValueError, match=r"but x has 5, y has 1000\. .*numpy\.stack"):
        classifier().fit(list(x), y)


def test_an_array_of_objects_is_told_to_convert():
    x, y = labelled()
    with pytest.raises(ValueError, match="astype"):
        classifier().fit(x.astype(object), y)


def test_a_series_of_names_is_told_to_encode():
    pandas = pytest.importorskip("pandas")
    with pytest.raises(ValueError, match=r"but it has dtype .*factorize"):
        classifier().fit(np.ones((2, 5)), pandas.Series(["cat", "dog"]))


def test_a_softmax_along_the_width_of_channels_first_warns():
    layer = layers.Conv2D(3, 1, activation="softmax", data_format="channels_first")
    with pytest.warns(UserWarning, match=r"Softmax\(axis=1\)"):
        scores = layer(np.ones((1, 2, 4, 5)))
    np.testing.assert_allclose(scores.sum(-1), 1, rtol=1e-6)

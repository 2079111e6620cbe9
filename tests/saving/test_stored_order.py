"""An `.h5` file lists a nested model's trainable weights first, and may not say which those are."""

import itertools
import json

import h5py
import numpy as np
import pytest

import cnnkit
from cnnkit import layers
from saving_helpers import assert_same_weights

AUTOMATIC, WORDS, OURS = [None] * 3, ["stem", "body", "head"], ["x", "y", "z"]
NUMBERED = ["fc9", "fc10", "fc11"]
FREEZINGS = list(itertools.product((False, True), repeat=3))


def nested(names, frozen=FREEZINGS[0], units=(3, 3, 3)):
    dense = [
        layers.Dense(count, name=name, trainable=not is_frozen, bias_initializer="normal")
        for count, name, is_frozen in zip(units, names, frozen, strict=True)
    ]
    return cnnkit.Sequential([cnnkit.Sequential([cnnkit.Input((3,)), *dense])])


def saved(model, path, format_version=None):
    """The weights as Keras 2 writes them, or as that version of cnnkit's format has them."""
    model.save_weights(path)
    with h5py.File(path, "r+") as file:
        for group in file.values():
            del group.attrs["cnnkit_weight_names"]
        state = json.loads(file.attrs.pop("cnnkit"))
        if format_version:
            file.attrs["cnnkit"] = json.dumps(state | {"format_version": format_version})
    return path


@pytest.mark.parametrize("names", [AUTOMATIC, WORDS, NUMBERED], ids=str)
@pytest.mark.parametrize("units", [(3, 3, 3), (3, 3, 2), (4, 5, 6)], ids=str)
def test_renamed_layers_load_rightly_or_not_at_all(names, units, tmp_path):
    for then in FREEZINGS:
        source = nested(names, then, units)
        path = saved(source, tmp_path / "a.h5")
        for now in FREEZINGS:
            model = nested(OURS, now, units)
            is_plain = (then == now or not any(then)) and (names != WORDS or units == (4, 5, 6))
            try:
                model.load_weights(path)
            except ValueError as error:
                assert "which is which" in str(error)
                assert not is_plain
            else:
                assert_same_weights(model, source)


def test_the_advice_works(tmp_path):
    source = nested(WORDS, (True, False, False))
    path = saved(source, tmp_path / "a.h5")
    with pytest.raises(ValueError, match="body, head, stem"):
        nested(OURS).load_weights(path)
    model = nested(WORDS)
    model.load_weights(path)
    assert_same_weights(model, source)


@pytest.mark.parametrize("then", FREEZINGS, ids=str)
def test_format_1_says_what_was_frozen(then, tmp_path):
    source, model = nested(WORDS, then), nested(OURS, (False, True, False))
    model.load_weights(saved(source, tmp_path / "a.h5", format_version=1))
    assert_same_weights(model, source)


def test_values_of_two_layers_do_not_go_into_a_shared_one(tmp_path):
    def pair(first, second):
        inner = [cnnkit.Sequential([cnnkit.Input((3,)), each]) for each in (first, second)]
        return cnnkit.Sequential(inner)

    pair(layers.Dense(3), layers.Dense(3)).save_weights(tmp_path / "a.h5")
    model = pair(*[layers.Dense(3)] * 2)
    before = model.get_weights()[0]
    with pytest.raises(ValueError, match="different values"):
        model.load_weights(tmp_path / "a.h5")
    np.testing.assert_array_equal(model.get_weights()[0], before)

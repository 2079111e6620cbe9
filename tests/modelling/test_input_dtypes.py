"""The dtype in which data reaches a model's layers."""

import numpy as np
import pandas as pd
import pytest

import cnnkit
from cnnkit import layers

IDS = np.array([[2**40 + 1, 2**40 + 2]])


class Applying(cnnkit.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


def test_models_made_from_parts_of_others_keep_ids_whole():
    ids = cnnkit.Input((2,), dtype="int64")
    inner = layers.Identity()(ids)
    digits = layers.Lambda(lambda x: x % 2**20)(inner)
    for model in (cnnkit.Model(inner, digits), cnnkit.Sequential([cnnkit.Model(ids, digits)])):
        assert model.predict_on_batch(IDS).tolist() == [[1, 2]]


@pytest.mark.parametrize("dtypes", [("Int64", "Int64"), ("int64", "uint64")])
def test_a_frame_of_mixed_integers_stays_whole(dtypes):
    frame = pd.DataFrame(IDS).astype(dict(enumerate(dtypes)))
    assert Applying(lambda x: x % 2**20).predict_on_batch(frame).tolist() == [[1, 2]]


@pytest.mark.parametrize(("dtype", "pixel"), [("uint8", 3), ("uint16", 2**16 - 256)])
def test_pixels_do_not_wrap_in_a_subclassed_model(dtype, pixel):
    model, x = Applying(lambda x: x * x - 256), np.array([[pixel]], dtype)
    assert model(x).item() == model.predict_on_batch(x).item() == pixel**2 - 256

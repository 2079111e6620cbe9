"""Keras's own sources of batches, given to a cnnkit model."""

import numpy as np
import pytest

import cnnkit
from cnnkit import layers
from cnnkit.callbacks import LambdaCallback


def image_iterator(x, y, shuffle=False):
    from tensorflow.keras.preprocessing.image import ImageDataGenerator

    iterator = ImageDataGenerator().flow(x, y, batch_size=8, shuffle=shuffle)
    next(iterator)  # As one does to look at some pictures.
    return iterator


def tensor_slices(x, y):
    return pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices((x, y)).batch(8)


@pytest.fixture
def problem(keras, rng):
    model = cnnkit.Sequential([layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model, rng.random((20, 4, 4, 1), "float32"), rng.random(20, "float32")


@pytest.mark.parametrize("make", [image_iterator, tensor_slices])
def test_each_pass_gives_every_row_once_and_in_order(problem, make):
    model, x, y = problem
    source = make(x, y)
    history = model.fit(source, validation_data=source, epochs=2, verbose=0)
    assert model.optimizer.iterations == 6
    assert history.history["val_loss"][-1] == model.evaluate(x, y, 8)
    assert np.array_equal(model.predict(source), model.predict(x, 8))
    scaling = layers.Normalization(axis=None)
    scaling.adapt(source)
    assert scaling.mean.numpy() == pytest.approx(x.mean())


def test_an_image_iterator_is_shuffled_anew_for_each_epoch(problem):
    model, x, y = problem
    source, orders = image_iterator(x, y, shuffle=True), set()
    note = LambdaCallback(on_epoch_end=lambda *_: orders.add(tuple(source.index_array)))
    model.fit(source, epochs=3, callbacks=[note], verbose=0)
    assert len(orders) == 3

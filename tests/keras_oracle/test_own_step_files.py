"""Optimizers in attributes, and weights that are no floats, to Keras and back."""

import numpy as np
import pytest

import cnnkit
from own_step_models import REAL, assert_filled, classes, gan, tables


@pytest.fixture(params=["to Keras", "from Keras"])
def libraries(request, keras):
    """The writer and the reader."""
    return (cnnkit, keras) if request.param == "to Keras" else (keras, cnnkit)


@pytest.mark.parametrize("name", ["a.keras", "a.h5", "a.weights.h5"])
def test_whole_numbers_are_exact(libraries, name, tmp_path):
    writer, reader = libraries
    source, model = tables(writer, filled=True), tables(reader)
    (source.save_weights if "weights" in name else source.save)(tmp_path / name)
    model.load_weights(tmp_path / name)
    assert_filled(model)
    if "weights" not in name:
        assert_filled(reader.models.load_model(str(tmp_path / name), classes(reader)))


def test_a_gan_goes_on_with_all_its_optimizers(libraries, tmp_path):
    writer, reader = libraries
    source = gan(writer, noisy=False)
    model = gan(reader, seed=1, noisy=False, built_optimizers=True)
    for each in (source, model):
        if not isinstance(each, cnnkit.Model):
            each.built = True  # Keras's files ask for it.
    source.fit(REAL, batch_size=8, shuffle=False, verbose=0)
    source.save_weights(tmp_path / "a.weights.h5")
    model.load_weights(tmp_path / "a.weights.h5")
    assert [int(each.iterations.numpy()) for each, _ in model.parts()] == [3, 3, 3]
    for each in (source, model):
        each.fit(REAL, batch_size=8, shuffle=False, verbose=0)
    # The first moving statistics are one of cnnkit's departures.
    for pair in zip(model.trainable_weights, source.trainable_weights, strict=True):
        np.testing.assert_allclose(*(each.numpy() for each in pair), atol=1e-5)


def test_the_weights_of_keras_fit_a_gan_that_is_not_compiled(keras, tmp_path):
    source, model = gan(keras, built_optimizers=True), gan(seed=1, compiled=False)
    source.built = True
    source.save_weights(tmp_path / "a.weights.h5")
    model.load_weights(tmp_path / "a.weights.h5")
    np.testing.assert_equal(model.get_weights(), source.get_weights())

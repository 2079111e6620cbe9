"""Steps of the user's own against Keras on TensorFlow, from the same weights and noise."""

import numpy as np
import pytest

import cnnkit
from custom_models import ROWS, dcgan, distiller, textbook, vae, wgan
from training_helpers import relative_error


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (dcgan, {}),
        (wgan, {}),
        (vae, {"validation_split": 0.1}),
        (distiller, {"class_weight": {0: 3.0, 2: 0.5}}),
        (textbook, {"sample_weight": np.linspace(0, 2, ROWS)}),
    ],
)
def test_three_steps(keras, make, options):
    import tensorflow as tf

    (ours, data), (theirs, _) = make(cnnkit, cnnkit.GradientTape), make(keras, tf.GradientTape)
    before = ours.get_weights()
    # Statistics that were assigned move as Keras's do.
    for model in (ours, theirs):
        model.set_weights(before)
    options = {"batch_size": 4, "shuffle": False, "verbose": 0, **options}
    found, expected = (model.fit(*data, **options).history for model in (ours, theirs))
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-6, err_msg=name)
    for start, mine, reference in zip(
        before, ours.get_weights(), theirs.get_weights(), strict=True
    ):
        assert relative_error(mine - start, reference - start) < 1e-3
    if make in (vae, distiller, textbook):
        scores = [model.evaluate(*data, batch_size=4, verbose=0) for model in (ours, theirs)]
        np.testing.assert_allclose(*scores, rtol=1e-4)

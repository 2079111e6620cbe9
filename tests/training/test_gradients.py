import numpy as np
import pytest

import cnnkit
from cnnkit import layers, ops
from training_helpers import classifier, labelled, same_weights


def test_input_gradient_matches_finite_differences():
    x, model = labelled(4)[0], classifier()
    steps = 0.01 * np.eye(5)
    expected = [(model(x + step) - model(x - step))[:, 2] / 0.02 for step in steps]
    assert np.allclose(model.gradients(x, of=2), np.transpose(expected), atol=1e-4)
    assert np.array_equal(
        model.gradients(x, of=lambda y: ops.sum(y[:, 2])), model.gradients(x, of=2)
    )


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_pixels_that_are_whole_numbers_have_gradients(dtype):
    stack = [layers.Cropping1D((1, 0)), layers.Rescaling(0.5)]
    model = cnnkit.Sequential([cnnkit.Input((3, 1), dtype=dtype), *stack])
    assert model.gradients(np.ones((1, 3, 1), dtype)).ravel().tolist() == [0, 0.5, 0.5]


def test_weight_gradients_are_the_step_that_sgd_takes():
    x, y = labelled()
    model = classifier(optimizer=cnnkit.optimizers.SGD(1.0))
    before = model.get_weights()
    gradients = model.gradients(x, y, wrt="weights")
    assert same_weights(before, model.get_weights())
    model.train_on_batch(x, y)
    for old, new, gradient in zip(before, model.get_weights(), gradients, strict=True):
        assert np.allclose(old - new, gradient, atol=1e-6)


def test_gradient_of_a_logit_at_an_inner_layer(rng):
    model = cnnkit.Sequential(
        [
            cnnkit.Input((6, 7, 1)),
            layers.Conv2D(4, 3, activation="relu", name="features"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    x, layer = rng.normal(size=(2, 6, 7, 1)), model.layers[0]
    expected = np.broadcast_to(model.get_weights()[2][:, 1] / 20, (2, 4, 5, 4))
    for found in model.gradients(x, of=1, wrt=["features", layer, layer.output], logits=True):
        assert np.allclose(found, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"of": 3}, "0 to 2"),
        ({"wrt": "nothing"}, "no layer"),
        ({"of": "loss"}, "no targets"),
        ({"wrt": 1}, "`wrt`"),
    ],
)
def test_bad_requests_raise(options, message):
    with pytest.raises(ValueError, match=message):
        classifier().gradients(labelled()[0], **options)

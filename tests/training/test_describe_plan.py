import numpy as np
import pytest

import cnnkit
from cnnkit import layers

X = np.random.default_rng(0).standard_normal((24, 8, 8, 2), dtype=np.float32)
Y = np.arange(24) % 3


def compiled_model():
    cnnkit.utils.set_random_seed(1)
    model = cnnkit.Sequential(
        [
            cnnkit.Input((8, 8, 2)),
            layers.Conv2D(4, 3),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.Flatten(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def test_targets_give_the_longer_plan_of_a_training_step():
    model = compiled_model()
    prediction, training = model.describe_plan(X), model.describe_plan(X, Y)
    assert "conv" in prediction
    assert len(training.splitlines()) > len(prediction.splitlines())


@pytest.mark.parametrize("y", [None, Y])
def test_times_are_shown_only_when_asked_for(y):
    model = compiled_model()
    assert " us " in model.describe_plan(X, y, timed=True)
    assert " us " not in model.describe_plan(X, y)


def test_timing_leaves_training_exactly_where_it_was():
    outcomes = []
    for describes in (False, True):
        model = compiled_model()
        model.fit(X, Y, batch_size=8, verbose=0)
        if describes:
            model.describe_plan(X, Y, batch_size=8, timed=True)
        model.fit(X, Y, batch_size=8, verbose=0)
        assert model.optimizer.iterations == 6
        outcomes.append(model.get_weights())
    for plain, described in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(plain, described)


def test_a_training_plan_needs_compile():
    model = cnnkit.Sequential([cnnkit.Input((8, 8, 2)), layers.Flatten(), layers.Dense(3)])
    with pytest.raises(ValueError, match="`compile`"):
        model.describe_plan(X, Y)

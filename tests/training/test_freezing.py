"""A GAN's critic learns in its own steps. Any other frozen weight keeps every bit."""

import copy
import warnings

import numpy as np
import pytest

import cnnkit
from cnnkit import layers
from training_helpers import labelled, same_weights

X, Y = labelled(classes=2)
pytestmark = pytest.mark.filterwarnings("ignore:.*(GAN's critic|no trainable weights)")


def stack(is_sequential, *parts):
    inputs = cnnkit.Input((5,))
    if is_sequential:
        return cnnkit.Sequential([inputs, *parts])
    x = inputs
    for part in parts:
        x = part(x)
    return cnnkit.Model(inputs, x)


def compiled(model):
    model.compile("adam", "binary_crossentropy")
    return model


def new_critic(is_sequential=True):
    cnnkit.utils.set_random_seed(3)
    hidden = layers.Dense(4, "tanh", kernel_regularizer="l2")
    return stack(is_sequential, hidden, layers.BatchNormalization(), layers.Dense(1, "sigmoid"))


def behind_generator(critic, is_sequential=True):
    return stack(is_sequential, layers.Dense(5, kernel_initializer="identity"), critic)


def set_whole(model, trainable):
    model.trainable = trainable


def set_layers(model, trainable):
    for layer in model.layers:
        layer.trainable = trainable


def changed(model, trained=None):
    """Which of the model's weights a step changes."""
    before = model.get_weights()
    (trained or model).train_on_batch(X, Y)
    return [not np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)]


@pytest.mark.parametrize("set_trainable", [set_whole, set_layers])
@pytest.mark.parametrize("is_sequential", [True, False])
@pytest.mark.parametrize("toggles", [False, True])
def test_a_critic_learns_as_if_it_stood_alone(set_trainable, is_sequential, toggles, monkeypatch):
    critic, alone = (compiled(new_critic(is_sequential)) for _ in range(2))
    set_trainable(critic, False)
    pair = compiled(behind_generator(critic, is_sequential))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(4):
            set_trainable(critic, toggles)
            assert critic.train_on_batch(X, Y) == alone.train_on_batch(X, Y)
            assert critic.test_on_batch(X, Y) == alone.test_on_batch(X, Y)
            set_trainable(critic, False)
            assert changed(pair) == [True] * 2 + [False] * 8
            assert np.array_equal(pair(X), pair.predict(X, 50, verbose=0))
            monkeypatch.setattr("cnnkit._core.Program", None)  # No more planning.
    assert same_weights(critic.get_weights(), alone.get_weights())
    assert not critic.trainable_weights
    assert ["own steps" in str(each.message) for each in caught] == [True] * (not toggles)


@pytest.mark.parametrize("ending", ["keras", "h5", None])
def test_a_saved_critic_goes_on_learning(ending, tmp_path):
    critic = compiled(new_critic())
    critic.trainable = False
    compiled(behind_generator(critic))
    critic.fit(X, Y, verbose=0)
    if ending:
        critic.save(tmp_path / f"critic.{ending}")
    twin = cnnkit.saving.load_model(tmp_path / f"critic.{ending}") if ending else copy.copy(critic)
    assert not any(changed(twin, compiled(behind_generator(twin))))
    assert all(changed(critic)) and all(changed(twin))
    assert same_weights(critic.get_weights(), twin.get_weights())


@pytest.mark.parametrize("after_compile", [False, True])
def test_what_was_frozen_before_stays_frozen_in_a_critic(after_compile):
    critic = compiled(new_critic())
    critic.layers[1].trainable = False
    critic.layers[0].bias.trainable = False
    (critic if after_compile else compiled(critic)).trainable = False
    compiled(behind_generator(critic))
    assert changed(critic) == [True] + [False] * 5 + [True] * 2


def test_any_other_frozen_model_keeps_every_bit():
    unplaced, uncompiled_pair, recompiled, all_frozen, partly = (
        compiled(new_critic()) for _ in range(5)
    )
    for model in (unplaced, uncompiled_pair, recompiled):
        model.trainable = False
    behind_generator(uncompiled_pair)
    compiled(behind_generator(recompiled))
    compiled(recompiled)
    compiled(behind_generator(all_frozen)).trainable = False
    for model in (unplaced, uncompiled_pair, recompiled, all_frozen):
        assert not any(changed(model))
        assert not any(changed(copy.copy(model)))
    set_layers(partly, False)
    partly.layers[-1].trainable = True
    compiled(behind_generator(partly))
    assert changed(partly) == [False] * 6 + [True] * 2

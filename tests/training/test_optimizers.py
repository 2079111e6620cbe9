import copy

import numpy as np
import pytest

from cnnkit import ops, optimizers
from training_helpers import pass_through

X, Y = np.zeros((4, 1)), np.full((4, 1), -100)


def total_rate(optimizer):
    """The gradient of the bias is 1 here, so four steps of SGD lower it by their rates."""
    model = pass_through(1, optimizer=optimizer, loss="mae")
    model.fit(X, Y, batch_size=1, verbose=0)
    return -model.get_weights()[1].item()


def test_old_spellings_act():
    assert total_rate(optimizers.SGD(lr=0.5, decay=1)) == pytest.approx(
        0.5 * (1 + 1 / 2 + 1 / 3 + 1 / 4)
    )


def test_a_users_schedule_may_use_ops_or_python():
    class Schedule(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return ops.cast(step, "float32") if step < 3 else 10

    assert total_rate(optimizers.SGD(Schedule())) == 13


def test_the_rate_can_be_set_unless_it_is_scheduled():
    optimizer = optimizers.get("sgd")
    optimizer.learning_rate.assign(0.25)
    optimizer.learning_rate = optimizer.learning_rate * 2
    assert total_rate(optimizer) == 2
    assert (optimizer.iterations.numpy(), optimizer.learning_rate.numpy()) == (4, 0.5)
    with pytest.raises(TypeError, match="schedule"):
        optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 5)).learning_rate = 0.1


def test_other_options_can_be_set_between_steps():
    optimizer = optimizers.SGD(0.5, clipnorm=np.inf, ema_momentum=0.9)
    assert total_rate(optimizer) == 2
    optimizer.clipvalue = 0.25
    assert total_rate(optimizer) == 0.5
    assert optimizer.get_config()["clipvalue"] == 0.25
    with pytest.raises(AttributeError, match="switched on or off"):
        optimizer.momentum = 0.9


def test_suspicious_schedules_warn_and_go_on():
    with pytest.warns(UserWarning, match="negative"):
        assert total_rate(optimizers.SGD(lambda: -0.25)) == -1
    with pytest.warns(UserWarning, match="warmup_target"):
        schedule = optimizers.schedules.CosineDecay(1, 4, warmup_steps=2)
    assert schedule(2) == pytest.approx(0.5)


def test_weights_can_be_spared_from_decay():
    optimizer = optimizers.SGD(0.5, weight_decay=1)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    assert total_rate(optimizer) == 2
    assert total_rate(optimizers.SGD(0.5, weight_decay=1)) < 1


def test_adadelta_defaults_to_the_rate_of_its_paper():
    assert optimizers.get("Adadelta").learning_rate == 1


def test_a_copy_has_the_same_options():
    optimizer = optimizers.AdamW(optimizers.schedules.CosineDecay(0.1, 5), clipnorm=2, decay=0.1)
    assert copy.deepcopy(optimizer).get_config() == optimizer.get_config()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": -1}, "learning_rate"),
        ({"learning_rate": 0.1, "lr": 0.2}, "only one"),
        ({"beta1": 0.5}, "Did you mean 'beta_1'"),
        ({"beta_1": 2}, "beta_1"),
        ({"clipnorm": 1, "clipvalue": 1}, "one kind of clipping"),
        ({"use_ema": True}, "use_ema"),
    ],
)
def test_bad_options_raise(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        optimizers.Adam(**options)

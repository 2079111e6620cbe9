"""Models with a `train_step` and optimizers of their own, and weights that are no floats."""

import pytest

import cnnkit
from cnnkit import callbacks
from cnnkit.models import load_model
from own_step_models import REAL, assert_filled, classes, gan, tables
from saving_helpers import assert_same_weights, each_reload

CLASSES = classes(cnnkit)


def fit(model, epochs, start=0, **options):
    model.fit(REAL, batch_size=8, epochs=epochs, initial_epoch=start, verbose=0, **options)
    return model


@pytest.fixture(scope="module")
def unbroken():
    return fit(gan(), 4)


@each_reload
def test_a_whole_model_resumes(reload, unbroken, tmp_path):
    model = reload(fit(gan(), 2), tmp_path, **CLASSES)
    assert model.d_optimizer.iterations == 6
    assert_same_weights(fit(model, 4, start=2), unbroken)


@each_reload
def test_a_model_that_has_not_trained_is_saved(reload, unbroken, tmp_path):
    assert_same_weights(fit(reload(gan(), tmp_path, **CLASSES), 4), unbroken)


@each_reload
def test_an_optimizer_that_is_given_twice_stays_one(reload, tmp_path):
    def with_one_optimizer():
        model, optimizer = gan(compiled=False), cnnkit.optimizers.Adam()
        model.compile(optimizer, [optimizer, cnnkit.optimizers.SGD()], cnnkit.losses.Hinge())
        return model

    model = reload(fit(with_one_optimizer(), 1), tmp_path, **CLASSES)
    assert model.d_optimizer is model.g_optimizers[0]
    assert_same_weights(fit(model, 2, start=1), fit(with_one_optimizer(), 2))


@pytest.mark.parametrize("name", ["a.weights.h5", "a.keras"])
def test_a_checkpoint_resumes_a_new_model_whose_optimizers_are_built(name, unbroken, tmp_path):
    keeper = callbacks.ModelCheckpoint(tmp_path / name, save_weights_only="weights" in name)
    fit(gan(), 2, callbacks=[keeper])
    model = gan(seed=1, built_optimizers=True)
    model.load_weights(tmp_path / name)
    assert_same_weights(fit(model, 4, start=2), unbroken)


@pytest.mark.parametrize("name", ["a.weights.h5", "a.h5"])
@pytest.mark.parametrize("compiled", [False, True])
def test_weights_alone_leave_new_optimizers_new(name, compiled, unbroken, tmp_path):
    unbroken.save_weights(tmp_path / name)
    model = gan(seed=1, compiled=compiled)
    model.load_weights(tmp_path / name)
    assert_same_weights(model, unbroken)
    assert not compiled or model.d_optimizer.iterations == 0


def test_going_back_to_earlier_weights_draws_new_numbers(tmp_path):
    model, results = fit(gan(), 1), []
    model.save_weights(tmp_path / "a.weights.h5")
    for _ in range(2):
        model.load_weights(tmp_path / "a.weights.h5")
        assert model.d_optimizer.iterations == 3
        results.append(fit(model, 1).critic.get_weights()[0].tolist())
    assert results[0] != results[1]


def test_a_backup_resumes(unbroken, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    stop = callbacks.LambdaCallback(on_epoch_begin=interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(gan(), 4, callbacks=[callbacks.BackupAndRestore(tmp_path), stop])
    model = gan(seed=1)
    model.d_optimizer = cnnkit.optimizers.RMSprop()
    with pytest.raises(ValueError, match="another d_optimizer"):
        fit(model, 4, callbacks=[callbacks.BackupAndRestore(tmp_path)])
    resumed = fit(gan(seed=1), 4, callbacks=[callbacks.BackupAndRestore(tmp_path)])
    assert_same_weights(resumed, unbroken)


def test_a_compile_call_that_no_file_can_hold_leaves_advice_that_works(unbroken, tmp_path):
    model = gan()
    loss_fn = model.loss_fn
    model.compile(model.d_optimizer, model.g_optimizers, lambda *pair: loss_fn(*pair))
    fit(model, 2).save(tmp_path / "a.keras")
    with pytest.warns(UserWarning, match="state of d_optimizer.*`build` on each optimizer"):
        model = load_model(tmp_path / "a.keras", CLASSES)
    new = gan()
    model.compile(new.d_optimizer, new.g_optimizers, loss_fn)
    for optimizer, weights in model.parts():
        optimizer.build(weights)
    model.load_weights(tmp_path / "a.keras")
    assert_same_weights(fit(model, 4, start=2), unbroken)


def test_a_model_whose_parts_lack_weights_is_refused(tmp_path):
    model = CLASSES["Gan"](cnnkit.Sequential([cnnkit.layers.Dense(1)]), gan().generator)
    with pytest.raises(ValueError, match="not built yet"):
        model.save_weights(tmp_path / "a.weights.h5")
    source = gan()
    source.save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match=f"not built yet: .*{model.critic.name}"):
        model.load_weights(tmp_path / "a.weights.h5")

    model = gan(seed=1)
    model.unused = cnnkit.layers.Dropout(0.5)
    model.load_weights(tmp_path / "a.weights.h5")
    assert_same_weights(model, source)


@each_reload
def test_whole_numbers_come_back_exactly(reload, tmp_path):
    assert_filled(reload(tables(filled=True), tmp_path, **CLASSES))


@pytest.mark.parametrize("name", ["a.weights.h5", "a.h5"])
def test_whole_numbers_come_back_exactly_from_weights(name, tmp_path):
    tables(filled=True).save_weights(tmp_path / name)
    model = tables()
    model.load_weights(tmp_path / name)
    assert_filled(model)

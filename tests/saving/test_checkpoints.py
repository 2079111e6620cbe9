import os

import pytest

import cnnkit
from cnnkit import callbacks
from cnnkit.callbacks import BackupAndRestore, ModelCheckpoint
from cnnkit.models import load_model
from saving_helpers import assert_same_weights, classifier, pictures


def fit(model, epochs, *hooks, **options):
    return model.fit(
        *pictures(), batch_size=8, epochs=epochs, callbacks=hooks, verbose=0, **options
    )


def logging(values):
    return callbacks.LambdaCallback(on_epoch_end=lambda n, logs: logs.update(score=values[n]))


def failing(hook, at):
    def fail(number, logs):
        if number == at:
            raise KeyboardInterrupt

    return callbacks.LambdaCallback(**{hook: fail})


def test_a_checkpoint_resumes_bit_for_bit(tmp_path):
    model = classifier(cnnkit)
    pattern = tmp_path / "new" / "{epoch:02d}-{val_acc:.1f}.keras"
    history = fit(model, 3, ModelCheckpoint(pattern), validation_data=pictures()).history
    names = [f"0{n + 1}-{value:.1f}.keras" for n, value in enumerate(history["val_accuracy"])]
    assert sorted(os.listdir(tmp_path / "new")) == names
    resumed = load_model(tmp_path / "new" / names[1])
    fit(resumed, 3, initial_epoch=2)
    assert_same_weights(resumed, model)


@pytest.mark.parametrize(("threshold", "kept"), [(None, "135"), (0.55, "5")])
def test_best_only(threshold, kept, tmp_path):
    checkpoint = ModelCheckpoint(
        tmp_path / "{epoch}.weights.h5",
        "score",
        mode="max",
        save_best_only=True,
        save_weights_only=True,
        initial_value_threshold=threshold,
    )
    fit(classifier(cnnkit), 5, logging([0.3, 0.2, 0.5, float("nan"), 0.6]), checkpoint)
    assert sorted(os.listdir(tmp_path)) == [f"{epoch}.weights.h5" for epoch in kept]


def test_every_few_batches(tmp_path):
    fit(classifier(cnnkit), 2, ModelCheckpoint(tmp_path / "{epoch}-{batch}.h5", save_freq=3))
    assert sorted(os.listdir(tmp_path)) == ["1-3.h5", "2-2.h5"]
    assert not ModelCheckpoint("a.keras")._wants_batches("train")


def test_mistakes_raise_early(tmp_path):
    with pytest.raises(ValueError, match=r"\.keras"):
        ModelCheckpoint("model")
    with pytest.raises(ValueError, match="between batches"):
        ModelCheckpoint("a.keras", save_best_only=True, save_freq=5)
    with pytest.raises(ValueError, match="validation_data"):
        fit(classifier(cnnkit), 1, ModelCheckpoint(tmp_path / "a.keras", save_best_only=True))
    with pytest.raises(ValueError, match=r"'val_loss'.*loss"):
        fit(classifier(cnnkit), 1, ModelCheckpoint(tmp_path / "{val_loss}.keras"))


@pytest.mark.parametrize("stop", [2, 4])
def test_an_interrupted_run_ends_as_an_unbroken_one(stop, tmp_path):
    def run(folder, seed, *first):
        cnnkit.utils.set_random_seed(seed)
        model, watch = classifier(cnnkit), {"monitor": "score", "mode": "max"}
        history = fit(
            model,
            6,
            *first,
            logging([1, 3, 2, 2, 2, 2]),
            callbacks.ReduceLROnPlateau(patience=2, **watch),
            callbacks.EarlyStopping(patience=9, restore_best_weights=True, **watch),
            ModelCheckpoint(tmp_path / folder / "{epoch}.keras", save_best_only=True, **watch),
        )
        return model, history

    whole, expected = run("whole", 1)
    with pytest.raises(KeyboardInterrupt):
        run("parts", 1, BackupAndRestore(tmp_path / "backup"), failing("on_epoch_begin", stop))
    resumed, history = run("parts", 2, BackupAndRestore(tmp_path / "backup"))
    assert history.history == {name: each[stop:] for name, each in expected.history.items()}
    assert_same_weights(resumed, whole)
    assert sorted(os.listdir(tmp_path / "parts")) == ["1.keras", "2.keras"]
    assert not (tmp_path / "backup").exists()


def test_a_backup_between_batches_repeats_its_epoch(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(KeyboardInterrupt):
        fit(classifier(cnnkit), 3, BackupAndRestore(tmp_path, 3), failing("on_epoch_end", 1))
    model = classifier(cnnkit)
    assert fit(model, 3, BackupAndRestore(tmp_path, 3)).epoch == [1, 2]
    assert model.optimizer.iterations == 6 + 8
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_the_backup_before_the_last_stands_in(tmp_path):
    def backup():
        return BackupAndRestore(tmp_path, double_checkpoint=True, delete_checkpoint=False)

    fit(classifier(cnnkit), 2, backup())
    (tmp_path / "latest.weights.h5").write_bytes(b"damaged")
    assert fit(classifier(cnnkit), 3, backup()).epoch == [1, 2]


def test_another_runs_backup_is_refused(tmp_path):
    fit(classifier(cnnkit), 1, BackupAndRestore(tmp_path, delete_checkpoint=False))
    with pytest.raises(ValueError, match="another optimizer"):
        fit(classifier(cnnkit, "adamax"), 2, BackupAndRestore(tmp_path))


def test_a_run_that_thaws_a_layer_goes_on_as_it_was(tmp_path):
    def run(*hooks):
        cnnkit.utils.set_random_seed(1)
        model = classifier(cnnkit)
        model.layers[0].trainable = False
        thaw = callbacks.LambdaCallback(lambda n, _: n == 1 and setattr(model, "trainable", True))
        fit(model, 3, thaw, *hooks)
        return model

    with pytest.raises(KeyboardInterrupt):
        run(BackupAndRestore(tmp_path), failing("on_epoch_begin", 2))
    with pytest.warns(UserWarning, match="other layers"):
        assert_same_weights(run(BackupAndRestore(tmp_path)), run())

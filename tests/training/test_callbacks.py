import csv
import json

import pytest

from cnnkit import callbacks, optimizers
from training_helpers import classifier, labelled, same_weights


def scripted(values, name="score"):
    return callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update({name: values[epoch]})
    )


def fit(hooks, epochs=3, model=None, **options):
    return (model or classifier()).fit(
        *labelled(), epochs=epochs, verbose=0, callbacks=hooks, **options
    )


def test_hooks_run_in_order():
    calls = []
    names = [
        name
        for name in vars(callbacks.Callback)
        if name.startswith("on_") and "on_batch" not in name
    ]
    hook = callbacks.LambdaCallback(
        **{name: lambda *_, name=name: calls.append(name[3:]) for name in names}
    )
    model = fit([hook], 1, batch_size=50, validation_split=0.2).model
    model.predict(labelled()[0], 50, 0, callbacks=[hook])
    assert calls == [
        *("train_begin", "epoch_begin", "train_batch_begin", "train_batch_end"),
        *("test_begin", "test_batch_begin", "test_batch_end", "test_end", "epoch_end", "train_end"),
        *("predict_begin", "predict_batch_begin", "predict_batch_end", "predict_end"),
    ]


def test_stop_training_ends_the_epoch_at_once():
    class Stop(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 1

    history = fit([Stop()], batch_size=5)
    assert (history.epoch, history.model.optimizer.iterations) == ([0], 2)


@pytest.mark.parametrize(
    ("options", "epochs", "best"),
    [
        ({"patience": 2}, 4, 1),
        ({"patience": 9}, 6, 4),
        ({"patience": 2, "min_delta": 1.5}, 3, 0),
        ({"patience": 1, "start_from_epoch": 3}, 6, 4),
        ({"patience": 3, "baseline": 0}, 3, 1),
    ],
)
def test_early_stopping_restores_the_best_weights_however_fit_ends(options, epochs, best):
    model, weights = classifier(), []
    record = callbacks.LambdaCallback(on_epoch_end=lambda *_: weights.append(model.get_weights()))
    stopping = callbacks.EarlyStopping("score", mode="min", restore_best_weights=True, **options)
    assert len(fit([scripted([5, 4, 6, 7, 1, 2]), record, stopping], 6, model).epoch) == epochs
    assert same_weights(model.get_weights(), weights[best])


@pytest.mark.parametrize("kind", [callbacks.EarlyStopping, callbacks.ReduceLROnPlateau])
@pytest.mark.parametrize(
    ("monitor", "options"),
    [("val_loss", {}), ("los", {}), ("val_auc", {"validation_split": 0.2, "validation_freq": 2})],
)
def test_a_monitor_that_is_never_logged_raises_in_the_first_epoch(kind, monitor, options):
    model = classifier()
    with pytest.raises(ValueError, match=f"monitors '{monitor}'.*accuracy, loss"):
        fit([kind(monitor)], 3, model, batch_size=50, **options)
    assert model.optimizer.iterations == 1


def test_a_monitor_that_comes_later_or_by_its_other_name_is_fine():
    class Costly(callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            if epoch == 2:
                logs["val_" + "F1".lower()] = 0.5

    stopping = callbacks.EarlyStopping("val_acc", patience=5)
    history = fit([stopping], validation_split=0.2, validation_freq=2)
    assert [stopping.best] == history.history["val_accuracy"]
    stopping = callbacks.EarlyStopping("val_f1")
    with pytest.warns(UserWarning, match="waits for another callback") as caught:
        fit([Costly(), stopping])
    assert len(caught) == 1
    assert stopping.best == 0.5


def test_an_unknown_direction_raises():
    with pytest.raises(ValueError, match='mode="max"'):
        fit([scripted([1, 2, 3]), callbacks.EarlyStopping("score")])


def test_reduce_lr_on_plateau():
    reducer = callbacks.ReduceLROnPlateau("score", 0.5, 1, mode="min", cooldown=2, min_lr=0.3)
    history = fit([scripted([1] * 7), reducer], 7, classifier(optimizer=optimizers.SGD(1.0)))
    assert history.history["learning_rate"] == [1, 1, 0.5, 0.5, 0.3, 0.3, 0.3]


@pytest.mark.parametrize(
    "schedule", [lambda epoch: 0.5**epoch, lambda epoch, rate: rate / 2 if epoch else 1]
)
def test_learning_rate_scheduler(schedule):
    assert fit([callbacks.LearningRateScheduler(schedule)]).history["learning_rate"] == [
        1,
        0.5,
        0.25,
    ]


def test_csv_logger_appends_and_takes_columns_that_come_late(tmp_path):
    path = tmp_path / "log.csv"
    first = fit(
        [scripted(["=1+1"] * 2, "note"), callbacks.CSVLogger(path)],
        2,
        validation_split=0.2,
        validation_freq=2,
    )
    fit([callbacks.CSVLogger(path, append=True)], 3, initial_epoch=2)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["0", "1", "2"]
    assert [row["val_loss"] for row in rows] == ["NA", str(first.history["val_loss"][0]), "NA"]
    assert rows[0]["note"] == "'=1+1"
    fit([callbacks.CSVLogger(path)], 1)
    assert len(path.read_text().splitlines()) == 2


def test_csv_logger_keeps_the_epochs_before_a_resumed_fit(tmp_path):
    path = tmp_path / "log.csv"
    fit([callbacks.CSVLogger(path)], 3)
    fit([callbacks.CSVLogger(path)], 4, initial_epoch=2)
    rows = csv.DictReader(path.read_text().splitlines())
    assert [row["epoch"] for row in rows] == ["0", "1", "2", "3"]


def read_events(folder):
    from tensorboardX.proto.event_pb2 import Event

    (path,) = folder.iterdir()
    data, values = path.read_bytes(), {}
    while data:
        size = int.from_bytes(data[:8], "little")
        for value in Event.FromString(data[12 : 12 + size]).summary.value:
            values.setdefault(value.tag, []).append(value)
        data = data[16 + size :]
    return values


def test_tensorboard(tmp_path):
    pytest.importorskip("tensorboardX")
    board = callbacks.TensorBoard(tmp_path, histogram_freq=2, write_images=True, update_freq=2)
    history = fit([board], validation_split=0.2).history
    train, validation = read_events(tmp_path / "train"), read_events(tmp_path / "validation")
    assert [each.simple_value for each in train["epoch_loss"]] == pytest.approx(history["loss"])
    assert [each.simple_value for each in validation["epoch_loss"]] == pytest.approx(
        history["val_loss"]
    )
    assert len(train["batch_accuracy"]) == 3
    assert sum(len(values) for tag, values in train.items() if "kernel/" in tag) == 8
    assert json.loads(train["keras"][0].tensor.string_val[0])["class_name"] == "Sequential"

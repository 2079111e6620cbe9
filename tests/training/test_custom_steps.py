"""`train_step` and its kin, as users override them."""

import numpy as np
import pytest

import cnnkit
from cnnkit import GradientTape, _ranks, callbacks, layers, metrics, ops, optimizers
from custom_models import IMAGES, LABELS, dcgan, distiller, textbook, vae, wgan
from training_helpers import classifier, labelled, same_weights

QUIET = {"batch_size": 4, "verbose": 0}


@pytest.fixture
def runs(monkeypatch):
    """The programs that passes have run."""
    found, run = [], _ranks.Ranks.run
    monkeypatch.setattr(_ranks.Ranks, "run", lambda *given: found.append(given[1]) or run(*given))
    return found


def twins(make):
    """Two models with the same weights, and their data."""
    for _ in range(2):
        cnnkit.utils.set_random_seed(0)
        model, data = make(cnnkit, GradientTape)
        yield model
    yield data


def with_steps(**methods):
    """A model that has nothing but these methods."""
    model = type("Own", (cnnkit.Model,), methods)()
    model.compile()
    return model


def like(model, **methods):
    """A classifier with the weights of `model`, and these methods."""
    twin = type("Own", (cnnkit.Sequential,), methods)(cnnkit.models.clone_model(model).layers)
    twin.build(model.input_shape)
    twin.set_weights(model.get_weights())
    twin.compile("sgd", model.loss, metrics=["accuracy"])
    return twin


@pytest.mark.parametrize("make", [dcgan, wgan, vae, distiller, textbook])
def test_an_epoch_is_one_call_of_one_program(runs, make):
    model, data = make(cnnkit, GradientTape)
    before = model.get_weights()
    model.fit(*data, epochs=3, **QUIET)
    assert runs == runs[:1] * 3
    assert not same_weights(before, model.get_weights())


@pytest.mark.parametrize("make", [dcgan, wgan, vae, textbook])
def test_batch_by_batch_gives_the_same_bits(make):
    whole, single, data = twins(make)
    seen = []
    watcher = callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: seen.append(logs))
    history = whole.fit(*data, shuffle=False, **QUIET).history
    single.fit(*data, shuffle=False, callbacks=[watcher], **QUIET)
    assert same_weights(whole.get_weights(), single.get_weights())
    assert len(seen) == 3
    assert seen[-1] == pytest.approx({name: each[0] for name, each in history.items()})


def test_a_step_is_traced_once_for_each_form():
    shapes = []

    def train_step(self, data):
        shapes.append(data[0].shape)
        return cnnkit.Sequential.train_step(self, data)

    plain, (x, y) = classifier(), labelled()
    own = like(plain, train_step=train_step)
    options = {"epochs": 2, "shuffle": False, "class_weight": {1: 3}, "validation_split": 0.2}
    found, expected = (model.fit(x, y, **options, **QUIET).history for model in (own, plain))
    assert shapes == [(None, 5)]
    assert found == expected
    assert same_weights(own.get_weights(), plain.get_weights())


def test_the_older_names_report_the_loss_and_metrics():
    def train_step(self, data):
        x, y = data
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compiled_loss(y, y_pred, regularization_losses=self.losses)
        weights = self.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        self.compiled_metrics.update_state(y, y_pred)
        return {metric.name: metric.result() for metric in self.metrics}

    plain, data = classifier(layers.Dense(4, activity_regularizer="l2")), labelled()
    own = like(plain, train_step=train_step)
    found, expected = (model.fit(*data, shuffle=False, **QUIET).history for model in (own, plain))
    assert found == expected
    assert own.train_on_batch(*data) == plain.train_on_batch(*data)


def test_labels_are_checked_in_a_step_of_ones_own():
    model, _ = textbook(cnnkit, GradientTape)
    labels = np.where(np.arange(len(LABELS)) == 6, 3, LABELS)
    with pytest.raises(ValueError, match="row 6"):
        model.fit(IMAGES, labels, **QUIET)
    assert model.optimizer.iterations == 0
    with pytest.raises(ValueError, match="row 6"):
        model.train_on_batch(IMAGES, labels)


def test_a_second_phase_that_is_not_finite_undoes_the_step():
    model, twin, (data,) = twins(dcgan)
    broken = {**data, "second": np.where(np.arange(11)[:, None] == 5, np.nan, data["second"])}
    with pytest.raises(FloatingPointError, match="Row 5"):
        model.fit(broken, shuffle=False, **QUIET)
    twin.train_on_batch({name: each[:4] for name, each in data.items()})
    assert (model.d_optimizer.iterations, model.g_optimizer.iterations) == (1, 1)
    assert model.training_state.steps_run == 1
    # Going on shows that the optimizers' state is as it was, too.
    for each in (model, twin):
        each.train_on_batch(data)
    assert same_weights(model.get_weights(), twin.get_weights())


def test_a_run_with_random_numbers_resumes_bit_for_bit(tmp_path):
    def new(seed=0):
        cnnkit.utils.set_random_seed(seed)
        return dcgan(cnnkit, GradientTape, draws=True)[0]

    def crash(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    whole = new()
    whole.fit(IMAGES, epochs=4, **QUIET)
    backup = callbacks.BackupAndRestore(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        new().fit(IMAGES, epochs=4, callbacks=[backup, callbacks.LambdaCallback(crash)], **QUIET)
    resumed = new(seed=1)
    assert resumed.fit(IMAGES, epochs=4, callbacks=[backup], **QUIET).epoch == [2, 3]
    assert same_weights(resumed.get_weights(), whole.get_weights())


def test_data_comes_as_it_was_given():
    seen = []

    def test_step(self, data):
        seen.append(cnnkit._tree.map_structure(lambda each: each.dtype, data))
        return (
            {"sum": ops.sum(data[0]["ids"] - 2**40)} if isinstance(data[0], dict) else {"none": 0}
        )

    model, ids = with_steps(test_step=test_step), 2**40 + np.arange(3)
    x = {"ids": ids, "rest": [np.ones(3, "uint8"), np.ones(3)]}
    assert model.evaluate(x, np.ones(3, bool), verbose=0) == 3
    model.evaluate((ids.astype("int32"),) for _ in range(1))
    model.evaluate((ids,) * 4 for _ in range(1))
    assert seen == [
        ({"ids": "int64", "rest": ("uint8", "float32")}, "bool"),
        ("int32",),
        ("int64",) * 4,
    ]
    assert not model.built


@pytest.mark.parametrize(
    ("options", "total"),
    [
        ({"class_weight": {0: 5}}, 8),
        ({"class_weight": {0: 5}, "sample_weight": np.array([2, 1, 1, 0])}, 12),
        ({"class_weight": "balanced"}, 4),
    ],
)
@pytest.mark.parametrize("y", [np.array([0, 1, 1, 1]), np.eye(2)[[0, 1, 1, 1]]])
def test_class_weights_arrive_as_sample_weights(y, options, total):
    model = with_steps(train_step=lambda self, data: {"total": ops.sum(data[2])})
    assert model.fit(y, y, **options, **QUIET).history["total"] == pytest.approx([total])


def test_a_plain_log_is_that_of_the_last_batch():
    def train_step(self, x):
        return {"loss": ops.max(x), "rows": x, "more": {"fixed": 2}}

    history = with_steps(train_step=train_step).fit(np.arange(6.0)[::-1], shuffle=False, **QUIET)
    np.testing.assert_equal(history.history, {"loss": [1], "rows": [[1, 0]], "fixed": [2]})


def test_a_loss_that_no_metric_follows_is_not_logged_as_zero():
    model = with_steps(train_step=lambda self, x: {"loss": ops.sum(x)})
    assert model.train_on_batch(np.ones(3)) == 3


def test_logs_named_like_the_metrics_stand_for_them():
    def train_step(self, x):
        self.metrics[0].update_state(ops.max(x))
        return {"loss": ops.max(x)}

    history = with_steps(train_step=train_step).fit(np.arange(8.0), shuffle=False, **QUIET).history
    assert history == {"loss": [5]}


def test_metrics_in_attributes_start_afresh_and_others_do_not():
    outside = metrics.Sum(name="outside")

    def step(self, x):
        for metric in (self.inside, outside):
            metric.update_state(x)
        return {"inside": self.inside.result(), "outside": outside.result()}

    model, x = with_steps(train_step=step, test_step=step), np.ones(6)
    model.inside = metrics.Sum(name="inside")
    assert model.fit(x, epochs=2, validation_data=(x[:1],), **QUIET).history == {
        "inside": [6, 6],
        "outside": [6, 13],
        "val_inside": [1, 1],
        "val_outside": [7, 14],
    }
    assert model.test_on_batch(x) == [6, 20]
    assert model.metrics_names == ["inside", "outside"]


def test_compute_metrics_may_add_a_log():
    def compute_metrics(self, x, y, y_pred, sample_weight):
        logs = cnnkit.Sequential.compute_metrics(self, x, y, y_pred, sample_weight)
        self.size.update_state(x)
        return {**logs, "size": self.size.result(), "error": 1 - logs["accuracy"]}

    plain, (x, y) = classifier(), labelled()
    own = like(plain, compute_metrics=compute_metrics)
    own.size = metrics.Mean(name="size")
    loss, accuracy = plain.evaluate(x, y, **QUIET)
    expected = [loss, accuracy, x.mean(), 1 - accuracy]
    for _ in range(2):
        assert own.evaluate(x, y, **QUIET) == pytest.approx(expected, abs=1e-6)


def test_each_output_meets_its_own_metrics():
    class Own(cnnkit.Model):
        def call(self, x):
            return {"twice": 2 * x, "same": x}

        def test_step(self, data):
            return super().test_step(data)

    model, x = Own(), np.ones((2, 1))
    model.compile(loss="mse", metrics={"twice": "mae"})
    logs = model.test_on_batch(x, {"same": 0 * x, "twice": 5 * x}, return_dict=True)
    assert logs == {"loss": 10, "same_loss": 1, "twice_loss": 9, "twice_mae": 3}


def test_predict_step():
    def predict_step(self, x):
        return {"class": ops.argmax(self(x), -1), "x": x}

    plain, (x, y) = classifier(), labelled()
    own = like(plain, predict_step=predict_step)
    expected = {"class": plain.predict_classes(x), "x": x}
    np.testing.assert_equal(own.predict(x, **QUIET), expected)
    np.testing.assert_equal(own.predict_on_batch(x), expected)
    np.testing.assert_array_equal(own(x), plain(x))
    assert own.evaluate(x, y, **QUIET) == plain.evaluate(x, y, **QUIET)


def test_the_steps_also_take_arrays():
    plain, (x, y) = classifier(), labelled()
    own = like(plain)
    assert own.compute_loss(x, y, own(x)) == pytest.approx(plain.test_on_batch(x, y)[0])
    assert own.train_step((x, y)) == pytest.approx(plain.train_on_batch(x, y, return_dict=True))
    for found, expected in zip(own.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_timed_plan_changes_nothing():
    model, twin, data = twins(wgan)
    assert "conv" in model.describe_plan(*data, batch_size=4, timed=True)
    for each in (model, twin):
        each.train_on_batch(*data)
    assert same_weights(model.get_weights(), twin.get_weights())


def test_callbacks_follow_logs_of_any_name(capsys):
    model, data = vae(cnnkit, GradientTape)
    model.optimizer = optimizers.SGD(0.0)
    stop = callbacks.EarlyStopping("val_error", patience=1)
    history = model.fit(*data, epochs=9, validation_data=data, callbacks=[stop], verbose=2)
    assert history.epoch == [0, 1]
    assert "val_divergence" in capsys.readouterr().out


def test_a_step_must_return_its_logs():
    with pytest.raises(TypeError, match="`train_step` must return a dict"):
        with_steps(train_step=lambda self, data: None).fit(np.ones(3))


def test_a_subclass_may_use_common_names():
    model, data = wgan(cnnkit, GradientTape)
    for name in ("network", "graph", "state", "step", "encoder", "programs", "objective"):
        setattr(model, name, "mine")
    assert list(model.fit(*data, **QUIET).history) == ["c_loss", "g_loss"]
    assert list(model.held_optimizers()) == ["optimizer", "c_optimizer", "g_optimizer"]


def test_a_model_without_call_cannot_validate_by_default():
    with pytest.raises(NotImplementedError, match="`test_step` to validate"):
        with_steps(train_step=lambda self, x: {}).fit(np.ones(4), validation_split=0.5)


def test_the_built_in_step_leaves_an_unused_weight_alone():
    model = classifier(optimizer=optimizers.AdamW(0.1, weight_decay=0.5))
    unused = model.add_weight((2,), "ones")
    model.fit(*labelled(), **QUIET)
    assert unused.numpy().tolist() == [1, 1]


def test_freezing_one_model_keeps_the_programs_of_another(runs):
    model, other, data = classifier(), classifier(), labelled()
    model.fit(*data, **QUIET)
    other.trainable = False
    other.add(layers.Dense(2))
    model.fit(*data, **QUIET)
    assert runs[0] is runs[1]


def test_a_freeze_after_a_failed_trace_is_seen():
    model, (x, y) = classifier(), labelled()
    with pytest.raises(ValueError, match="expects shape"):
        model.train_on_batch(x[:, :2], y)
    for trainable in (False, True):
        model.layers[0].trainable = trainable
        before = model.layers[0].get_weights()
        model.train_on_batch(x, y)
        assert same_weights(before, model.layers[0].get_weights()) != trainable

import io
import json
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import cnnkit
from cnnkit import _core, callbacks, layers, optimizers
from training_helpers import classifier, labelled, same_weights, small_model


def test_fit_learns_and_logs():
    x, y = labelled(300)
    model = classifier(optimizer=optimizers.Adam(0.03))
    history = model.fit(x, y, epochs=10, validation_data=labelled(seed=1), verbose=0)
    assert list(history.history) == ["accuracy", "loss", "val_accuracy", "val_loss"]
    assert history.epoch == list(range(10))
    assert history.history["val_accuracy"][-1] > 0.85
    assert model.history is history
    assert model.metrics_names == ["loss", "accuracy"]
    assert model.optimizer.iterations == 100


def test_evaluate_weighs_the_short_last_batch_by_its_size():
    x, y = labelled()
    model = classifier()
    scores = model.predict(x, verbose=0)
    expected = [-np.log(scores[np.arange(50), y]).mean(), (scores.argmax(1) == y).mean()]
    assert model.evaluate(x, y, batch_size=16, verbose=0) == pytest.approx(expected, rel=1e-5)
    assert model.test_on_batch(x, y) == pytest.approx(expected, rel=1e-5)
    assert model.train_on_batch(x, y) == pytest.approx(expected, rel=1e-5)
    assert (model.predict_classes(x) == model.predict_on_batch(x).argmax(1)).all()


def test_an_epoch_over_arrays_is_one_run_of_the_engine(monkeypatch):
    runs = []

    class Counted(_core.Program):
        def run(self, *args, **kwargs):
            runs.append(self)
            return super().run(*args, **kwargs)

    monkeypatch.setattr(_core, "Program", Counted)
    model = classifier(optimizer=optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 9)))
    model.fit(
        *labelled(),
        batch_size=4,
        epochs=3,
        verbose=0,
        callbacks=callbacks.EarlyStopping("loss", patience=3),
    )
    assert len(runs) == 3
    assert len(set(runs)) == 1


def test_batch_callbacks_do_not_change_the_result():
    results = []
    for hooks in ([], [callbacks.LambdaCallback(on_batch_end=lambda batch, logs: None)]):
        cnnkit.utils.set_random_seed(1)
        model = classifier(layers.Dropout(0.3), optimizer=optimizers.SGD(lr=0.1, decay=0.1))
        history = model.fit(*labelled(), batch_size=8, epochs=2, verbose=0, callbacks=hooks)
        results.append((model.get_weights(), history.history["loss"]))
    assert same_weights(results[0][0], results[1][0])
    assert results[0][1] == pytest.approx(results[1][1])


@pytest.mark.parametrize("steps", [None, 3])
def test_fits_in_a_row_equal_one_long_fit(steps):
    def trained(*spans):
        cnnkit.utils.set_random_seed(1)
        model = classifier(layers.Dropout(0.3), optimizer="adam")
        for first, last in spans:
            model.fit(*labelled(), 8, last, 0, initial_epoch=first, steps_per_epoch=steps)
            model.evaluate(*labelled(), verbose=0)
            state = json.dumps(model.training_state.get_config())
            model.training_state = type(model.training_state)()
            model.training_state.restore(json.loads(state))
        return model.get_weights()

    assert same_weights(trained((0, 3)), trained((0, 2), (2, 3)))
    assert same_weights(trained((0, 3)), trained((0, 1), (0, 1), (0, 1)))


def test_arrays_are_not_copied():
    x, y = np.ones((4000, 1000), "uint8"), np.zeros(4000, "uint8")
    model = small_model(1, None, features=1000, optimizer="sgd", loss="mae")
    model.fit(x[:10], y[:10], verbose=0)
    tracemalloc.start()
    model.fit(x, y, validation_split=0.2, verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


@pytest.mark.parametrize("dtype", ["bool", "uint8", ">i4", "float16", ">f8"])
def test_any_real_dtype_and_stride(dtype, rng):
    x = rng.integers(0, 2, (10, 20))[::2, ::-2].T
    model = classifier()
    expected = model.predict(x.astype("float32"), verbose=0)
    assert np.array_equal(model.predict_on_batch(x.astype(dtype)), expected)
    assert np.array_equal(model.predict_on_batch(x.tolist()), expected)


def test_images_of_many_sizes_keep_a_bounded_number_of_programs():
    model = cnnkit.Sequential([cnnkit.Input((None, None, 1)), layers.Conv2D(2, 3)])
    for size in range(3, 50):
        assert model.predict_on_batch(np.ones((1, size, 4, 1))).shape == (1, size - 2, 2, 2)
    assert len(model.compile_state.programs.kept) <= 32


def test_trainable_holds_from_the_next_step():
    x, y = labelled()
    model = classifier(optimizer=optimizers.AdamW())
    first, seen = model.layers[0], []

    def freeze(batch, logs):
        seen.append(first.get_weights())
        first.trainable = batch < 1

    model.fit(
        x, y, batch_size=10, verbose=0, callbacks=[callbacks.LambdaCallback(on_batch_end=freeze)]
    )
    assert not same_weights(seen[0], seen[1])
    assert same_weights(seen[1], seen[4])
    first.trainable = True
    model.train_on_batch(x, y)
    assert not same_weights(seen[4], first.get_weights())


def test_a_non_finite_step_raises_and_keeps_the_last_good_weights():
    x, y = labelled()
    model, twin = (classifier(layers.BatchNormalization()) for _ in range(2))
    x[25, 1] = np.nan
    for mine, theirs in zip(model.weights, twin.weights, strict=True):
        theirs.variable.assign(mine.numpy())
    twin.fit(x[:20], y[:20], batch_size=10, shuffle=False, verbose=0)
    with pytest.raises(FloatingPointError, match="NaN"):
        model.fit(x, y, batch_size=10, shuffle=False, verbose=0)
    assert same_weights(model.get_weights(), twin.get_weights())
    assert model.optimizer.iterations == 2
    assert (
        model.fit(x, y, verbose=0, batch_size=50, callbacks=[callbacks.TerminateOnNaN()]).epoch
        == []
    )


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupted_fit_leaves_a_usable_model(error):
    def interrupt(batch, logs):
        if batch == 2:
            raise error

    model = classifier()
    with pytest.raises(error):
        model.fit(
            *labelled(), 10, verbose=0, callbacks=[callbacks.LambdaCallback(on_batch_end=interrupt)]
        )
    model.fit(*labelled(), 10, verbose=0)
    assert model.optimizer.iterations == 8


def test_overlapping_fits_raise():
    model, errors = classifier(), []

    def fit_again():
        try:
            model.fit(*labelled(), verbose=0)
        except RuntimeError as error:
            errors.append(str(error))

    def overlap(epoch, logs):
        fit_again()
        thread = threading.Thread(target=fit_again)
        thread.start()
        thread.join()

    model.fit(*labelled(), verbose=0, callbacks=[callbacks.LambdaCallback(on_epoch_end=overlap)])
    assert "callback" in errors[0]
    assert "another thread" in errors[1]


def test_predict_on_a_single_batch_keeps_its_line_and_its_callbacks(capsys):
    x, _ = labelled(8)
    model, ended = classifier(), []
    expected = model.predict(x, batch_size=1, verbose=0)
    assert np.allclose(model.predict(x[:1]), expected[:1], atol=1e-6)
    assert capsys.readouterr().out.startswith("1/1 - ")
    model.predict(x, verbose=0, callbacks=callbacks.LambdaCallback(on_predict_end=ended.append))
    assert ended == [{}]


def test_many_threads_predict_at_once():
    x, _ = labelled(8)
    model, found = classifier(), {}

    def predict(row):
        found[row] = [model.predict_on_batch(x[row : row + 1])[0] for _ in range(50)]

    threads = [threading.Thread(target=predict, args=(row,)) for row in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for row, expected in enumerate(model.predict(x, verbose=0)):
        assert np.allclose(found[row], expected, atol=1e-6)


def test_dropout_forced_on_differs_between_predictions():
    x = cnnkit.Input((50,))
    model = cnnkit.Model(x, layers.Dropout(0.5)(x, training=True))
    assert not np.array_equal(*(model.predict_on_batch(np.ones((1, 50))) for _ in range(2)))


def test_several_inputs_and_outputs_by_name_or_place(rng):
    a, b = cnnkit.Input((2,), name="a"), cnnkit.Input((3,), name="b")
    joined = layers.Concatenate()([a, b])
    outputs = [
        layers.Dense(1, name="size")(joined),
        layers.Dense(1, "sigmoid", name="kind")(joined),
    ]
    model = cnnkit.Model([a, b], outputs)
    model.compile("sgd", {"kind": "bce", "size": "mse"}, {"size": 0.5}, {"kind": "accuracy"})
    x, y = (
        [rng.normal(size=(9, 2)), rng.normal(size=(9, 3))],
        [rng.normal(size=9), rng.random(9) > 0.5],
    )
    logs = model.evaluate(x, y, verbose=0, return_dict=True)
    assert model.metrics_names == ["loss", "size_loss", "kind_loss", "kind_accuracy"]
    assert logs["loss"] == pytest.approx(0.5 * logs["size_loss"] + logs["kind_loss"])
    named = {"b": x[1], "a": x[0]}, {"kind": y[1], "size": y[0]}
    assert model.test_on_batch(*named, return_dict=True) == pytest.approx(logs)
    weighted = model.test_on_batch(*named, {"size": np.zeros(9)}, return_dict=True)
    assert weighted["loss"] == pytest.approx(logs["kind_loss"])
    with pytest.raises(ValueError, match="'kind' has a loss"):
        model.fit(x, {"size": y[0]})
    with pytest.raises(ValueError, match="Did you mean 'size'"):
        model.compile("sgd", {"sise": "mse"})


def test_a_subclassed_model_trains_on_its_own_penalty_alone():
    class Shrinker(cnnkit.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2)

        def call(self, inputs):
            outputs = self.dense(inputs)
            self.add_loss(cnnkit.ops.mean(cnnkit.ops.square(outputs)))
            return outputs

    model = Shrinker()
    model.compile(optimizers.SGD(0.2))
    losses = model.fit(labelled()[0], epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 10


def batches(x, y):
    return ((x[start : start + 10], y[start : start + 10]) for start in range(0, len(x), 10))


def test_a_generator_that_runs_out_raises_but_a_list_restarts():
    x, y = labelled()
    model = classifier()
    assert len(model.fit(list(batches(x, y)), epochs=2, verbose=0).epoch) == 2
    assert len(model.fit(batches(x, y), epochs=2, steps_per_epoch=2, verbose=0).epoch) == 2
    assert model.evaluate(batches(x, y), verbose=0) == pytest.approx(model.test_on_batch(x, y))
    assert np.allclose(
        model.predict(batches(x, y), verbose=0), model.predict_on_batch(x), atol=1e-6
    )
    with pytest.raises(ValueError, match="ran out"):
        model.fit(batches(x, y), epochs=2, verbose=0)


def test_too_many_steps_do_not_predict_rows_twice():
    assert len(classifier().predict(labelled()[0], 10, 0, steps=6)) == 50
    assert len(classifier().predict(labelled()[0], 10, 0, steps=2)) == 20


@pytest.mark.parametrize(("frequency", "count"), [(2, 2), ([1, 2, 5], 3)])
def test_validation_freq(frequency, count):
    history = classifier().fit(
        *labelled(), epochs=5, verbose=0, validation_split=0.4, validation_freq=frequency
    )
    assert len(history.history["val_loss"]) == count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nb_epoch": 3}, "Use `epochs`"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"epochs": 1.5}, "`epochs`"),
        ({"batch_size": 0}, "batch_size"),
        ({"verbose": "loud"}, "`verbose`"),
        ({"y": np.zeros(49)}, "x has 50, y has 49"),
        ({"y": None}, "no targets"),
        ({"x": np.zeros((0, 5)), "y": np.zeros(0)}, "no rows"),
        ({"x": np.zeros((50, 4))}, r"\(None, 5\).*\(None, 4\)"),
        ({"sample_weight": np.ones((50, 2))}, "Weights of shape"),
        ({"validation_split": 1.0}, "none for training"),
        ({"validation_data": (np.zeros((3, 4)), np.zeros(3))}, "`validation_data`"),
        ({"callbacks": [callbacks.EarlyStopping]}, "instances of Callback"),
    ],
)
def test_bad_arguments_raise_before_any_step(options, message):
    x, y = labelled()
    model = classifier()
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**{"x": x, "y": y, **options})
    assert model.optimizer.iterations == 0


def test_what_the_engine_cannot_honour_raises():
    with pytest.raises(ValueError, match="Call `compile`"):
        small_model().fit(*labelled())
    with pytest.raises(AttributeError, match="`fit` takes generators"):
        classifier().fit_generator(None)


def test_compile_config_survives_json():
    model = classifier(
        optimizer=optimizers.Adam(0.02),
        metrics=["acc", cnnkit.metrics.AUC(), "sparse_top_k_categorical_accuracy"],
    )
    twin = small_model()
    twin.set_weights(model.get_weights())
    twin.compile_from_config(json.loads(json.dumps(model.get_compile_config())))
    assert twin.train_on_batch(*labelled(), return_dict=True) == model.train_on_batch(
        *labelled(), return_dict=True
    )
    assert same_weights(twin.get_weights(), model.get_weights())


def test_a_log_file_gets_one_plain_line_an_epoch(capsys):
    classifier().fit(*labelled(), epochs=2, validation_split=0.2)
    lines = capsys.readouterr().out.split("\n")
    assert [line[:6] for line in lines] == ["Epoch ", "2/2 - ", "Epoch ", "2/2 - ", ""]
    assert "val_accuracy: " in lines[3]
    assert all(line.isprintable() for line in lines)


@pytest.mark.parametrize("notebook", [False, True])
def test_a_terminal_or_notebook_gets_a_moving_bar(notebook, monkeypatch):
    class Screen(io.StringIO):
        __module__ = "ipykernel.iostream" if notebook else __name__
        encoding = "utf-8"

        def isatty(self):
            return not notebook

    screen = Screen()
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("cnnkit.training.progress._SECONDS_BETWEEN_DRAWS", 0)
    classifier().fit(list(batches(*labelled())))
    assert sys.stdout is screen
    assert "2/5 " in screen.getvalue()
    assert "=" not in screen.getvalue()
    assert "5/5 " + "━" * 20 in screen.getvalue().split("\r")[-1]

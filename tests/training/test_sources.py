"""Every kind of source, held to the same rules."""

import itertools

import h5py
import numpy as np
import pytest

import cnnkit
from cnnkit import data, layers, losses, utils
from training_helpers import classifier, labelled, same_weights, small_model

SIZE = 10


def slices(*parts):
    def cut(part, rows):
        if isinstance(part, dict):
            return {key: cut(each, rows) for key, each in part.items()}
        return part[rows]

    count = len(next(iter(parts[0].values())) if isinstance(parts[0], dict) else parts[0])
    return [
        tuple(cut(part, slice(start, start + SIZE)) for part in parts)
        for start in range(0, count, SIZE)
    ]


class Own(utils.PyDataset):
    def __init__(self, batches, **options):
        super().__init__(**options)
        self.batches, self.shape = batches, (5,)

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, number):
        return self.batches[number]


class Circling:
    """Has a length, but its iterator starts again for ever."""

    def __init__(self, batches):
        self.batches, self.drawn = batches, 0

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        return self

    def __next__(self):
        self.drawn += 1
        assert self.drawn < 1000
        return self.batches[(self.drawn - 1) % len(self)]


class Rewinding(Circling):
    def __next__(self):
        if self.drawn == len(self):
            self.drawn = 0
            raise StopIteration
        return super().__next__()


class Foreign(Circling):
    """Like another library's image iterator, from which a batch has been taken."""

    passes = 0

    def __init__(self, batches):
        super().__init__(batches)
        next(self)

    def __getitem__(self, number):
        return self.batches[number]

    def on_epoch_end(self):
        self.passes += 1


SOURCES = {
    "function": lambda batches: lambda: iter(batches),
    "lists": lambda batches: lambda: map(list, batches),
    "own": Own,
    "workers": lambda batches: Own(batches, workers=2),
    "circling": Circling,
    "rewinding": Rewinding,
    "foreign": Foreign,
    "stream": lambda batches: data.map(lambda *parts: parts, Foreign(batches)),
    "empty batch": lambda batches: Own([*batches, tuple(map(no_rows, batches[0]))]),
}


def no_rows(part):
    return {k: no_rows(v) for k, v in part.items()} if isinstance(part, dict) else part[:0]


@pytest.fixture(params=SOURCES)
def source(request):
    return lambda *parts: SOURCES[request.param](slices(*parts))


def test_a_source_gives_what_its_arrays_do(source):
    x, y = labelled()
    model, twin = classifier(), classifier()
    twin.set_weights(model.get_weights())
    options = {"epochs": 3, "shuffle": False, "class_weight": "balanced", "verbose": 0}
    found = model.fit(source(x, y), validation_data=source(x, y), **options)
    expected = twin.fit(x, y, SIZE, validation_data=(x, y), **options)
    assert found.history == expected.history
    assert same_weights(model.get_weights(), twin.get_weights())
    batches = source(x, y)
    for steps in (None, None, 99):
        assert np.array_equal(model.predict(batches, steps=steps), twin.predict(x, SIZE))
        assert model.evaluate(batches, steps=steps) == twin.evaluate(x, y, SIZE)
    scaling = layers.Normalization()
    scaling.adapt(batches)
    np.testing.assert_allclose(scaling.variance.numpy(), x.var(0), rtol=1e-5)


def test_hooks_run_once_a_pass_and_no_batch_is_lost():
    batches = slices(*labelled())
    for wrap in (lambda source: source, data.Stream):
        foreign = Foreign(batches)
        classifier().fit(wrap(foreign), epochs=3, verbose=0)
        assert (foreign.passes, foreign.drawn) == (3, 1)
    circling = Circling(batches)
    classifier().fit(circling, epochs=3, steps_per_epoch=4, verbose=0)
    assert circling.drawn == 12


def test_what_follows_the_loop_of_a_sized_source_still_runs():
    class Loader(Circling):
        def __iter__(self):
            yield from self.batches
            self.drawn += 1

    loader = Loader(slices(*labelled()))
    classifier().fit(loader, epochs=2, verbose=0)
    assert loader.drawn == 2


def test_binary_targets_are_checked_in_any_source(source):
    x, y = labelled(classes=2)
    model = small_model(1, "sigmoid", loss="bce")
    y[-1] = 255
    for run in (model.fit, model.evaluate, lambda s: model.fit(x[:5], y[:5], validation_data=s)):
        with pytest.raises(ValueError, match="run from 0 to 255"):
            run(source(x, y))
    assert model.evaluate(source(x, y, y < 2), verbose=0) > 0
    with pytest.raises(ValueError, match="to 255"):
        model.evaluate(source(x, y, y > 0))


def test_binary_targets_are_checked_in_files_and_single_batches(tmp_path, monkeypatch):
    x, y = labelled(classes=2)
    model = small_model(1, "sigmoid", loss="bce")
    for run in (model.train_on_batch, model.test_on_batch, model.evaluate, model.gradients):
        with pytest.raises(ValueError, match="from 1 to 2"):
            run(x, y + 1)
    with h5py.File(tmp_path / "y.h5", "w") as file:
        file["y"] = y + 1
        for largest_read_whole in (1000, 1):
            monkeypatch.setattr("cnnkit.training.target_checks.CHUNK_ELEMENTS", largest_read_whole)
            with pytest.raises(ValueError, match="from 1 to 2"):
                model.fit(x, file["y"])
    assert model.optimizer.iterations == 0


@pytest.mark.parametrize("ignored", [None, -1])
def test_class_numbers_are_checked_in_any_source(source, ignored):
    x, y = labelled()
    y[-1] = 3
    model = small_model(loss=losses.SparseCategoricalCrossentropy(ignore_class=ignored))
    with pytest.raises(ValueError, match="label 3"):
        model.fit(source(x, y))


def test_what_comes_beside_the_inputs_does_not_stop_a_prediction(source):
    x, model = labelled()[0], classifier()
    names = [f"{number}.png" for number in range(50)]
    assert np.array_equal(model.predict(source(x, names)), model.predict(x, SIZE))


def test_frames_are_matched_in_any_source(source):
    pandas = pytest.importorskip("pandas")
    x, y = labelled()
    frame, y = pandas.DataFrame(x, columns=list("abcde")), pandas.Series(y)
    other = frame[list("edcba")].assign(id="text")
    model = classifier()
    history = model.fit(source(frame, y), validation_data=(other, y), batch_size=SIZE, verbose=0)
    assert history.history["val_loss"] == [model.evaluate(x, y, SIZE)[0]]
    assert np.array_equal(model.predict(source(other)), model.predict(x, SIZE))
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['a'\]"):
        model.evaluate(source(frame.drop(columns="a"), y))


def difference(keys=("plus", "minus")):
    inputs = {key: cnnkit.Input((1,), name=key) for key in keys}
    model = cnnkit.Model(inputs, layers.Subtract(name="gap")(list(inputs.values())))
    model.compile(loss="mse")
    return model


def test_extra_keys_are_left_unread(source):
    x = {"id": np.array(["text"] * 50), "minus": np.ones(50), "plus": np.full(50, 3)}
    y = {"gap": np.full(50, 2), "id": x["id"]}
    model = difference()
    assert model.evaluate(x, y) == model.evaluate(source(x, y)) == model.test_on_batch(x, y) == 0
    for outputs in (model(x), model.predict(x), model.predict(source(x))):
        assert outputs.tolist() == [[2]] * 50
    with pytest.raises(ValueError, match=r"has the inputs \['plus', 'minus'\]"):
        model.predict({"plus": x["plus"], "less": x["minus"]})


def test_a_subclass_gets_no_text_entries(source):
    class Picky(cnnkit.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(1)

        def call(self, inputs):
            return self.dense(inputs["size"])

    model, (x, y) = Picky(), labelled()
    model.compile("sgd", "mse")
    given = {"size": x, "name": np.array([f"row {number}" for number in range(len(x))])}
    with pytest.warns(UserWarning, match=r"\['name'\].*hold no numbers") as caught:
        model.fit(source(given, y), epochs=2, verbose=0)
    assert len(caught) == 1
    expected = model.predict({"size": x}, SIZE)
    assert np.array_equal(model.predict(source(given, y)), expected)
    np.testing.assert_allclose(model(given), expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["csr_matrix", "coo_matrix", "csc_array", "lil_array"])
def test_a_sparse_matrix_gives_what_its_array_does(kind):
    x, y = labelled()
    x = x * (x > 0)
    sparse = getattr(pytest.importorskip("scipy.sparse"), kind)(x)
    model, twin = classifier(), classifier()
    twin.set_weights(model.get_weights())
    twin.training_state.shuffle_seed = model.training_state.seed()
    options = {"epochs": 2, "validation_split": 0.2, "verbose": 0}
    assert model.fit(sparse, y, **options).history == twin.fit(x, y, **options).history
    assert model.train_on_batch(sparse, y) == twin.train_on_batch(x, y)
    assert model.evaluate([(sparse, y)]) == twin.evaluate(x, y, len(x))
    assert np.array_equal(model.predict(sparse), twin.predict(x))
    assert np.array_equal(model(sparse), twin(x))
    assert np.array_equal(data.split(sparse, y)[1][0], data.split(x, y)[1][0])
    scaling = layers.Normalization()
    scaling.adapt(sparse)
    np.testing.assert_allclose(scaling.mean.numpy(), x.mean(0), rtol=1e-5)


def test_a_sparse_matrix_is_never_dense_all_at_once():
    sparse = pytest.importorskip("scipy.sparse").eye(10**6, format="csr")
    model = cnnkit.Sequential([layers.Dense(1, kernel_initializer="ones")])
    assert model.predict(sparse, 2, steps=1).tolist() == [[1], [1]]


def test_a_list_for_a_dict_raises_unless_its_order_is_certain(tmp_path):
    x, y = [np.ones((4, 1)), np.zeros((4, 1))], np.ones(4)
    difference().save(tmp_path / "model.keras")
    for model in (difference(), cnnkit.models.load_model(tmp_path / "model.keras")):
        for run in (model, model.predict, model.predict_on_batch, model.gradients):
            with pytest.raises(ValueError, match=r"keys \['plus', 'minus'\]"):
                run(x)
        with pytest.raises(ValueError, match="Give a dict"):
            model.fit(lambda: [(tuple(x), y)])
    assert difference("ab").evaluate(x, y) == 0

    inputs = cnnkit.Input((1,))
    model = cnnkit.Model(inputs, {"twice": inputs * 2, "half": inputs / 2})
    model.compile(loss="mse")
    with pytest.raises(ValueError, match="`y` is a list"):
        model.evaluate(y, [y * 2, y / 2])
    with pytest.raises(ValueError, match="`sample_weight` is a list"):
        model.evaluate(y, {"twice": y, "half": y}, sample_weight=[y, 0 * y])


def test_a_batch_without_rows_gives_outputs_without_rows_and_takes_no_step():
    x, y = labelled()
    model = classifier(layers.BatchNormalization())
    before = model.get_weights()
    for run in (model, model.predict, model.predict_on_batch):
        assert run(x[:0]).shape == (0, 3)
    assert model.train_on_batch(x[:0], y[:0]) == model.test_on_batch(x[:0], y[:0]) == [0, 0]
    assert same_weights(before, model.get_weights())
    for run in (model.fit, model.evaluate):
        with pytest.raises(ValueError, match="no rows"):
            run(x[:0], y[:0])


def test_counts_of_steps_as_scripts_work_them_out():
    x, y = labelled()
    model = classifier()
    model.fit(x, y, SIZE, steps_per_epoch=np.ceil(2.5), verbose=0)
    model.fit(x, y, SIZE, steps_per_epoch=-1, validation_batch_size=4, verbose=0)
    assert model.optimizer.iterations == 3 + 5
    assert model.evaluate(x, y, steps=len(x) // 64) == model.evaluate(x, y)
    with pytest.raises(ValueError, match="steps"):
        model.evaluate(itertools.cycle([(x, y)]), steps=0)


@pytest.mark.parametrize("form", [list, iter, lambda x: [(row, 0) for row in x]])
def test_adapt_takes_single_samples(form):
    x, scaling = labelled()[0], layers.Normalization()
    scaling.adapt(form(x))
    np.testing.assert_allclose(scaling.mean.numpy(), x.mean(0), atol=1e-6)

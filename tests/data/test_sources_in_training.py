import h5py
import numpy as np
import pytest

import cnnkit as keras
from cnnkit import data
from cnnkit.data import stored, windows

X = np.random.default_rng(0).normal(size=(70, 3, 2))
Y = X.sum(axis=(1, 2))[:, None]
BATCHES = [(X[start : start + 16], Y[start : start + 16]) for start in range(0, 70, 16)]


class Batches(keras.utils.Sequence):
    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        return BATCHES[index]


class Samples:
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index % len(X)], Y[index % len(X)]


def from_matlab(folder):
    with h5py.File(folder / "a.mat", "w") as file:
        file["ct"], file["pet"], file["label"] = X[..., 0].T, X[..., 1].T, Y.T
    x = data.stack([data.open_array(folder / "a.mat", name) for name in ("ct", "pet")], axis=-1)
    return x, data.open_array(folder / "a.mat", "label")


def from_torch(_):
    torch = pytest.importorskip("torch")
    samples = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    return (torch.utils.data.DataLoader(samples, batch_size=16),)


def results(source, shuffle=False):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((3, 2)),
            keras.layers.Flatten(),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(1),
        ]
    )
    model.compile("sgd", "mse")
    options = {"batch_size": 16, "verbose": 0}
    model.fit(*source, epochs=2, shuffle=shuffle, **options)
    return np.append(model.predict(source[0], **options), model.evaluate(*source, **options))


@pytest.mark.parametrize(
    "make",
    [
        from_matlab,
        from_torch,
        lambda _: (Batches(),),
        lambda _: (BATCHES,),
        lambda _: (data.batch(Samples(), 16),),
        lambda _: (data.batch(lambda: zip(X, Y, strict=True), 16),),
    ],
)
def test_every_source_trains_as_arrays_do(tmp_path, make):
    np.testing.assert_allclose(results(make(tmp_path)), results((X, Y)), rtol=1e-6)


def test_a_small_file_is_shuffled_as_arrays_are(tmp_path):
    np.testing.assert_array_equal(results(from_matlab(tmp_path), True), results((X, Y), True))


def test_a_bad_label_is_named_by_its_row_in_the_file(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    monkeypatch.setattr(windows, "LARGEST_WINDOW_BYTES", 1)
    with pytest.raises(ValueError, match="row 66 has the label 2"):
        model.fit(data.open_array(tmp_path / "x.npy"), 2 * (np.arange(70) == 66), batch_size=8)


class Counted:
    """Stands in for a data set in chunks, and counts the rows that are read from it."""

    shape, dtype, chunks, rows_read = X.shape, X.dtype, (5, 3, 2), 0

    def __len__(self):
        return len(X)

    def __getitem__(self, key):
        self.rows_read += len(X[key])
        return X[key]


def test_a_lazy_split_is_read_once_a_pass_and_predicted_in_its_own_order(monkeypatch):
    monkeypatch.setattr(windows, "SMALLEST_WINDOW_BYTES", 1)
    monkeypatch.setattr(windows, "LARGEST_WINDOW_BYTES", 400)
    monkeypatch.setattr(stored, "_CALL_BYTES", 1)
    source = Counted()
    (x, y), _ = data.split(source, Y)
    (x_memory, _), _ = data.split(X, Y)
    x, x_memory = x / 2, x_memory / 2
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    options = {"batch_size": 4, "verbose": 0}
    expected, loss = model.predict(x_memory, **options), model.evaluate(x_memory, y, **options)

    source.rows_read = 0
    np.testing.assert_allclose(model.predict(x, **options), expected, atol=1e-6)
    assert model.evaluate(x, y, **options) == pytest.approx(loss, rel=1e-5)
    history = model.fit(x, y, validation_data=(x, y), **options).history
    assert [*history["loss"], *history["val_loss"]] == pytest.approx([loss, loss], rel=1e-5)
    assert source.rows_read <= 4 * len(X)
    np.testing.assert_allclose(model.predict(x, steps=2, **options), expected[:8], atol=1e-6)


def test_a_data_set_of_single_samples_points_to_batch():
    class Labelled(Samples):
        def __getitem__(self, index):
            return X[index], 1

    with pytest.raises(ValueError, match=r"use data\.batch"):
        keras.Sequential([keras.layers.Dense(1)]).predict(Labelled(), verbose=0)

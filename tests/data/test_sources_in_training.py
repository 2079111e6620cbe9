import h5py
import numpy as np
import pytest

import cnnkit as keras
from cnnkit import data
from cnnkit.data import windows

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

"""What users' classes keep in a file: assets, stores, build and compile configs, and options."""

import copy
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cnnkit
from cnnkit import layers, ops
from cnnkit.callbacks import BackupAndRestore, ModelCheckpoint
from cnnkit.models import clone_model, load_model
from saving_helpers import RELOADS, assert_same_weights, each_reload, with_hooks

X = np.arange(6, dtype="float32").reshape(3, 2)
CLASSES = with_hooks(cnnkit)


def worded(words=("red", "green")):
    model = cnnkit.Sequential([cnnkit.Input((2,)), *(CLASSES["Words"]() for _ in words)])
    for layer, word in zip(model.layers, words, strict=True):
        layer.word, layer.count = word, len(word)
    model.compile("sgd", "mse")
    return model


def hooked_state(model):
    return [(layer.word, layer.count) for layer in model.layers]


@each_reload
def test_assets_and_stores_come_back_to_their_layers(reload, tmp_path):
    model = worded()
    loaded = reload(model, tmp_path, **CLASSES)
    assert hooked_state(loaded) == [("red", 3), ("green", 5)]
    assert_same_weights(loaded, model)


def test_a_backup_has_them_too_and_a_file_of_weights_has_the_stores(tmp_path):
    first, second, third = worded(), worded(("", "")), worded(("", ""))
    for model in (first, second):
        model.fit(X, X, verbose=0, callbacks=[BackupAndRestore(tmp_path, delete_checkpoint=False)])
    assert hooked_state(second) == hooked_state(first)
    first.save_weights(tmp_path / "a.weights.h5")
    third.load_weights(tmp_path / "a.weights.h5")
    assert hooked_state(third) == [("", 3), ("", 5)]


def test_a_store_that_does_not_fit_changes_no_weight(tmp_path):
    worded(["red"]).save_weights(tmp_path / "a.weights.h5")
    model = worded()
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"load_own_variables.*skip_mismatch"):
        model.load_weights(tmp_path / "a.weights.h5")
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("name", ["../../../out.txt", "..\\..\\..\\out.txt"])
def test_an_assets_name_cannot_lead_out_of_its_folder(name, tmp_path, monkeypatch):
    (inner := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(inner))
    worded().save(tmp_path / "a.keras")
    with zipfile.ZipFile(tmp_path / "a.keras", "a") as archive:
        archive.writestr(f"assets/layers/words/{name}", "text")
    with pytest.raises(ValueError, match="outside its folder"):
        load_model(tmp_path / "a.keras", CLASSES)
    assert not list(inner.iterdir())


def test_saving_into_a_folder_again_removes_only_the_old_assets(tmp_path):
    worded().save(tmp_path, zipped=False)
    (tmp_path / "assets/notes.txt").touch()
    worded(["blue"]).save(tmp_path, zipped=False)
    left = {path.relative_to(tmp_path / "assets") for path in tmp_path.rglob("*.txt")}
    assert left == {Path("notes.txt"), Path("layers/words/texts/word.txt")}
    assert hooked_state(load_model(tmp_path, CLASSES)) == [("blue", 4)]


@each_reload
def test_build_and_compile_configs(reload, tmp_path):
    table = CLASSES["Table"]()
    table.make(5)
    start = cnnkit.Input((2,))
    model = CLASSES["Tuned"](start, table(start), gain=3.0)
    model.compile(rate=0.25)
    model.fit(X, X, verbose=0)
    loaded = reload(model, tmp_path, **CLASSES)
    assert (loaded.gain, loaded.rate, loaded.optimizer.iterations) == (3.0, 0.25, 1)
    assert_same_weights(loaded, model)


class Holding(layers.Layer):
    def __init__(self, held, **kwargs):
        super().__init__(**kwargs)
        self.held = held

    def call(self, x):
        return self.held(x) if callable(self.held) else x


@each_reload
@pytest.mark.parametrize(
    "option",
    [
        [(1, (2, 3)), {0: (4,), 1.5: None, "a": True}],
        {"class_name": "Dense", "config": {"units": 2}},
        {"class_name": "Policy", "config": 1},
        np.array(["cat", "größe"]),
        [np.ones(2, "int8"), b"bytes"],
        ops.sin,
    ],
)
def test_an_option_keeps_its_type(option, reload, tmp_path):
    model = cnnkit.Sequential([cnnkit.Input((2,)), Holding(option)])
    assert repr(reload(model, tmp_path, Holding=Holding).layers[0].held) == repr(option)


@pytest.mark.parametrize("reload", [*RELOADS.values(), lambda model, *_, **__: clone_model(model)])
def test_a_layer_that_is_also_an_argument_stays_one(reload, tmp_path):
    dense = layers.Dense(2)
    model = cnnkit.Sequential([cnnkit.Input((2,)), dense, Holding(dense), dense])
    first, second, third = reload(model, tmp_path, Holding=Holding).layers
    assert first is second.held is third is not dense


class Pair(cnnkit.Model):
    def __init__(self):
        super().__init__()
        self.joint, self.decoder = layers.Dense(2), layers.Dense(4)

    def call(self, first, second):
        return self.joint(first - second)


@each_reload
def test_a_model_with_two_arguments_and_a_layer_that_call_never_reaches(reload, tmp_path):
    model = Pair()
    model.decoder(model(X, X))
    assert_same_weights(reload(model, tmp_path, Pair=Pair), model)


class Dense(layers.Dense):
    def call(self, x):
        return -super().call(x)


def test_a_class_with_the_name_of_a_built_in_one(tmp_path):
    model = cnnkit.Sequential([cnnkit.Input((2,)), Dense(2), layers.Dense(2)])
    np.testing.assert_array_equal(RELOADS["keras"](model, tmp_path, Dense=Dense)(X), model(X))
    with pytest.raises(ValueError, match="custom_objects"):
        RELOADS["keras"](model, tmp_path)


class Forgetful(Holding):
    def get_config(self):
        return {"name": self.name}


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (lambda: Forgetful(1), "'held'"),
        (lambda: Holding({1}), "plain"),
        (lambda: Holding({(1, 2): 3}), "keys"),
    ],
)
def test_what_could_not_be_loaded_is_refused_and_the_old_file_stays(layer, cause, tmp_path):
    (tmp_path / "a.keras").write_text("old")
    with pytest.raises(ValueError, match=f"{cause}.*save_weights"):
        cnnkit.Sequential([cnnkit.Input((2,)), layer()]).save(tmp_path / "a.keras")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_functions_that_share_a_name(tmp_path):
    def times(factor):
        def activation(x):
            return x * factor

        return layers.Activation(activation)

    with pytest.warns(UserWarning, match="named 'activation'"):
        cnnkit.Sequential([cnnkit.Input((2,)), times(2), times(3)]).save(tmp_path / "a.keras")


def test_a_checkpoint_leaves_out_a_loss_that_no_file_can_hold(tmp_path):
    model = cnnkit.Sequential([cnnkit.Input((2,)), layers.Dense(2)])
    model.compile("sgd", lambda y_true, y_pred: ops.abs(y_true - y_pred))
    with pytest.warns(UserWarning, match="uncompiled"):
        model.fit(X, X, verbose=0, callbacks=[ModelCheckpoint(tmp_path / "a.keras")])
    assert_same_weights(load_model(tmp_path / "a.keras"), model)


@pytest.mark.filterwarnings("ignore:.*critic")
@each_reload
def test_an_inner_model_goes_on_with_its_own_optimizer(reload, tmp_path):
    critic = cnnkit.Sequential([cnnkit.Input((2,)), layers.Dense(2)])
    critic.compile("adam", "mae")
    critic.trainable = False
    model = cnnkit.Sequential([cnnkit.Input((2,)), layers.Dense(2), critic])
    model.compile("rmsprop", "mse")

    def step(gan):
        gan.layers[1].train_on_batch(X, X)
        gan.train_on_batch(X, -X)

    step(model)
    loaded = reload(model, tmp_path)
    step(model)
    step(loaded)
    assert_same_weights(loaded, model)


def test_a_layer_alone_keeps_its_assets_in_a_copy():
    (layer,) = worded(["red"]).layers
    assert copy.deepcopy(layer).word == pickle.loads(pickle.dumps(layer)).word == "red"

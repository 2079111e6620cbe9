"""Files from earlier releases: cnnkit's own, and the habits of Keras that no current one has."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import cnnkit
from cnnkit import layers
from cnnkit.models import load_model, model_from_json
from saving_helpers import assert_same_weights, classifier, pictures, with_hooks

FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parent / "format_2"


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.weights.h5"])
def test_format_version_1(name):
    """Every later cnnkit must read these, so they are never written again."""
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    x, y = pictures()
    if "weights" in name:
        model = classifier(cnnkit)
        model.load_weights(FORMAT_1 / name)
    else:
        model = load_model(FORMAT_1 / name)
    np.testing.assert_allclose(model(x[:2]), expected["predictions"], atol=1e-5)
    if "weights" not in name:
        model.fit(x, y, batch_size=8, verbose=0)
        np.testing.assert_allclose(model(x[:2]), expected["after_another_epoch"], atol=1e-4)


def test_format_version_1_computes_whole_numbers_as_floats(tmp_path):
    """Its Input is uint8, and its ops would wrap, or cut fractions, if they had real dtypes."""
    expected = {
        "centred": [[-117, 72]],
        "votes": [[1, 2]],
        "cast": [[-112, 172]],
        "inner": [[-106, 272]],
        "power": [[2, 0.5]],
        "best": [[1]],
        "lambda": [[-10, -198]],
    }
    path = FORMAT_1 / "whole_numbers.keras"
    load_model(path).save(tmp_path / "again.keras")
    with zipfile.ZipFile(path) as file:
        config = json.loads(file.read("config.json")) | {"cnnkit_version": "0.1.0"}
    from_json = model_from_json(json.dumps(config))
    for model in (load_model(path), load_model(tmp_path / "again.keras"), from_json):
        found = model(np.array([[11, 200]], "uint8"))
        assert {name: each.tolist() for name, each in found.items()} == expected
        assert found["best"].dtype == "int32"


class Gain(layers.Layer):
    def __init__(self, gains, **kwargs):
        super().__init__(**kwargs)
        self.gains = gains

    def call(self, x):
        return x * self.gains[1][0]


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_format_version_2(name):
    """These stay as they are too. They hold what version 1 had no place for."""
    model = load_model(FORMAT_2 / name, with_hooks(cnnkit) | {"Gain": Gain})
    first, second = model.layers[1:]
    (words, gain), (shared,) = first.layers, second.layers[1:]
    assert shared is words
    assert (words.word, words.count, gain.gains) == ("red", 3, {1: (2.0,)})
    assert (model.optimizer.iterations, first.optimizer.iterations) == (1, 1)
    assert model(np.ones((1, 2))).tolist() == [[8, 18]]


def write_keras_2_0(path, stack, version="2.0.2", backend="tensorflow"):
    """`stack` holds a class, its options and its weights for each layer of a Sequential."""
    config = [
        {"class_name": kind, "config": {"name": f"layer_{place}", **options}}
        for place, (kind, options, _) in enumerate(stack)
    ]
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": config})
        file.attrs.update({"backend": backend} | ({"keras_version": version} if version else {}))
        weights = file.create_group("model_weights")
        weights.attrs["layer_names"] = [each["config"]["name"].encode() for each in config]
        for place, (*_, arrays) in enumerate(stack):
            group = weights.create_group(f"layer_{place}")
            group.attrs["weight_names"] = [name.encode() for name in arrays]
            group.update(arrays)
    return path


def convolution(kernel, **options):
    sizes = {"filters": 1, "kernel_size": [2], "batch_input_shape": [None, 3, 1], "use_bias": False}
    return "Conv1D", sizes | options, {"kernel": np.reshape(kernel, (2, 1, 1))}


@pytest.mark.parametrize(("backend", "expected"), [("tensorflow", [21, 42]), ("theano", [12, 24])])
def test_theano_kernels_are_flipped(backend, expected, tmp_path):
    stack = [convolution([1.0, 10.0]), ("Flatten", {}, {})]
    cnnkit.backend.set_image_data_format("channels_first")
    model = load_model(write_keras_2_0(tmp_path / "a.h5", stack, backend=backend))
    np.testing.assert_allclose(model(np.array([[[1], [2], [4]]])), [expected])


def test_theanos_own_padding_is_refused(tmp_path):
    stack = [convolution([1.0, 10.0], padding="same")]
    with pytest.raises(ValueError, match=r"Theano.*'layer_0'"):
        load_model(write_keras_2_0(tmp_path / "a.h5", stack, backend="theano"))


def test_hard_sigmoid_keeps_its_old_slope(tmp_path):
    stack = [("Activation", {"activation": "hard_sigmoid", "batch_input_shape": [None, 3]}, {})]
    model = load_model(write_keras_2_0(tmp_path / "a.hdf5", stack))
    np.testing.assert_allclose(model(np.array([[-3, 1, 2.6]])), [[0, 0.7, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("version", "message"), [("1.2.2", "Keras 1"), (None, "Keras 1"), ("4.0.0", "Keras 4")]
)
def test_versions_out_of_range(version, message, tmp_path):
    path = write_keras_2_0(tmp_path / "a.h5", [convolution([1.0, 2.0])], version)
    with pytest.raises(ValueError, match=message):
        load_model(path)


def test_published_keras_1_files(test_data):
    folder = test_data / "keras-models"
    with pytest.raises(ValueError, match="Keras 1"):
        model_from_json((folder / "theano-mnist.json").read_text())
    with pytest.raises(ValueError, match="Keras 1"):
        classifier(cnnkit).load_weights(folder / "theano-mnist.weights-only.h5")


@pytest.mark.parametrize("prefix", ["layers\\", "_layer_checkpoint_dependencies\\"])
def test_keys_written_on_windows(prefix, tmp_path):
    source, model = classifier(cnnkit), classifier(cnnkit)
    source.save_weights(tmp_path / "a.weights.h5")
    with h5py.File(tmp_path / "a.weights.h5", "r+") as file:
        file.attrs.clear()  # The files of weights that Keras writes have no attributes.
        for key in list(file["layers"]):
            file.move(f"layers/{key}", prefix + key)
    model.load_weights(tmp_path / "a.weights.h5")
    assert_same_weights(model, source)


@pytest.mark.parametrize(("version", "drops"), [("3.8.0", True), ("3.16.0", False)])
def test_the_mode_that_keras_3_stored_by_default_does_not_turn_dropout_off(version, drops):
    x = cnnkit.Input((100,))
    config = json.loads(cnnkit.Model(x, layers.Dropout(0.5)(x, training=False)).to_json())
    assert model_from_json(json.dumps(config))(np.ones((1, 100)), training=True).all()
    del config["cnnkit_version"]
    model = model_from_json(json.dumps(config | {"keras_version": version}))
    assert (model(np.ones((1, 100)), training=True) == 0).any() == drops


@pytest.mark.parametrize("name", ["conv_W:0", "param_0"])
def test_unversioned_kernels_load_if_tensorflow_named_them(name, tmp_path):
    kind, options, arrays = convolution([1.0, 10.0])
    path = write_keras_2_0(tmp_path / "a.h5", [(kind, options, {name: arrays["kernel"]})], None)
    model = cnnkit.Sequential([cnnkit.Input((3, 1)), layers.Conv1D(1, 2, use_bias=False)])
    if name == "param_0":
        with pytest.raises(ValueError, match="Keras 1"):
            model.load_weights(path)
    else:
        model.load_weights(path)
        assert model.get_weights()[0].ravel().tolist() == [1, 10]


def test_a_users_option_is_no_sign_of_keras_1_or_2():
    class Block(layers.Identity):
        def __init__(self, nb_filter, batch_input_shape, **kwargs):
            super().__init__(**kwargs)
            self.nb_filter = nb_filter

    x = cnnkit.Input((2,))
    config = json.loads(cnnkit.Model(x, Block(3, [2])(x)).to_json())
    del config["cnnkit_version"]
    assert model_from_json(json.dumps(config), {"Block": Block}).layers[1].nb_filter == 3

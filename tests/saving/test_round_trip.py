"""cnnkit's files, read by cnnkit."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import cnnkit
from cnnkit import layers, ops, optimizers
from cnnkit.models import load_model
from layer_cases import CASES, random_weights
from saving_helpers import RELOADS, assert_same_weights, classifier, each_reload, pictures

OPTIMIZERS = {
    "sgd": lambda: optimizers.SGD(0.0123456789012),
    "nesterov": lambda: optimizers.SGD(0.01, 0.9, nesterov=True, decay=0.1),
    "rmsprop": lambda: optimizers.RMSprop(momentum=0.5, centered=True),
    "adagrad": optimizers.Adagrad,
    "adadelta": optimizers.Adadelta,
    "amsgrad": lambda: optimizers.Adam(amsgrad=True, global_clipnorm=0.5),
    "adamw": lambda: optimizers.AdamW(optimizers.schedules.CosineDecay(0.01, 20), 0.1),
    "adamax": optimizers.Adamax,
    "nadam": optimizers.Nadam,
}


@each_reload
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_two_epochs_and_one_more_equal_three(name, reload, tmp_path):
    def trained(epochs):
        cnnkit.utils.set_random_seed(1)
        optimizer = OPTIMIZERS[name]()
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        model = classifier(cnnkit, optimizer, layers.RandomRotation(0.1))
        return model, model.fit(*pictures(), batch_size=8, epochs=epochs, verbose=0).history

    whole, history = trained(3)
    first_part, _ = trained(2)
    cnnkit.utils.set_random_seed(2)
    resumed = reload(first_part, tmp_path)
    last = resumed.fit(*pictures(), batch_size=8, initial_epoch=2, epochs=3, verbose=0).history
    assert_same_weights(resumed, whole)
    assert last == {key: values[2:] for key, values in history.items()}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_layer_comes_back(case, rng, tmp_path):
    model, x = case.build(cnnkit), case.sample(rng)
    model.set_weights(random_weights(model, rng))
    for form in ("keras", "h5"):
        loaded = RELOADS[form](model, tmp_path)
        assert loaded.to_json() == model.to_json()
        np.testing.assert_array_equal(loaded(x), model(x))


class Scale(layers.Layer):
    def __init__(self, start):
        super().__init__()
        self.start = start
        self.inner = {"first": [layers.Dense(4), layers.Dense(4)], "last": layers.Dense(4)}
        self.seeds = cnnkit.random.SeedGenerator()

    def build(self, input_shape):
        self.factor = self.add_weight((), cnnkit.initializers.Constant(self.start))

    def call(self, x, training=False):
        for layer in (*self.inner["first"], self.inner["last"]):
            x = layer(x)
        return (cnnkit.random.dropout(x, 0.3, seed=self.seeds) if training else x) * self.factor


class Network(cnnkit.Model):
    def __init__(self, units):
        super().__init__()
        self.flatten, self.scale, self.top = layers.Flatten(), Scale(2.0), layers.Dense(units)

    def build(self, input_shape):
        self.offset = self.add_weight((1,), "zeros")

    def call(self, x):
        return self.top(self.scale(self.flatten(x))) + self.offset


def cubed_error(y_true, y_pred):
    return ops.mean(ops.abs(y_true - y_pred) ** 3, axis=-1)


@each_reload
def test_users_classes_resume_with_their_frozen_parts(reload, tmp_path):
    x, y = pictures()
    model = Network(1)
    model.compile("adam", cubed_error, metrics=[cubed_error])
    model.scale.inner["last"].trainable = False
    model.fit(x, y, verbose=0)
    loaded = reload(model, tmp_path, Network=Network, Scale=Scale, cubed_error=cubed_error)
    assert loaded.fit(x, y, verbose=0).history == model.fit(x, y, verbose=0).history
    assert_same_weights(loaded, model)


@each_reload
def test_a_layer_that_thaws_after_loading_still_has_its_optimizer_state(reload, tmp_path):
    model = classifier(cnnkit)
    model.fit(*pictures(), verbose=0)
    model.layers[0].trainable = False
    loaded = reload(model, tmp_path)
    for each in (model, loaded):
        each.trainable = True
        each.fit(*pictures(), verbose=0)
    assert_same_weights(loaded, model)


def test_unknown_classes_are_named_until_registered(tmp_path, monkeypatch):
    model = cnnkit.Sequential([cnnkit.Input((3,)), Scale(2.0)])
    model.save(tmp_path / "plain.keras")
    with pytest.raises(ValueError, match=r"plain\.keras.*'Scale'.*custom_objects"):
        load_model(tmp_path / "plain.keras")
    monkeypatch.setitem(cnnkit.saving.get_custom_objects(), "Tests>Scale", Scale)
    assert_same_weights(RELOADS["keras"](model, tmp_path), model)


def test_an_unknown_loss_can_be_left_out(tmp_path):
    model = classifier(cnnkit)
    model.compile("sgd", cubed_error)
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"'cubed_error'.*compile=False"):
        load_model(tmp_path / "model.keras")
    assert not load_model(tmp_path / "model.keras", compile=False).compiled


def test_a_model_without_a_config_can_still_keep_its_weights(tmp_path):
    model = classifier(cnnkit)
    model.compile("sgd", lambda y_true, y_pred: y_pred)
    with pytest.raises(ValueError, match=r"lambda.*save_weights"):
        model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    assert [each.name for each in tmp_path.iterdir()] == ["model.weights.h5"]


def test_without_the_optimizer_a_file_is_smaller(tmp_path):
    model = classifier(cnnkit)
    model.save(tmp_path / "whole.keras")
    model.save(tmp_path / "bare.keras", include_optimizer=False)
    assert (tmp_path / "bare.keras").stat().st_size < (tmp_path / "whole.keras").stat().st_size
    assert not load_model(tmp_path / "bare.keras").compiled


@each_reload
def test_columns_are_still_matched_by_name(reload, tmp_path, rng):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(rng.normal(size=(8, 3)), columns=["a", "b", "größe"])
    model = cnnkit.Sequential([layers.Dense(1, name="größe")])
    model.compile("sgd", "mse")
    model.fit(table, table["a"], verbose=0)
    found = reload(model, tmp_path).predict(table[["größe", "a", "b"]], verbose=0)
    np.testing.assert_array_equal(found, model.predict(table, verbose=0))


@each_reload
def test_a_model_that_is_not_built_yet(reload, tmp_path):
    model = cnnkit.Sequential([layers.Flatten(), layers.Dense(1)])
    model.compile("adam", "mse")
    loaded = reload(model, tmp_path)
    assert not loaded.built
    loaded.fit(*pictures(), verbose=0)
    assert loaded.optimizer.iterations == 1


def test_a_copy_holds_lambdas_and_shares_no_weight():
    model = cnnkit.Sequential([cnnkit.Input((3,)), layers.Dense(1, activation=lambda x: x * x)])
    model.compile("sgd", lambda y_true, y_pred: ops.abs(y_true - y_pred))
    before, twin = model.get_weights(), copy.deepcopy(model)
    twin.train_on_batch(np.ones((2, 3)), np.full(2, 9))
    np.testing.assert_array_equal(model.get_weights()[0], before[0])
    assert (twin.get_weights()[0] != before[0]).all()


def test_a_layer_alone_can_be_copied():
    layer, x = Scale(3.0), np.ones((2, 5))
    expected = layer(x)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        np.testing.assert_array_equal(twin(x), expected)


@pytest.mark.parametrize("name", ["a.weights.h5", "a.h5", "a.hdf5", "whole.keras", "whole.h5"])
def test_load_weights_takes_any_file(name, tmp_path):
    model, fresh = classifier(cnnkit), classifier(cnnkit)
    model.fit(*pictures(), verbose=0)
    (model.save if "whole" in name else model.save_weights)(tmp_path / name)
    fresh.load_weights(tmp_path / name)
    assert_same_weights(fresh, model)
    assert fresh.optimizer.iterations == 0
    assert fresh.layers[1]._filled.numpy() == model.layers[1]._filled.numpy() < 1


def test_load_weights_takes_a_used_optimizer_back_too(tmp_path):
    model = classifier(cnnkit)
    model.fit(*pictures(), verbose=0)
    model.save_weights(tmp_path / "a.weights.h5")
    model.fit(*pictures(), verbose=0)
    model.load_weights(tmp_path / "a.weights.h5")
    assert model.optimizer.iterations == 1


def stack(*units, names="abcdefghijklmn"):
    dense = [layers.Dense(each, name=name) for each, name in zip(units, names, strict=False)]
    return cnnkit.Sequential([cnnkit.Input((3,)), *dense])


@pytest.mark.parametrize("name", ["a.weights.h5", "a.h5"])
def test_more_than_ten_like_layers_keep_their_order(name, tmp_path):
    model, fresh = stack(*[3] * 12), stack(*[3] * 12)
    model.save_weights(tmp_path / name)
    fresh.load_weights(tmp_path / name)
    assert_same_weights(fresh, model)


@pytest.mark.parametrize("name", ["a.weights.h5", "a.h5"])
@pytest.mark.parametrize(
    ("units", "culprit"), [((4, 5), "'b'"), ((4, 2, 2), "'c'"), ((4,), "model lacks")]
)
def test_a_partial_match_changes_nothing_unless_asked(name, units, culprit, tmp_path):
    source, model = stack(4, 2), stack(*units)
    source.save_weights(tmp_path / name)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=f"{culprit}.*skip_mismatch"):
        model.load_weights(tmp_path / name)
    assert_same_weights(model, before)
    with pytest.warns(UserWarning, match=culprit):
        model.load_weights(tmp_path / name, skip_mismatch=True)
    assert_same_weights(model.layers[0], source.layers[0])


def test_by_name(tmp_path):
    source, model = stack(3, 3, 3), stack(3, 3, names="ca")
    source.save_weights(tmp_path / "a.h5")
    model.load_weights(tmp_path / "a.h5", by_name=True)
    assert_same_weights(model.layers[0], source.layers[2])
    source.save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match="by_name"):
        model.load_weights(tmp_path / "a.weights.h5", by_name=True)


@pytest.mark.parametrize(("frozen_then", "frozen_now"), [("", "a"), ("a", ""), ("ab", "b")])
def test_a_nested_models_order_does_not_depend_on_freezing(frozen_then, frozen_now, tmp_path):
    def nested(frozen):
        inner = stack(3, 3)
        for name in frozen:
            inner.get_layer(name).trainable = False
        return cnnkit.Sequential([inner])

    source, model = nested(frozen_then), nested(frozen_now)
    source.save_weights(tmp_path / "a.h5")
    model.load_weights(tmp_path / "a.h5")
    assert_same_weights(model, source)


@pytest.mark.parametrize("name", ["a.weights.h5", "a.h5"])
def test_layers_follow_the_names_that_they_were_given(name, tmp_path):
    source = stack(3, 3, 3)
    source.save_weights(tmp_path / name)
    moved, shorter, longer = (stack(*[3] * len(each), names=each) for each in ("cab", "ac", "axbc"))
    moved.load_weights(tmp_path / name)
    for model in (shorter, longer):
        with pytest.warns(UserWarning, match="Skipped"):
            model.load_weights(tmp_path / name, skip_mismatch=True)
    for model in (moved, shorter, longer):
        assert_same_weights(model.get_layer("c"), source.get_layer("c"))
    # These may have been named anew, so the order decides.
    renamed = stack(3, 3, 3, names="bcd")
    renamed.load_weights(tmp_path / name)
    assert_same_weights(renamed, source)


def test_by_name_leaves_a_new_layer_alone(tmp_path):
    source, model = stack(3, 3), stack(3, 5, names="ax")
    source.save_weights(tmp_path / "a.h5")
    with pytest.warns(UserWarning, match="'x'"):
        model.load_weights(tmp_path / "a.h5", by_name=True)
    assert_same_weights(model.layers[0], source.layers[0])
    with pytest.raises(ValueError, match="names none"):
        stack(3, 3, names="xy").load_weights(tmp_path / "a.h5", by_name=True)


def test_the_options_of_save(tmp_path):
    model = stack(3)
    model.save(tmp_path / "new/a.h5", save_format="h5")
    with (tmp_path / "new/a.h5").open("rb") as file:
        assert_same_weights(load_model(file), model)
    with pytest.raises(ValueError, match="must not end"):
        model.save(tmp_path / "a.keras", zipped=False)
    with pytest.raises(FileExistsError):
        model.save(tmp_path / "new", overwrite=False, zipped=False)


@each_reload
def test_ops_between_layers_keep_their_meaning(reload, tmp_path):
    start, x = cnnkit.Input((4, 2)), np.arange(24.0).reshape(3, 4, 2)
    model = cnnkit.Model(start, [start + start[0, 1], start[[2, 1]], ops.max_pool(start, 2)])
    cnnkit.backend.set_image_data_format("channels_first")
    try:
        found = reload(model, tmp_path)(x)
    finally:
        cnnkit.backend.set_image_data_format("channels_last")
    for pair in zip(found, (x + x[0, 1], x[[2, 1]], x[:, 1::2]), strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("name", ["a.keras", "a.h5", "folder"])
def test_loading_holds_one_copy_of_the_weights(name, tmp_path):
    model = cnnkit.Sequential([cnnkit.Input((1000,)), *(layers.Dense(1000) for _ in range(4))])
    model.save(tmp_path / name, zipped=name != "folder")
    tracemalloc.start()
    try:
        model.load_weights(tmp_path / name)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * 4 * model.count_params()

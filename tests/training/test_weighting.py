"""Class and pixel weights give one loss in every layout."""

import numpy as np
import pytest

import cnnkit
from cnnkit import layers, losses, ops


def segmenter(rank, classes, is_first, *top):
    """Its scores are its inputs. The extents are all alike, so that no shape shows the axis."""
    layout = "channels_first" if is_first else "channels_last"
    conv = getattr(layers, f"Conv{rank}D")(classes, 1, use_bias=False, data_format=layout)
    shape = (classes, *[3] * rank) if is_first else (*[3] * rank, classes)
    model = cnnkit.Sequential([cnnkit.Input(shape), conv, *top])
    conv.set_weights([np.eye(classes).reshape(conv.kernel.shape)])
    return model


def weighted_results(model, loss, x, y, labels, axis):
    """The results under each way of giving the balanced weights."""
    model.compile(cnnkit.optimizers.SGD(0.0), loss, weighted_metrics=["accuracy"])
    table = balanced(labels)
    options = [{"class_weight": each} for each in ("balanced", dict(enumerate(table)))]
    options += [{"sample_weight": table[labels]}]
    if axis is not None:
        options += [{"sample_weight": np.expand_dims(table[labels], axis)}]
    return [model.train_on_batch(x, y, **each) for each in options]


def balanced(labels):
    counts = np.bincount(labels.ravel())
    return labels.size / len(counts) / counts


def expected_results(each_loss, is_right, labels):
    weights = balanced(labels)[labels]
    return pytest.approx([np.mean(each_loss * weights), np.average(is_right, None, weights)], 1e-4)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("layout", ["last", "first", "reshaped", "first, with axis"])
def test_binary_masks(rank, layout, rng):
    scores = rng.normal(size=(6, *[3] * rank))
    labels = (rng.random(scores.shape) < 0.3).astype(int)
    axis = 1 if "first" in layout else -1
    top = [layers.Reshape(scores.shape[1:])] if layout == "reshaped" else []
    model = segmenter(rank, 1, axis == 1, *top, layers.Activation("sigmoid"))
    loss = losses.BinaryCrossentropy(axis=1 if "axis" in layout else -1)
    y = labels if top else np.expand_dims(labels, axis)
    x = np.expand_dims(scores, axis)
    each_loss = np.logaddexp(0, scores) - scores * labels
    for found in weighted_results(model, loss, x, y, labels, None if top else axis):
        assert found == expected_results(each_loss, (scores > 0) == labels, labels)


@pytest.mark.parametrize("before", ["permute", "channels first", "both"])
def test_a_dense_layer_puts_the_classes_last_whatever_came_before(before, rng):
    conv, permute = layers.Conv1D(3, 1, data_format="channels_first"), layers.Permute((2, 1))
    body = {"permute": [permute], "channels first": [conv], "both": [permute, conv]}[before]
    top = layers.Dense(1, "sigmoid", kernel_initializer="zeros")
    model = cnnkit.Sequential([cnnkit.Input((3, 3)), *body, top])
    model.compile(loss="bce")
    x, y = rng.random((8, 3, 3)), rng.random((8, 3, 1)) < 0.3
    found = model.train_on_batch(x, y, class_weight={0: 1, 1: 10})
    assert found == pytest.approx(np.log(2) * np.where(y, 10, 1).mean())


def own_entropy(axis):
    return lambda y_true, y_pred: -ops.sum(y_true * ops.log(y_pred), axis)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("form", ["sparse", "unit axis", "one-hot", "own", "mse"])
def test_several_classes(rank, axis, form, rng):
    scores = rng.normal(size=(6, *[3] * rank, 3))
    labels = rng.choice(3, scores.shape[:-1], p=[0.5, 0.3, 0.2])
    one_hot = np.eye(3)[labels]
    shares = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    each_loss = -np.log(shares[one_hot == 1]).reshape(labels.shape)
    y, loss = np.moveaxis(one_hot, -1, axis), losses.CategoricalCrossentropy(axis=axis)
    if form in ("sparse", "unit axis"):
        y = labels if form == "sparse" else np.expand_dims(labels, axis)
        loss = losses.SparseCategoricalCrossentropy(axis=axis)
    elif form == "own":
        loss = own_entropy(axis)
    elif form == "mse":
        loss, each_loss = "mse", np.square(shares - one_hot).mean(-1)
    model = segmenter(rank, 3, axis == 1, layers.Softmax(axis))
    for found in weighted_results(model, loss, np.moveaxis(scores, -1, axis), y, labels, axis):
        assert found == expected_results(each_loss, scores.argmax(-1) == labels, labels)


def test_an_ignored_class_is_neither_counted_nor_refused_as_a_key():
    model = segmenter(1, 2, True, layers.Softmax(1))
    loss = losses.SparseCategoricalCrossentropy(ignore_class=255, axis=1)
    model.compile(cnnkit.optimizers.SGD(0.0), loss)
    x, y = np.zeros((2, 2, 3)), np.array([[0, 0, 255], [0, 1, 255]])
    for weights, mean in (("balanced", 1), ({1: 5, 255: 0}, 2), ({}, 1)):
        assert model.train_on_batch(x, y, class_weight=weights) == pytest.approx(mean * np.log(2))


def test_a_code_in_a_mask_may_be_weighted_out_with_channels_first():
    model = segmenter(2, 1, True, layers.Activation("sigmoid"))
    model.compile(loss="bce")
    y = np.zeros((4, 1, 3, 3))
    y[:, :, 0, 1] = 255
    for weights in (y < 2, y[:, 0] < 2):
        assert model.test_on_batch(0 * y, y, weights) == pytest.approx(np.log(2) * 8 / 9)


def test_weights_for_no_and_yes_on_a_row_of_sigmoids_say_how_to_mean_that():
    y = np.array([[1, 1, 0, 0], [0, 0, 0, 1]])
    model = cnnkit.Sequential([cnnkit.Input((4,)), layers.Dense(4, "sigmoid")])
    model.compile(cnnkit.optimizers.SGD(0.0), "bce")
    with pytest.warns(UserWarning, match="Reshape"):
        model.train_on_batch(0 * y, y, class_weight={0: 1, 1: 9})
    model.add(layers.Reshape((-1, 1)))
    found = model.train_on_batch(0 * y, y[..., None], class_weight={0: 1, 1: 9})
    assert found == pytest.approx(4 * np.log(2))


def test_one_weight_serves_a_whole_batch():
    model = segmenter(1, 1, False)
    model.compile(loss="mse")
    x = np.ones((2, 3, 1))
    assert model.test_on_batch(x, 0 * x, sample_weight=2.5) == 2.5


def loss_with(class_weight, *data, loss="sparse_categorical_crossentropy", **options):
    """Every sample has the loss log(3), so this is their mean weight."""
    last = layers.Dense(3, activation="softmax", kernel_initializer="zeros")
    model = cnnkit.Sequential([layers.Flatten(), last])
    model.compile(cnnkit.optimizers.SGD(0.0), loss)
    history = model.fit(*data, class_weight=class_weight, verbose=0, **options)
    return history.history["loss"][0] / np.log(3)


def test_class_weights_may_come_from_json():
    assert loss_with({"0": 2, "2": 6}, np.ones((3, 1)), np.arange(3)) == pytest.approx(3)
    with pytest.raises(ValueError, match="no class number"):
        loss_with({"cat": 2}, np.ones((3, 1)), np.arange(3))


def test_a_folder_with_one_hot_labels_is_balanced_by_class(tmp_path):
    for number, label in enumerate("aaaabbc"):
        (tmp_path / label).mkdir(exist_ok=True)
        cnnkit.utils.save_img(tmp_path / label / f"{number}.png", np.ones((2, 2, 3)))
    folder = cnnkit.utils.image_dataset_from_directory(
        tmp_path, label_mode="categorical", image_size=2
    )
    assert loss_with("balanced", folder, loss="categorical_crossentropy") == pytest.approx(1)


def test_a_source_without_an_end_is_balanced_by_its_labels():
    class Endless:
        labels = np.array([0, 0, 0, 1, 2, 2])

        def __iter__(self):
            while True:
                yield np.ones((1, 1)), np.array([1])

    assert loss_with("balanced", Endless(), steps_per_epoch=2) == pytest.approx(2)

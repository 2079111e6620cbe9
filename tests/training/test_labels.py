"""Targets that would train a wrong model in silence, each beside its correct neighbour."""

import numpy as np
import pytest

import cnnkit
from cnnkit import layers, losses, ops
from training_helpers import classifier, labelled, pass_through, same_weights, small_model


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_a_bad_label_is_named_before_any_step(label):
    x, y = labelled()
    y = y.astype("float32")
    model = classifier()
    model.evaluate(x, y, verbose=0)
    y[47] = label
    for run in (
        lambda: model.fit(x, y, validation_split=0.2),
        lambda: model.train_on_batch(x, y),
        lambda: model.evaluate(x, y),
        lambda: losses.sparse_categorical_crossentropy(y, np.ones((50, 3)) / 3),
    ):
        with pytest.raises(ValueError, match=rf"(?=.*\b47\b)(?=.*{label})"):
            run()
    assert model.optimizer.iterations == 0


def test_only_the_ignored_class_may_be_out_of_range():
    x, y = labelled()
    model = small_model(loss=losses.SparseCategoricalCrossentropy(ignore_class=255))
    expected = model.test_on_batch(x[10:], y[10:])
    y[:10] = 255
    assert model.test_on_batch(x, y) == pytest.approx(expected)
    metric = cnnkit.metrics.SparseCategoricalCrossentropy(ignore_class=255)
    assert metric(y, model.predict_on_batch(x)) == pytest.approx(expected, rel=1e-5)
    y[20] = 7
    with pytest.raises(ValueError, match=r"\b20\b"):
        model.evaluate(x, y)


def test_a_trailing_one_is_aligned(rng):
    def own(y_true, y_pred):
        return ops.square(y_true - y_pred)

    x, y = labelled()[0], rng.normal(size=50)
    model = small_model(1, None, loss="mse", metrics=[own])
    expected = np.mean((model.predict_on_batch(x)[:, 0] - y) ** 2)
    for targets in (y, y[:, None], y[:, None, None]):
        assert model.test_on_batch(x, targets) == pytest.approx([expected] * 2, rel=1e-5)
    x, y = labelled()
    model = classifier()
    assert model.test_on_batch(x, y) == model.test_on_batch(x, y[:, None])


@pytest.mark.parametrize(
    ("loss", "metric", "shape", "message"),
    [
        ("mse", None, (50,), "do not match"),
        ("mse", None, (50, 1), "do not match"),
        ("categorical_crossentropy", None, (50,), "use a sparse loss"),
        ("categorical_crossentropy", None, (50, 4), r"\(None, 4\).*\(None, 3\)"),
        ("sparse_categorical_crossentropy", None, (50, 3), "one-hot"),
        ("sparse_categorical_crossentropy", "mae", (50,), "metric 'mae'"),
        ("categorical_crossentropy", "sparse_categorical_accuracy", (50, 3), "one-hot"),
    ],
)
def test_other_target_shapes_raise(loss, metric, shape, message):
    with pytest.raises(ValueError, match=message):
        small_model(loss=loss, metrics=metric).fit(labelled()[0], np.zeros(shape))


def test_a_users_loss_decides_for_itself():
    def first_column(y_true, y_pred):
        return ops.square(y_pred[:, 0] - y_true[:, 1])

    model = pass_through(3, loss=first_column)
    assert model.test_on_batch(np.ones((4, 3)), np.full((4, 2), 3)) == 4


def test_softmax_over_one_unit_raises():
    with pytest.raises(ValueError, match="sigmoid"):
        small_model(1, "softmax", loss="binary_crossentropy").fit(labelled()[0], np.ones(50))


@pytest.mark.parametrize(
    ("loss", "shape"),
    [
        (losses.BinaryCrossentropy, (50, 3)),
        (losses.CategoricalCrossentropy, (50, 3)),
        (losses.SparseCategoricalCrossentropy, (50,)),
        (losses.BinaryFocalCrossentropy, (50, 3)),
    ],
)
def test_a_linear_output_needs_from_logits(loss, shape):
    x, y = labelled()[0], np.ones(shape)
    with pytest.raises(ValueError, match="from_logits=True"):
        small_model(3, None, loss=loss()).fit(x, y)
    activation = "sigmoid" if "Binary" in loss.__name__ else "softmax"
    expected = pass_through(3, loss=loss(from_logits=True)).test_on_batch(x[:, :3], y)
    for from_logits in (False, True):
        model = pass_through(3, activation, loss=loss(from_logits=from_logits))
        assert model.test_on_batch(x[:, :3], y) == pytest.approx(expected)


@pytest.mark.parametrize("last", [layers.BatchNormalization, lambda: layers.Dropout(0.1)])
@pytest.mark.parametrize("method", ["train_on_batch", "test_on_batch"])
def test_a_linear_output_stays_linear_through(last, method):
    def step(*head):
        model = cnnkit.Sequential([cnnkit.Input((4,)), layers.Dense(3), last(), *head])
        model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
        return getattr(model, method)(np.eye(4), np.array([0, 1, 2, 0]))

    with pytest.raises(ValueError, match="from_logits=True"):
        step()
    assert step(layers.Softmax()) > 0


def test_logits_are_recovered_when_channels_come_first():
    model = cnnkit.Sequential([cnnkit.Input((3, 2, 4)), layers.Softmax(axis=1)])
    model.compile(loss=losses.SparseCategoricalCrossentropy(axis=1), metrics=["accuracy"])
    x = np.zeros((5, 3, 2, 4))
    x[:, 2] = 100  # Clipped probabilities could cost 16.1 at most.
    assert model.test_on_batch(x, np.zeros((5, 2, 4))) == pytest.approx([100, 0])
    assert model.test_on_batch(x, np.full((5, 1, 2, 4), 2)) == pytest.approx([0, 1])
    assert (model.predict_classes(x) == 2).all()


def test_weights_on_a_loss_of_the_whole_batch_raise():
    model = small_model(3, "sigmoid", loss="dice")
    x, y = labelled()[0], np.ones((50, 3))
    assert 0 < model.test_on_batch(x, y) < 1
    with pytest.raises(ValueError, match="could not act"):
        model.test_on_batch(x, y, np.ones(50))


@pytest.mark.parametrize("one_hot", [False, True])
def test_validation_split_on_sorted_rows_raises(one_hot, rng):
    x, y = labelled(150)[0], np.repeat([0, 1, 2], 50)
    y = np.eye(3)[y] if one_hot else y
    model = small_model(
        loss="categorical_crossentropy" if one_hot else "sparse_categorical_crossentropy"
    )
    with pytest.raises(ValueError, match=r"class 0, 1\b.*data\.split"):
        model.fit(x, y, validation_split=0.2)
    model.fit(x, rng.permutation(y), validation_split=0.2, verbose=0)


def test_validation_split_allows_what_chance_or_regression_explains():
    x = labelled(200)[0]
    rare = np.arange(200) < 3
    small_model(1, "sigmoid", loss="bce").fit(x, rare, validation_split=0.2, verbose=0)
    small_model(1, None, loss="mse").fit(x, np.arange(200) // 50, validation_split=0.2, verbose=0)
    small_model(1, "sigmoid", loss="mse").fit(
        x, np.linspace(0, 1, 200), validation_split=0.2, verbose=0
    )
    with pytest.raises(ValueError, match="training side has no sample of class 1"):
        small_model(1, "sigmoid", loss="bce").fit(x, np.arange(200) >= 180, validation_split=0.2)


def test_validation_split_only_warns_of_classes_that_come_in_bursts():
    faults = (np.arange(400) // 40 == 2).astype(int)
    with pytest.warns(UserWarning, match="validation side has no sample of class 1"):
        history = small_model(1, "sigmoid", loss="bce").fit(
            labelled(400)[0], faults, validation_split=0.3, verbose=0
        )
    assert "val_loss" in history.history


def test_validation_split_sees_sorted_rows_behind_unit_axes():
    model = cnnkit.Sequential([cnnkit.Input((5,)), layers.Dense(3), layers.Reshape((3, 1, 1))])
    model.compile(loss=losses.SparseCategoricalCrossentropy(from_logits=True, axis=1))
    y = np.repeat([2, 0, 1], 50).reshape(-1, 1, 1)
    with pytest.raises(ValueError, match="sorted by class"):
        model.fit(labelled(150)[0], y, validation_split=0.2)


def test_validation_data_takes_the_place_of_a_split():
    x, y = labelled()
    model = classifier()
    with pytest.warns(UserWarning, match="`validation_split` is not used"):
        history = model.fit(x, y, 1, validation_split=0.5, validation_data=(x[:3], y[:3]))
    assert model.optimizer.iterations == 50
    assert history.history["val_loss"] == [model.evaluate(x[:3], y[:3], 1)[0]]


def test_validation_split_takes_the_last_rows():
    x, y = labelled()
    model = classifier()
    history = model.fit(x, y, validation_split=0.3, verbose=0)
    assert history.history["val_loss"] == [model.evaluate(x[35:], y[35:], verbose=0)[0]]


def test_class_weight_forms_equal_sample_weights():
    x, y = labelled()
    balanced = 50 / (3 * np.bincount(y))
    results = []
    for options in (
        {"sample_weight": balanced[y]},
        {"class_weight": "balanced"},
        {"class_weight": list(balanced)},
        {"class_weight": dict(zip(np.arange(3), balanced, strict=True))},
    ):
        cnnkit.utils.set_random_seed(1)
        model = classifier()
        model.fit(x, y, verbose=0, **options)
        results.append(model.get_weights())
    assert all(same_weights(results[0], other) for other in results)


@pytest.mark.parametrize(
    "weights", [{3: 1.0}, {-1: 1.0}, {"3": 1.0}, {0.5: 1.0}, [1, 2], {0: -1}, "auto"]
)
def test_a_class_weight_that_fits_no_class_raises(weights):
    with pytest.raises(ValueError, match="class_weight"):
        classifier().fit(*labelled(), class_weight=weights)


@pytest.fixture
def frame():
    pandas = pytest.importorskip("pandas")
    return pandas.DataFrame(labelled()[0], columns=list("abcde")).assign(e=np.arange(50) % 2 == 0)


def test_columns_are_matched_by_name(frame):
    model = classifier()
    y = frame["e"].astype("Int64")
    history = model.fit(frame, y, validation_data=(frame[list("edcba")], y), verbose=0)
    plain = frame.to_numpy("float32")
    assert history.history["val_loss"] == [model.evaluate(plain, y, verbose=0)[0]]
    expected = model.predict(plain, verbose=0)
    assert np.array_equal(
        model.predict(frame[list("edcba")].assign(id="text"), verbose=0), expected
    )
    assert np.array_equal(model.predict(type(frame)(plain), verbose=0), expected)
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['c'\]"):
        model.predict_on_batch(frame.drop(columns="c"))


def test_a_refused_frame_is_not_remembered(frame):
    model = classifier()
    with pytest.raises(ValueError, match="column 'b' has dtype"):
        model.fit(frame.assign(b="text"), labelled()[1])
    with pytest.raises(ValueError, match="expects shape"):
        model.fit(frame.assign(id=1), labelled()[1])
    model.fit(frame, labelled()[1], verbose=0)


@pytest.mark.parametrize("loss", ["binary_crossentropy", losses.BinaryFocalCrossentropy()])
@pytest.mark.parametrize(("no", "yes"), [(1, 2), (-1, 1), (0, 255)])
def test_other_codes_than_0_and_1_raise_in_a_binary_loss(loss, no, yes):
    x, y = labelled(classes=2)
    model = small_model(1, "sigmoid", loss=loss)
    with pytest.raises(ValueError, match=f"from 0 to 1, but they run from {no} to {yes}"):
        model.fit(x, np.where(y, yes, no), verbose=0)
    with pytest.raises(ValueError, match="`validation_data`: A binary"):
        model.fit(x, y, validation_data=(x, np.where(y, yes, no)), verbose=0)


def test_binary_targets_may_be_soft_signed_for_a_hinge_or_weighted_out():
    x, y = labelled(classes=2)
    model = small_model(1, "sigmoid", loss="binary_crossentropy")
    runs = [
        model.fit(x, y.astype(bool), verbose=0),
        model.fit(x, y * 1.1 - 0.05, verbose=0),
        model.fit(x, y * 255, sample_weight=1 - y, verbose=0),
        small_model(1, None, loss="hinge").fit(x, 2 * y - 1, verbose=0),
    ]
    assert all(run.history["loss"][0] > 0 for run in runs)

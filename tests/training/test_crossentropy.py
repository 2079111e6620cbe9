"""Cross-entropies score what `predict` returns, and train on masked logits."""

import functools

import numpy as np
import pytest

import cnnkit
from cnnkit import initializers, layers, losses, metrics, ops
from training_helpers import labelled, pass_through, small_model

pytestmark = pytest.mark.filterwarnings("error")

ACTIVATIONS = {
    "softmax": layers.Softmax,
    "softmax over rows": lambda: layers.Softmax(axis=1),
    "sigmoid": lambda: layers.Activation("sigmoid"),
}
ENDINGS = {
    "nothing": layers.Identity,
    "reshape": lambda: layers.Reshape((12, 2)),
    "other classes": lambda: layers.Reshape((8, 3)),
    "flatten": layers.Flatten,
    "permute": lambda: layers.Permute((3, 1, 2)),
    "crop": lambda: layers.Cropping2D(((1, 0), (0, 0))),
    "dropout": lambda: layers.Dropout(0.5),
}


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_loss_is_that_of_the_predictions(rng, activation, ending, axis):
    inner = cnnkit.Sequential([cnnkit.Input((3, 4, 2)), ACTIVATIONS[activation]()])
    model = cnnkit.Sequential([cnnkit.Input((3, 4, 2)), inner, ENDINGS[ending]()])
    x = rng.normal(size=(5, 3, 4, 2))
    p = model.predict_on_batch(x).astype(np.float64)
    labels = rng.integers(p.shape[axis], size=p.sum(axis).shape)
    one_hot = np.moveaxis(np.eye(p.shape[axis])[labels], -1, axis)
    by_class = (one_hot * p).sum(axis) / p.sum(axis)
    by_element = np.where(one_hot, p, 1 - p)
    for loss, y, right, gamma in [
        (losses.BinaryCrossentropy, one_hot, by_element, 0),
        (losses.BinaryFocalCrossentropy, one_hot, by_element, 2),
        (losses.CategoricalCrossentropy, one_hot, by_class, 0),
        (losses.SparseCategoricalCrossentropy, labels, by_class, 0),
        (functools.partial(losses.CategoricalFocalCrossentropy, 1), one_hot, by_class, 2),
    ]:
        model.compile(loss=loss(axis=axis))
        expected = -((1 - right) ** gamma * np.log(right)).mean()
        assert model.test_on_batch(x, y) == pytest.approx(expected, rel=1e-4), loss


@pytest.mark.parametrize(
    ("activation", "loss", "expected", "slopes"),
    [
        ("softmax", "binary_crossentropy", 200, [1, -1]),
        ("sigmoid", "categorical_crossentropy", 150, [0, -1]),
    ],
)
def test_a_saturated_mistake_still_learns(activation, loss, expected, slopes):
    model = pass_through(2, activation, loss=loss)
    x, y = np.array([[50.0, -150]]), np.array([[0, 1]])
    assert model.test_on_batch(x, y) == pytest.approx(expected)
    np.testing.assert_allclose(model.gradients(x, y), [slopes], atol=1e-6)


@pytest.mark.parametrize("fill", [-np.inf, -1e9])
@pytest.mark.parametrize("activation", [None, "softmax", "sigmoid"])
@pytest.mark.parametrize(
    "loss",
    [
        losses.SparseCategoricalCrossentropy,
        losses.CategoricalCrossentropy,
        losses.CategoricalFocalCrossentropy,
        losses.BinaryCrossentropy,
        losses.BinaryFocalCrossentropy,
    ],
)
def test_masked_logits_train(loss, activation, fill):
    x, y = labelled(classes=2)
    features, mask = cnnkit.Input((5,)), cnnkit.Input((3,))
    model = cnnkit.Model(
        [features, mask], layers.Activation(activation)(layers.Dense(3)(features) + mask)
    )
    smoothing = 0.1 if fill == -np.inf else 0
    model.compile("sgd", loss(from_logits=not activation, label_smoothing=smoothing))
    before = model.get_weights()[0]
    y = y if loss is losses.SparseCategoricalCrossentropy else np.eye(3)[y]
    inputs = [x, np.tile([0, 0, fill], (len(x), 1))]
    history = model.fit(inputs, y, batch_size=50, epochs=3, verbose=0).history["loss"]
    assert 5 > history[0] > history[1] > history[2]
    np.testing.assert_array_equal(model.get_weights()[0][:, 2], before[:, 2])


def test_rows_that_do_not_count_may_be_masked_whole():
    x, y = labelled(6)
    mask = np.zeros((6, 3))
    mask[4:] = -np.inf

    def step(rows, labels, weights=None, **options):
        inputs = cnnkit.Input((5,)), cnnkit.Input((3,))
        dense = layers.Dense(3, kernel_initializer=initializers.RandomNormal(seed=1))
        model = cnnkit.Model(inputs, ops.softmax(dense(inputs[0]) + inputs[1]))
        model.compile("sgd", losses.SparseCategoricalCrossentropy(reduction="sum", **options))
        loss = model.train_on_batch([x[:rows], mask[:rows]], labels[:rows], weights)
        return [loss, *model.get_weights()[0].ravel()]

    expected = pytest.approx(step(4, y), abs=1e-6)
    assert step(6, y, np.arange(6) < 4) == expected
    assert step(6, np.where(np.arange(6) < 4, y, -1), ignore_class=-1) == expected


@pytest.mark.parametrize("loss", ["mse", "mae", "huber", "log_cosh", "bce", "kld", "poisson"])
def test_a_missing_target_of_no_weight_is_left_out(loss):
    x, y, weights = np.array([[0.5], [1]]), np.array([1, np.nan]), np.array([2, 0])
    models = [pass_through(1, "sigmoid", optimizer="sgd", loss=loss) for _ in range(2)]
    assert models[0].train_on_batch(x, y, weights) == models[1].train_on_batch(x[:1], y[:1])
    np.testing.assert_allclose(*(model.get_weights()[0] for model in models), rtol=1e-6)


@pytest.mark.parametrize("loss", ["mse", "sparse_categorical_crossentropy"])
def test_only_a_crossentropy_blames_labels(loss):
    model = pass_through(2, "softmax", loss=loss)
    with pytest.raises(FloatingPointError, match="an infinity") as error:
        model.train_on_batch(np.full((1, 2), np.inf), np.ones((1, 2 if loss == "mse" else 1)))
    assert ("logit is masked" in str(error.value)) == (loss != "mse")


def test_a_softmax_layers_mask():
    x = np.array([[-2e9, 0, np.nan], [1, 2, 3]])
    found = layers.Softmax()(x, mask=np.array([[0.9, 0.2, 0], [0, 0, 0]]))
    assert found.tolist() == [[1, 0, 0], [0, 0, 0]]


def test_an_ignored_class_leaves_the_mean_of_a_users_wrapper_too():
    x, y = labelled()
    y[:20] = -1
    expected = pass_through(3, "softmax", loss="sparse_categorical_crossentropy").test_on_batch(
        x[20:, :3], y[20:]
    )
    partial = functools.partial(losses.sparse_categorical_crossentropy, ignore_class=-1)
    for loss in (partial, lambda y_true, y_pred: partial(y_true, y_pred)):
        found = pass_through(3, "softmax", loss=loss).test_on_batch(x[:, :3], y)
        assert found == pytest.approx(expected)


def test_a_label_that_is_no_class_never_costs_nothing():
    with pytest.raises(ValueError, match="7"):
        losses.sparse_categorical_crossentropy([-1, 7], np.eye(2), ignore_class=-1)
    model = pass_through(
        2, "softmax", loss=lambda t, p: losses.sparse_categorical_crossentropy(t - 1, p)
    )
    assert np.isnan(model.test_on_batch(np.eye(2), np.array([0, 1])))


def test_one_hot_gives_zeros_for_a_void_label():
    def masked(y_true, y_pred):
        return ops.sum(ops.one_hot(y_true, 2) * y_pred, -1)

    assert pass_through(2, loss=masked).test_on_batch(np.ones((2, 2)), np.array([1, 255])) == 0.5


@pytest.mark.parametrize("trainable", [False, True])
def test_an_average_of_probabilities_is_one(trainable):
    mean = layers.Dense(1, kernel_initializer=initializers.Constant(0.25), trainable=trainable)
    model = cnnkit.Sequential([cnnkit.Input((5,)), layers.Dense(4, "sigmoid"), mean])
    model.compile("sgd", "bce")
    x, y = labelled(classes=2)
    expected = losses.binary_crossentropy(y, model.predict_on_batch(x)[:, 0])
    assert model.train_on_batch(x, y) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("last", [lambda: layers.Dense(4), layers.BatchNormalization])
def test_a_new_linear_layer_on_probabilities_is_refused(last):
    model = cnnkit.Sequential([cnnkit.Input((5,)), layers.Dense(4, "sigmoid"), last()])
    model.compile("sgd", "bce")
    with pytest.raises(ValueError, match="from_logits=True"):
        model.train_on_batch(np.ones((2, 5)), np.ones((2, 4)))


@pytest.mark.parametrize("reason", ["frozen", "constrained", "assigned", "only a metric"])
def test_a_linear_output_that_may_be_meant_warns(reason):
    model = small_model(1, None)
    last = model.layers[-1]
    last.trainable = reason != "frozen"
    if reason == "constrained":
        last.kernel.constraint = cnnkit.constraints.NonNeg()
    if reason == "assigned":
        last.set_weights(last.get_weights())
    model.compile("sgd", "mse" if reason == "only a metric" else "bce", metrics=["bce"])
    with pytest.warns(UserWarning, match="from_logits=True") as caught:
        assert np.isfinite(model.train_on_batch(*labelled(classes=2))).all()
    assert {each.filename for each in caught} == {__file__}


def test_a_subclass_may_activate_the_output_itself():
    class OnLogits(losses.BinaryCrossentropy):
        def call(self, y_true, y_pred):
            return super().call(y_true, ops.sigmoid(y_pred))

    model = small_model(
        1, None, loss=OnLogits(), metrics=[metrics.BinaryCrossentropy(from_logits=True)]
    )
    loss, metric = model.test_on_batch(*labelled(classes=2))
    assert loss == pytest.approx(metric)


def test_losses_follow_the_configured_epsilon(monkeypatch):
    monkeypatch.setattr("cnnkit.config._epsilon", 0.25)
    assert losses.mean_absolute_percentage_error([0.0], [1.0]) == 400
    assert losses.binary_crossentropy([1.0], [0.0]) == pytest.approx(np.log(4))


def test_a_vector_with_a_weight_for_each_element_is_a_batch():
    arguments = [0, 0], [1, 3], [2, 0]
    assert (losses.MeanSquaredError()(*arguments), metrics.MeanSquaredError()(*arguments)) == (1, 1)


@pytest.mark.parametrize("target", [1, [1, 1], [[1, 1]]])
def test_one_fixed_target_serves_all_rows(target):
    model = pass_through(2, loss=lambda y_true, y_pred: losses.mean_squared_error(target, y_pred))
    assert model.test_on_batch(np.full((3, 2), 3), np.zeros(3)) == 4

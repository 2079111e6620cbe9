"""The same code under cnnkit's tape and under TensorFlow's."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cnnkit

RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.normal(size=(6, 8, 8, 2)).astype("float32"), RANDOM.integers(0, 3, 6)


@pytest.fixture(scope="module")
def tensorflow(keras):
    import tensorflow as tf

    names = ("Input", "Model", "Variable", "layers", "losses", "ops", "optimizers", "constraints")
    members = {name: getattr(keras, name) for name in names}
    return SimpleNamespace(GradientTape=tf.GradientTape, function=tf.function, **members)


def convnet(k):
    images = k.Input((8, 8, 2))
    maps = k.layers.Conv2D(4, 3, use_bias=False, kernel_constraint=k.constraints.MaxNorm(0.5))(
        images
    )
    maps = k.layers.Activation("tanh")(k.layers.BatchNormalization()(maps))
    pooled = k.layers.Flatten()(k.layers.MaxPooling2D()(maps))
    scores = k.layers.Dense(3, "softmax", kernel_regularizer="l2")(pooled)
    model, random = k.Model(images, [maps, scores]), np.random.default_rng(1)
    model.set_weights([random.uniform(0.1, 0.5, each.shape) for each in model.weights])
    return model


def training_with_a_gradient_penalty(k, wrap):
    model = convnet(k)
    optimizer = k.optimizers.SGD(k.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5), momentum=0.9)

    @wrap
    def step(x, y):
        with k.GradientTape() as outer:
            with k.GradientTape() as inner:
                inner.watch(x)
                scores = model(x, training=True)[1]
                loss = k.losses.SparseCategoricalCrossentropy()(y, scores)
            loss = loss + k.ops.sum(inner.gradient(loss, x) ** 2) + sum(model.losses)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(outer.gradient(loss, weights), weights, strict=True))
        return loss, model(x, training=False)[1]

    results = [step(k.ops.convert_to_tensor(IMAGES * scale), LABELS) for scale in (1, 2, -1)]
    return [*(each for pair in results for each in pair), *model.get_weights()]


def grad_cam(k, wrap):
    model = convnet(k)

    @wrap
    def heat(image):
        with k.GradientTape() as tape:
            maps, scores = model(image)
            best = scores[:, k.ops.argmax(scores[0])]
        return maps[0] @ k.ops.mean(tape.gradient(best, maps), axis=(0, 1, 2))[..., None]

    return [heat(IMAGES[:1]), heat(IMAGES[1:2])]


def what_counts_as_connected(k, wrap):
    w, frozen = k.Variable(2.0), k.Variable(3.0, trainable=False)

    @wrap
    def gradients(x):
        before = w * x
        with k.GradientTape(persistent=True) as tape:
            of_data, of_weight = k.ops.sin(x), w * before
            with tape.stop_recording():
                paused = of_weight * w
            y = of_data * of_weight * paused * frozen + k.ops.stop_gradient(w * w)
        sources = [x, w, frozen, before, of_data, of_weight, paused, y]
        return [*tape.gradient(y, sources), tape.gradient(y + 1, w), tape.jacobian(y, of_weight)]

    return gradients(k.ops.convert_to_tensor(IMAGES[0, 0]))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    "recipe", [training_with_a_gradient_penalty, grad_cam, what_counts_as_connected]
)
def test_a_recipe_gives_what_it_gives_in_tensorflow(tensorflow, recipe, traced):
    ours, theirs = (
        recipe(k, k.function if traced else lambda body: body) for k in (cnnkit, tensorflow)
    )
    assert [each is None for each in ours] == [each is None for each in theirs]
    for found, expected in zip(ours, theirs, strict=True):
        if expected is not None:
            assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-4, atol=1e-5)

"""Small models and data for the tests of training."""

import numpy as np

import cnnkit


def small_model(
    units=3, activation="softmax", *middle, library=cnnkit, features=5, **compile_options
):
    layers = library.layers
    model = library.Sequential(
        [
            library.Input((features,)),
            layers.Dense(7, activation="tanh"),
            *middle,
            layers.Dense(units, activation=activation),
        ]
    )
    if compile_options:
        model.compile(**compile_options)
    return model


def classifier(*middle, optimizer="sgd", metrics=("accuracy",)):
    return small_model(
        3,
        "softmax",
        *middle,
        optimizer=optimizer,
        loss="sparse_categorical_crossentropy",
        metrics=list(metrics),
    )


def pass_through(width, activation=None, **compile_options):
    """A model whose outputs are its inputs, activated, so that a test can choose them."""
    model = cnnkit.Sequential(
        [cnnkit.Input((width,)), cnnkit.layers.Dense(width, activation=activation)]
    )
    model.set_weights([np.eye(width), np.zeros(width)])
    model.compile(**compile_options)
    return model


def labelled(rows=50, classes=3, seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, 5)).astype("float32")
    return x, x[:, :classes].argmax(1)


def same_weights(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def relative_error(found, expected):
    return np.linalg.norm(np.subtract(found, expected)) / max(np.linalg.norm(expected), 1e-30)

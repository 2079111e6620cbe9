import numpy as np

import cnnkit
from cnnkit import layers
from training_helpers import same_weights


def test_features_learnt_on_five_digits_serve_the_other_five(test_data):
    mnist = dict(np.load(test_data / "mnist.npz"))

    def digits(part, first, count):
        labels = mnist[f"y_{part}"]
        rows = np.flatnonzero((labels >= first) & (labels < first + 5))[:count]
        return mnist[f"x_{part}"][rows, ..., None] / np.float32(255), np.eye(5)[
            labels[rows] - first
        ]

    features = [
        layers.Conv2D(32, 3, activation="relu"),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Dropout(0.25),
        layers.Flatten(),
    ]
    head = [layers.Dense(128, activation="relu"), layers.Dropout(0.5), layers.Dense(5, "softmax")]
    model = cnnkit.Sequential([cnnkit.Input((28, 28, 1)), *features, *head])

    def accuracy_after_training(first):
        model.compile("adadelta", "categorical_crossentropy", metrics=["accuracy"])
        model.fit(*digits("train", first, 8000), batch_size=128, epochs=4, verbose=0)
        return model.evaluate(*digits("test", first, 2000), verbose=0)[1]

    assert accuracy_after_training(0) > 0.96
    for layer in features:
        layer.trainable = False
    frozen = model.get_weights()[:4]
    assert accuracy_after_training(5) > 0.92
    assert same_weights(frozen, model.get_weights()[:4])

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import cnnkit as keras
from cnnkit.wrappers import KerasClassifier, KerasRegressor

X, Y = make_blobs(90, centers=[[0, 3], [3, 0], [-2, -2]], cluster_std=0.5, random_state=0)
NAMES = np.array(["dog", "cat", "owl"])[Y]


def build(n_outputs, rate=0.05, activation="softmax", loss="sparse_categorical_crossentropy"):
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(n_outputs, activation)])
    model.compile(keras.optimizers.Adam(rate), loss)
    return model


def classifier(**params):
    return KerasClassifier(build, **{"epochs": 20, "random_state": 0, "verbose": 0} | params)


@parametrize_with_checks(
    [
        classifier(),
        KerasRegressor(build, epochs=20, random_state=0, verbose=0, activation=None, loss="mse"),
    ],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the batches"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_parallel_search_over_a_pipeline_with_string_labels():
    def local_build(n_outputs, rate=1.0):  # Pickled by value, so workers need not import this file.
        model = keras.Sequential([keras.layers.Dense(n_outputs, "softmax")])
        model.compile(keras.optimizers.Adam(rate), "categorical_crossentropy")
        return model

    pipeline = make_pipeline(StandardScaler(), KerasClassifier(local_build, 20, random_state=0))
    grid = {"kerasclassifier__rate": [0.0, 0.05]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, scoring="neg_log_loss")
    search.fit(X, NAMES, kerasclassifier__verbose=0)
    assert search.best_params_ == {"kerasclassifier__rate": 0.05}
    assert search.predict(X).tolist() == NAMES.tolist()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"loss": "categorical_crossentropy"},
        {"activation": None, "loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True)},
        {"n_outputs": 1, "activation": "sigmoid", "loss": "binary_crossentropy"},
        {
            "n_outputs": 1,
            "activation": None,
            "loss": keras.losses.BinaryCrossentropy(from_logits=True),
        },
    ],
)
def test_any_kind_of_output_gives_probabilities(params):
    x, names = X[Y < 2, :, None], NAMES[Y < 2]
    fitted = clone(classifier(**params)).fit(x, names, validation_data=(x, names))
    chances = fitted.predict_proba(x)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert chances[np.arange(60), (names == "dog").astype(int)].min() > 0.6
    assert len(fitted.history_["val_loss"]) == 20


def test_rows_of_zeros_and_ones():
    one_hot, several = np.eye(3, dtype=int)[Y], np.stack([Y == 0, Y < 2], axis=1)
    assert classifier().fit(X, one_hot).score(X, one_hot) == 1
    multi_label = classifier(epochs=60, activation="sigmoid", loss="binary_crossentropy")
    assert multi_label.fit(X, several).score(X, several) == 1


def test_options_reach_fit(capsys):
    fitted = classifier().fit(X, NAMES, class_weight={"cat": 0, "dog": 1, "owl": 1})
    by_row = classifier().fit(X, NAMES, sample_weight=NAMES != "cat")
    np.testing.assert_allclose(fitted.predict_proba(X), by_row.predict_proba(X), rtol=1e-5)
    assert fitted.history_ != classifier().fit(X, NAMES).history_
    assert capsys.readouterr().out == ""
    classifier(epochs=1).fit(X, Y, verbose=2)
    assert "loss" in capsys.readouterr().out


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Did you mean 'rate'"):
        classifier().set_params(rates=1)
    with pytest.raises(ValueError, match="'units' is a parameter of neither"):
        classifier(units=3).fit(X, Y)
    with pytest.raises(ValueError, match="y has 3 classes"):
        classifier(n_outputs=2).fit(X, Y)
    with pytest.raises(TypeError, match="compiled model"):
        KerasClassifier(keras.Sequential).fit(X, Y)


def test_one_fit_does_not_leak_into_the_next():
    def on_top(base, optimizer):
        model = keras.Sequential([base, keras.layers.Dense(3, "softmax")])
        model.compile(optimizer, "sparse_categorical_crossentropy")
        return model

    base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(4)])
    options = {"verbose": 0, "random_state": 0}
    copying = KerasClassifier(on_top, base=base, optimizer=keras.optimizers.Adam(), **options)
    assert copying.fit(X, Y).history_ == copying.fit(X, Y).history_

    sharing = KerasClassifier(lambda: on_top(base, "adam"), **options).fit(X, Y)
    with pytest.raises(ValueError, match="an earlier `fit` has trained"):
        clone(sharing).fit(X, Y)
    base.trainable = False
    assert clone(sharing).fit(X, Y).history_["loss"]

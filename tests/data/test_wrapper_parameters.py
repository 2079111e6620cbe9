import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV

import cnnkit as keras
from cnnkit import layers
from cnnkit.wrappers import KerasClassifier, KerasRegressor

X, Y = load_iris(return_X_y=True)
SPARSE = "sparse_categorical_crossentropy"


def bare(meta, units=4):
    inputs = keras.Input((meta["n_features_in_"],))
    outputs = layers.Dense(meta["n_classes_"], "softmax")(layers.Dense(units)(inputs))
    return keras.Model(inputs, outputs)


def compiled(meta, optimizer="sgd"):
    model = bare(meta)
    model.compile(optimizer, SPARSE, metrics=["accuracy"])
    return model


def fitted(*arguments, **params):
    return clone(KerasClassifier(*arguments, verbose=0, random_state=0, **params)).fit(X, Y)


@pytest.mark.parametrize("optimizer", ["adam", keras.optimizers.Adam, keras.optimizers.Adam(9)])
@pytest.mark.parametrize("loss", ["categorical_crossentropy", keras.losses.CategoricalCrossentropy])
def test_an_uncompiled_model_is_compiled_from_routed_parameters(optimizer, loss):
    estimator = fitted(
        model=bare,
        model__units=7,
        optimizer=optimizer,
        optimizer__learning_rate=0.25,
        loss=loss,
        loss__label_smoothing=1.0,
        metrics=["accuracy", keras.metrics.TopKCategoricalAccuracy, keras.metrics.AUC()],
        metrics__1__name="top",
        fit__epochs=2,
    )
    model = pickle.loads(pickle.dumps(estimator)).model_
    assert (type(model.optimizer), model.optimizer.learning_rate) == (keras.optimizers.Adam, 0.25)
    assert (model.layers[1].units, len(estimator.history_["top"])) == (7, 2)
    assert estimator.model_.loss.get_config()["label_smoothing"] == 1


def test_a_search_over_routed_parameters_and_over_models():
    estimator = KerasClassifier(compiled, 20, loss=SPARSE, verbose=0, random_state=0)
    grid = {"model": [bare], "model__units": [8], "optimizer__learning_rate": [0.0, 0.02]}
    search = GridSearchCV(estimator, grid, cv=2, error_score="raise").fit(X, Y)
    assert search.best_params_["optimizer__learning_rate"] == 0.02
    assert search.best_estimator_.model_.layers[1].units == 8


def test_options_act_on_a_compiled_model_too():
    def tuned(meta):
        return compiled(meta, keras.optimizers.SGD(0.5, momentum=0.25))

    def rule(**params):
        estimator = fitted(**params)
        config = estimator.model_.optimizer.get_config()
        assert "accuracy" in estimator.history_
        return config["name"].lower(), config["learning_rate"], config.get("momentum")

    assert rule(model=tuned, optimizer="sgd", loss=SPARSE) == ("sgd", 0.5, 0.25)
    assert rule(model=tuned, optimizer__learning_rate=0.125) == ("sgd", 0.125, 0.25)
    assert rule(model=tuned, optimizer="adadelta") == ("adadelta", 1, None)
    assert rule(model=compiled, optimizer="adadelta", optimizer__learning_rate=2)[1] == 2


def test_compile_kwargs_and_params_reach_a_function_that_asks():
    def build(meta, compile_kwargs, params):
        model = bare(meta, params["width"])
        model.compile(compile_kwargs["optimizer"], SPARSE)
        return model

    model = fitted(model=build, width=5, optimizer="sgd", optimizer__learning_rate=0.5).model_
    assert (model.layers[1].units, model.optimizer.learning_rate) == (5, 0.5)


def test_callbacks_from_classes():
    stop = keras.callbacks.EarlyStopping
    options = {"epochs": 9, "callbacks__monitor": "loss", "callbacks__min_delta": 99}
    for callbacks, key in ((stop, ""), ([stop], "0__"), ({"stop": stop}, "stop__")):
        patience = {f"callbacks__{key}patience": 2}
        assert (
            len(fitted(compiled, callbacks=callbacks, **options, **patience).history_["loss"]) == 3
        )


def test_a_model_is_copied_with_its_weights():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
    model.compile("sgd", "mae")
    before = model.predict(X, verbose=0).ravel()
    estimator = KerasRegressor(model=model, verbose=0)
    assert not np.allclose(estimator.fit(X, Y).predict(X), before)
    np.testing.assert_array_equal(estimator.fit(X, Y, epochs=0).predict(X), before)


def test_a_build_function_may_have_a_parameter_named_model():
    def build(meta, model="sgd"):
        return compiled(meta, model)

    estimator = KerasClassifier(build, verbose=0).set_params(model="adam").fit(X, Y)
    assert isinstance(estimator.model_.optimizer, keras.optimizers.Adam)


@pytest.mark.parametrize("name", ["build_fn", "model"])
def test_the_parameters_are_those_that_were_given(name):
    estimator = clone(KerasClassifier(**{name: compiled}))
    defaults = {"build_fn": None, "epochs": 1, "batch_size": 32, "random_state": None}
    assert (estimator.get_params(), estimator.model) == (defaults | {name: compiled}, compiled)
    for other in ("build_fn", "model"):
        replaced = clone(estimator).set_params(**{other: bare}, units=6, loss=SPARSE, verbose=0)
        assert replaced.fit(X, Y).model_.layers[1].units == 6


def test_a_build_function_keeps_its_own_names_and_defaults():
    def build(meta=None, params=(1, 2), model="vgg", **others):
        calls.append((params, model, others))
        return compiled(meta)

    calls = []
    fitted(build, model=None, depth=2)
    fitted(lambda meta, **options: build(meta, **options), model="resnet")
    assert calls == [((1, 2), None, {"depth": 2}), ((1, 2), "resnet", {})]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model": bare, "model__unit": 3}, "Did you mean 'model__units'"),
        ({"model": bare, "fit__epoch": 3}, "Did you mean 'fit__epochs'"),
        ({"model": bare}, "a model and `loss`"),
        ({"model": bare, "build_fn": bare}, "not both"),
        ({"model": compiled, "callbacks__patience": 3}, "needs a class in `callbacks`"),
        ({"model": compiled, "optimizer__learning_rat": 3}, "learning_rat"),
        ({}, "must be a model, or a function"),
    ],
)
def test_mistakes_are_named(params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(**params)

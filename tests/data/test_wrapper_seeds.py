import random
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.utils import check_random_state

import cnnkit as keras
from cnnkit import _seeds, layers
from cnnkit.wrappers import KerasClassifier

X, Y = load_iris(return_X_y=True)


def build(random_state, then=lambda: None):
    def drawn(shape, dtype=None):
        return check_random_state(random_state).normal(size=shape)

    then()
    body = [layers.Dense(5, kernel_initializer=drawn), layers.Dropout(0.3)]
    model = keras.Sequential([*body, layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def losses(random_state, model=build, **params):
    estimator = KerasClassifier(model, 3, random_state=random_state, verbose=0, **params)
    return estimator.fit(X, Y, validation_split=0.2).history_


def global_states():
    _, key, *rest = np.random.get_state()
    return key.tolist(), rest, random.getstate(), _seeds.current_source().seeds.getstate()


@pytest.mark.parametrize("state", [int, np.random.RandomState])
def test_a_seeded_fit_repeats_and_leaves_the_generators_alone(state):
    before = global_states()
    first = losses(state(1))
    assert global_states() == before
    keras.utils.set_random_seed(5)
    assert losses(state(1)) == first != losses(state(2))


def test_nor_does_a_failure_move_them():
    before = global_states()
    with pytest.raises(ZeroDivisionError):
        losses(1, then=lambda: 1 / 0)
    with pytest.raises(ValueError, match="validation_freq"):
        losses(1, validation_freq=0)
    assert global_states() == before


def test_without_a_seed_a_fit_follows_the_global_one():
    first, second = losses(None), losses(None)
    keras.utils.set_random_seed(0)
    assert losses(None) == first != second


def test_a_model_that_is_given_whole_repeats():
    model = keras.Sequential([layers.Dropout(0.3), layers.Dense(3, "softmax")])
    options = {"model": model, "loss": "categorical_crossentropy"}
    assert losses(1, **options) == losses(1, **options) != losses(2, **options)


def test_fits_in_threads_repeat():
    alone, before = [losses(seed) for seed in range(6)], global_states()
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(losses, range(6))) == alone
    assert global_states() == before


def test_other_threads_draw_freely_during_a_build():
    expected, drawn = np.random.RandomState(4).rand(2).tolist(), []
    np.random.seed(4)
    with ThreadPoolExecutor(2) as threads:

        def wait_for_a_draw():
            drawn.append(threads.submit(np.random.rand).result(timeout=60))

        threads.submit(losses, 1, then=wait_for_a_draw).result()
    assert [*drawn, np.random.rand()] == expected


def test_a_search_in_threads_gets_the_splits_that_it_would_without_them():
    def splits(**options):
        np.random.seed(0)
        estimator = KerasClassifier(build, random_state=0, verbose=0)
        options |= {"cv": ShuffleSplit(20), "scoring": lambda _, x, y: x.sum()}
        return cross_val_score(estimator, X, Y, **options).tolist()

    with joblib.parallel_backend("threading"):
        assert splits(n_jobs=3, pre_dispatch=3) == splits(n_jobs=1)

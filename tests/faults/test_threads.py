import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cnnkit import callbacks
from fault_helpers import X, Y, assert_still_learns, losses, new_model, seeded_model


def test_many_threads_predict_on_one_model():
    model, start = seeded_model(0), threading.Barrier(8)
    expected = seeded_model(0).predict(X, verbose=0)

    def predict(thread):
        start.wait()
        for rows in range(1 + thread, len(X), 5):
            x, wanted = X[-rows:], expected[-rows:]
            for result in model.predict(x, 7, verbose=0), model.predict_on_batch(x), model(x):
                np.testing.assert_allclose(result, wanted, atol=1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(predict, range(8)))


def test_two_threads_train_two_models():
    def train(model):
        return [losses(model) for _ in range(5)]

    expected = [train(seeded_model(seed)) for seed in (0, 1)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, [seeded_model(seed) for seed in (0, 1)])) == expected


def test_overlapping_fits_of_one_model_raise():
    model = new_model()

    def overlap(epoch, logs):
        with ThreadPoolExecutor(1) as pool:
            for method in (model.fit, model.train_on_batch):
                with pytest.raises(RuntimeError, match="another thread"):
                    pool.submit(method, X, Y).result()
        with pytest.raises(RuntimeError, match="already in `fit`"):
            model.fit(X, Y)

    model.fit(X, Y, verbose=0, callbacks=[callbacks.LambdaCallback(overlap)])
    assert model.optimizer.iterations == 2
    assert_still_learns(model)

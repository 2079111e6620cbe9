import numpy as np
import pytest

import cnnkit
from cnnkit import callbacks, layers
from fault_helpers import X, Y, new_model

TINY = np.float32(1e-40)


def keeps_denormals():
    return TINY * np.float32(2) > 0


@pytest.fixture(params=[1, 2])
def threads(request):
    cnnkit.config.set_num_threads(request.param)
    yield request.param
    cnnkit.config.set_num_threads(0)


def test_every_thread_of_the_engine_flushes_denormals(threads):
    """Arithmetic that never sees a denormal cannot be slowed by one."""
    dense = layers.Dense(512, use_bias=False, kernel_initializer="ones")
    model, x = cnnkit.Sequential([cnnkit.Input((512,)), dense]), np.full((256, 512), TINY)
    assert model.describe_plan(x, batch_size=256).startswith(f"{threads} threads")
    assert (x @ dense.get_weights()[0]).all()
    assert not model.predict_on_batch(x).any()


def test_the_callers_mode_is_unchanged(threads):
    model, seen = new_model(), []
    watcher = callbacks.LambdaCallback(on_batch_end=lambda *_: seen.append(keeps_denormals()))
    model.fit(X, Y, verbose=0, callbacks=[watcher])
    seen.append(keeps_denormals())
    with pytest.raises(ValueError, match="label"):
        model.train_on_batch(X, Y + 5)
    assert [*seen, keeps_denormals()] == [True] * 4

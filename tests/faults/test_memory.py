import os
import sys

import numpy as np
import pytest

import cnnkit
from cnnkit import layers
from fault_helpers import X, Y, assert_still_learns, new_model, run_script

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEASURE = """
        import ctypes, gc, os
        import numpy as np
        import cnnkit
        from cnnkit import layers

        def small_model():
            model = cnnkit.Sequential([
                cnnkit.Input((6, 6, 1)), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(256)
            ])
            model.compile("adam", "mse")
            return model

        def print_growth(work, warm_up, count):
            sizes = []
            for calls in (warm_up, count):
                for call in range(calls):
                    work(call)
                gc.collect()
                # glibc keeps a few free megabytes, more or fewer by chance.
                getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
                with open("/proc/self/statm") as file:
                    sizes.append(int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE"))
            print(sizes[1] - sizes[0])

        x, y = np.ones((50, 6, 6, 1), "float32"), np.ones((50, 256), "float32")
"""


@linux_only
def test_memory_is_flat_over_100_000_predictions():
    work = """
        model = small_model()
        print_growth(lambda call: model.predict(x[: 1 + call * 7 % 50], verbose=0), 2000, 100_000)
    """
    assert int(run_script(MEASURE + work)) < 2e6


@linux_only
def test_memory_is_flat_over_1000_models():
    # Regular collections keep the size that the heap has reached from hiding a small leak.
    work = """
        def build_and_drop(call):
            small_model().fit(x[:2], y[:2], verbose=0)
            if call % 25 == 0:
                gc.collect()

        print_growth(build_and_drop, 100, 1000)
    """
    assert int(run_script(MEASURE + work)) < 2e6


@linux_only
def test_large_models_that_were_dropped_do_not_pile_up():
    work = """
        for call in range(40):
            dense = layers.Dense(2048, kernel_initializer="ones")
            model = cnnkit.Sequential([cnnkit.Input((2048,)), dense])
            model.compile("sgd", "mse")
            model.fit(np.ones((1, 2048)), np.ones((1, 2048)), verbose=0)
            with open("/proc/self/statm") as file:
                print(int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE"))
    """
    sizes = [int(line) for line in run_script(MEASURE + work).split()]
    model_bytes = 4 * 2048**2
    assert max(sizes) - sizes[0] < 12 * model_bytes


def test_weights_too_large_for_memory():
    with pytest.raises(MemoryError, match=r"3725.29 GiB"):
        cnnkit.Sequential([cnnkit.Input((10**6,)), layers.Dense(10**6)])


def test_activations_too_large_for_memory():
    model = cnnkit.Sequential(
        [
            cnnkit.Input((None, None, 1)),
            layers.Conv2D(512, 1),
            layers.BatchNormalization(),
            layers.GlobalAveragePooling2D(),
        ]
    )
    model.compile("sgd", "mse")
    huge, y = np.broadcast_to(np.uint8(1), (32, 8192, 8192, 1)), np.zeros((32, 512))
    with pytest.raises(MemoryError, match=r"GiB \(\d{13,} bytes\)"):
        model.fit(huge, y, verbose=0)
    assert np.isfinite(model.train_on_batch(huge[:, :4, :4], y))


def test_a_failed_allocation_leaves_other_models_usable():
    model = new_model()
    model.fit(X, Y, verbose=0)
    test_activations_too_large_for_memory()
    assert_still_learns(model)


def test_rows_beyond_element_2_to_the_31_of_an_array():
    # Pages of zeros take no memory until they are written.
    x = np.zeros((2**15 + 8, 2**16), np.uint8)
    x[-8:, -1] = np.arange(1, 9)
    model = cnnkit.Sequential([cnnkit.Input(x.shape[1:]), layers.Lambda(lambda row: row[:, -1:])])
    result = model.predict(x, batch_size=8, verbose=0)
    np.testing.assert_array_equal(result[:, 0], x[:, -1])


@pytest.mark.skipif(not os.environ.get("CNNKIT_TEST_LARGE"), reason="needs CNNKIT_TEST_LARGE=1")
def test_a_tensor_of_over_2_to_the_31_elements():
    """Batch statistics make the engine hold the whole of a 9 GB activation, and come back to it."""
    rows, side, channels = 2**11 + 8, 64, 256
    scales = np.linspace(1, 2, channels, dtype="float32")
    model = cnnkit.Sequential(
        [
            cnnkit.Input((side, side, 1)),
            layers.Conv2D(channels, 1, use_bias=False),
            layers.BatchNormalization(epsilon=1e-9),
            layers.GlobalMaxPooling2D(),
        ]
    )
    model.layers[0].set_weights([scales.reshape(1, 1, 1, -1)])
    x = np.zeros((rows, side, side, 1), np.uint8)
    x[:, -1, -1, 0] = 1 + np.arange(rows) % 251
    expected = (x[:, -1, -1].astype("float64") - x.mean()) / x.std()
    result = model(x, training=True)
    np.testing.assert_allclose(result, np.tile(expected, channels), rtol=1e-3)

"""Plans for more cores than a test has, and threads that lose the cores that they had."""

import os
import re

import numpy as np
import pytest

import cnnkit
from cnnkit import layers
from fault_helpers import run_script


@pytest.fixture(autouse=True)
def _default_threads_afterwards():
    yield
    cnnkit.config.set_num_threads(0)


def small_cnn():
    cnnkit.utils.set_random_seed(0)
    model = cnnkit.Sequential(
        [
            cnnkit.Input((48, 48, 3)),
            layers.Conv2D(16, 3, padding="same", activation="tanh"),
            layers.Conv2D(32, 3, strides=2, padding="same", activation="tanh"),
            layers.BatchNormalization(),
            layers.Conv2D(96, 1, activation="tanh"),
            layers.Conv2D(96, 3, padding="same", activation="tanh"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(1),
        ]
    )
    model.compile("sgd", "mse")
    return model


def batch(rows):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 48, 48, 3)).astype("float32"), rng.normal(size=(rows, 1))


def busiest_thread(plan):
    """Its share of the work, and the MiB of scratch and sums that are its own."""
    percent, mebibytes = re.search(r"about (\S+)% of the work, and (\S+) MiB", plan).groups()
    return float(percent) / 100, float(mebibytes)


def test_more_threads_leave_the_busiest_less_work_and_no_more_memory():
    model, data, found = small_cnn(), batch(32), {}
    for threads in (2, 16, 24, 48, 128):
        cnnkit.config.set_num_threads(threads)
        plan = model.describe_plan(*data, 32)
        assert plan.startswith(f"{threads} threads")
        share, mebibytes = found[threads] = busiest_thread(plan)
        assert share <= 1.6 / threads, plan
        assert mebibytes <= 1.25 * found[2][1], plan
        assert ("depth first" in plan) == (threads <= 48), plan
    assert re.search(r"kernel_gradient .*\[\d+ groups of \d+ threads\]", plan), plan


def test_one_picture_is_shared_by_many_threads():
    cnnkit.config.set_num_threads(16)
    plan = small_cnn().describe_plan(batch(1)[0])
    assert plan.startswith("16 threads")
    assert busiest_thread(plan)[0] <= 1.5 / 16, plan


@pytest.mark.parametrize(("threads", "rows"), [(6, 8), (16, 1), (37, 11)])
def test_teams_of_any_shape_train_as_one_thread_does(threads, rows):
    def train(count):
        cnnkit.config.set_num_threads(count)
        model = small_cnn()
        # The last batch is short, which leaves some groups without rows.
        model.fit(*batch(rows + (rows + 2) // 3), batch_size=rows, shuffle=False, verbose=0)
        return model.get_weights()

    for found, expected in zip(train(threads), train(1), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to move threads")
@pytest.mark.parametrize("build", ["seeded_model", "recurrent_model"])
def test_the_bits_do_not_depend_on_which_thread_is_late(build):
    run_script(
        f"""
        import os, random, threading
        import numpy as np
        import cnnkit
        from fault_helpers import X, Y, seeded_model

        def recurrent_model(seed):
            cnnkit.utils.set_random_seed(seed)
            layers = cnnkit.layers
            model = cnnkit.Sequential([layers.Reshape((48, 16)), layers.LSTM(32), layers.Dense(1)])
            model.compile("adam", "mse")
            return model

        def train():
            model = {build}(0)
            model.fit(np.tile(X, (32, 1, 1, 1)), np.tile(Y, 32), 1000, epochs=1, verbose=0)
            return b"".join(weights.tobytes() for weights in model.get_weights())

        def move_threads(cores):
            for thread in os.listdir("/proc/self/task"):
                os.sched_setaffinity(int(thread), [random.choice(cores)])

        def keep_moving():
            while not done.wait(0.0003):
                move_threads(cores)

        cnnkit.config.set_num_threads(3)
        cores, done = sorted(os.sched_getaffinity(0))[:2], threading.Event()
        expected = train()
        move_threads(cores[:1])
        assert train() == expected
        threading.Thread(target=keep_moving, daemon=True).start()
        assert train() == expected
        done.set()
        """
    )


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to move threads")
def test_a_worker_that_leaves_a_shared_core_stays_free_to_move():
    run_script(
        """
        import os
        import numpy as np
        import cnnkit
        from fault_helpers import X, Y, assert_free_to_use, seeded_model

        def train_on(cores):
            for thread in os.listdir("/proc/self/task"):
                os.sched_setaffinity(int(thread), cores)
            model.fit(np.tile(X, (32, 1, 1, 1)), np.tile(Y, 32), 1000, epochs=3, verbose=0)
            for thread in os.listdir("/proc/self/task"):
                assert_free_to_use(cores, thread)

        cnnkit.config.set_num_threads(2)
        model, cores = seeded_model(0), set(sorted(os.sched_getaffinity(0))[:2])
        for _ in range(5):
            train_on(cores)
            train_on({min(cores)})
        """
    )

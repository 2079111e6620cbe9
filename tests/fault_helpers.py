"""Small models, and a way to run a script in a process of its own."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap
import time
import traceback
from pathlib import Path

import numpy as np
import pytest

import cnnkit
from cnnkit import layers

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows has no such thing")
windows_only = pytest.mark.skipif(os.name != "nt", reason="a rule of Windows")

_rng = np.random.default_rng(0)
X = _rng.normal(size=(64, 16, 16, 3)).astype("float32")
Y = (X.mean((1, 2, 3)) > 0).astype("int64")


def new_model():
    """Large enough for the engine to use several threads."""
    model = cnnkit.Sequential(
        [
            cnnkit.Input(X.shape[1:]),
            layers.Conv2D(16, 3, activation="relu"),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Dropout(0.1),
            layers.Flatten(),
            layers.Dense(2, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def seeded_model(seed):
    cnnkit.utils.set_random_seed(seed)
    model = new_model()
    model.training_state.seed()  # Drawn now, while no other thread is drawing.
    return model


def losses(model):
    return model.fit(X, Y, epochs=2, verbose=0).history["loss"]


def train(seed):
    """The losses of a new model on two threads. The same seed gives the same bits."""
    cnnkit.config.set_num_threads(2)
    model = seeded_model(seed)
    assert model.describe_plan(X, Y).startswith("2 threads")
    return losses(model)


def assert_still_learns(model):
    before = model.evaluate(X, Y, verbose=0)
    model.fit(X, Y, epochs=5, verbose=0)
    assert model.evaluate(X, Y, verbose=0) < before


def assert_free_to_use(cores, thread):
    """A worker that is changing cores has fewer until it next runs, which load can delay."""
    deadline = time.monotonic() + 60
    while (found := os.sched_getaffinity(int(thread))) != cores:
        assert time.monotonic() < deadline, f"thread {thread} stays on {found}, not {cores}"
        time.sleep(0.01)


def press_ctrl_c():
    if os.name == "nt":  # There os.kill would end the process.
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


def in_child(work):
    """What `work` returns in a forked child. A hang there ends in an error."""
    if not hasattr(os, "fork"):
        pytest.skip("there is no fork")
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(120)
            with open(writer, "wb") as pipe:
                pickle.dump(work(), pipe)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as pipe:
        result = pipe.read()
    assert os.waitpid(child, 0)[1] == 0, "the child failed or hung"
    return pickle.loads(result)


def run_script(source):
    """What the script prints. It can import this module."""
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout

import os

import pytest


@pytest.fixture(scope="session")
def keras():
    """Keras 3 on TensorFlow, the only backend that recovers logits as cnnkit does."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    pytest.importorskip("tensorflow", reason="the oracle is Keras on TensorFlow")
    return pytest.importorskip("keras", minversion="3")


@pytest.fixture(scope="session")
def keras2(keras):
    return pytest.importorskip("tf_keras")

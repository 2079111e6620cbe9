import pytest

from cnnkit.utils import set_random_seed


def test_the_global_seed_fixes_a_shuffle_of_tensorflow(keras):
    tf = pytest.importorskip("tensorflow")

    def order(seed):
        set_random_seed(seed)
        return list(tf.data.Dataset.range(20).shuffle(20).as_numpy_iterator())

    assert order(1) == order(1) != order(2**70 + 2)

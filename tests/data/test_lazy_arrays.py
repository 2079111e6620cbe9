import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices

from cnnkit import data
from cnnkit.data.stored import as_lazy

VALUES = np.arange(60.0).reshape(10, 2, 3)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(basic_indices(VALUES.shape, allow_newaxis=True))
def test_indexing_is_numpys(key):
    np.testing.assert_array_equal(as_lazy(VALUES)[key], VALUES[key], strict=True)


@pytest.mark.parametrize(
    "key",
    [
        [],
        [[1, 2], [2, 9]],
        ([1, 4], [0, 1]),
        (3, slice(None), [0, 2]),
        VALUES > 7,
        VALUES[:, 0, 0] > 7,
    ],
)
def test_indexing_with_arrays_is_numpys(key):
    np.testing.assert_array_equal(as_lazy(VALUES)[key], VALUES[key], strict=True)


@pytest.mark.parametrize("key", [10, -11, [0, 10], [True], 1.5])
def test_bad_rows_raise(key):
    with pytest.raises(IndexError):
        as_lazy(VALUES)[key]


def test_comparison_and_iteration_are_by_element():
    assert (as_lazy(VALUES) == 7).sum() == 1
    np.testing.assert_array_equal(list(as_lazy(VALUES)), VALUES)


@pytest.mark.parametrize(
    ("name", "axis"), [("stack", 1), ("stack", -1), ("concatenate", 0), ("concatenate", -1)]
)
def test_joins_are_numpys(tmp_path, name, axis):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        chunked = file.create_dataset("x", data=-VALUES, chunks=(3, 2, 3))
        joined = getattr(data, name)([VALUES.astype("u1"), chunked, VALUES], axis=axis)
        expected = getattr(np, name)([VALUES, -VALUES, VALUES], axis=axis)
        np.testing.assert_array_equal(np.asarray(joined), expected, strict=True)
        np.testing.assert_array_equal(joined.map(np.negative)[::-3], -expected[::-3])


def test_bad_joins_raise():
    with pytest.raises(ValueError, match=r"\(10, 2, 3\), \(9, 2, 3\)"):
        data.stack([VALUES, VALUES[1:]])
    with pytest.raises(ValueError, match="axis 0 holds the samples"):
        data.stack([VALUES], axis=0)
    with pytest.raises(ValueError, match="differ only on axis 0"):
        data.concatenate([VALUES, VALUES[:, 0]])


def test_map_reads_only_what_is_asked_for():
    seen = []

    def halve(batch):
        seen.append(len(batch))
        return batch[:, 0] / 2

    mapped = data.map(halve, VALUES)
    assert mapped.shape == (10, 3)
    np.testing.assert_array_equal(mapped[4:7], VALUES[4:7, 0] / 2)
    assert seen == [2, 3]
    with pytest.raises(ValueError, match="a row for each row"):
        data.map(lambda batch: batch[:1], VALUES)


def test_arithmetic_stays_lazy():
    def formula(x):
        return (1 - 2 * (x.astype("f4") - VALUES[0]) / 255 + 3) * VALUES[:1]

    assert isinstance(formula(as_lazy(VALUES)), data.LazyArray)
    np.testing.assert_array_equal(formula(as_lazy(VALUES)), formula(VALUES))
    with pytest.raises(ValueError, match="same for every sample"):
        as_lazy(VALUES) + VALUES


def test_split_is_seeded_shuffled_and_keeps_rows_together():
    x = np.arange(100)
    (train, table), (test, _) = data.split(x, {"a": pd.Series(-x)}, test_size=0.3, seed=1)
    assert len(test) == 30
    assert sorted([*train, *test]) == list(x)
    assert list(train) != sorted(train)
    assert list(table["a"]) == list(-train)
    assert list(data.split(x, test_size=0.3, seed=1)[1]) == list(test)
    assert set(data.split(x, test_size=0.3, seed=2)[1]) != set(test)


def test_a_lazy_array_and_its_labels_can_be_split_apart():
    (x, _), (y, _) = data.split(as_lazy(VALUES)), data.split(np.arange(10))
    assert isinstance(x, data.LazyArray)
    np.testing.assert_array_equal(x, VALUES[y])
    np.testing.assert_array_equal(x[[5, 1, 5]], VALUES[y[[5, 1, 5]]])


@pytest.mark.parametrize(
    "combine",
    [
        lambda module, a, b: a * 2,
        lambda module, a, b: data.split(a, seed=3)[0],
        lambda module, a, b: module.stack([a, a + 1, VALUES[:8]], axis=1),
        lambda module, a, b: module.concatenate([a, data.split(a)[0], VALUES, b], axis=0),
        lambda module, a, b: module.concatenate([b, data.split(a, seed=1)[1]], axis=1),
    ],
)
def test_the_sides_of_a_lazy_split_combine_like_arrays(combine):
    lazy = combine(data, *data.split(as_lazy(VALUES)))
    np.testing.assert_array_equal(lazy, combine(np, *data.split(VALUES)))


@pytest.mark.parametrize(
    "encode", [np.asarray, lambda y: np.eye(3)[y], lambda y: y[:, None], lambda y: y.astype(str)]
)
def test_stratified_split(encode):
    y = np.repeat([0, 1, 2], [100, 10, 2])
    assert np.bincount(data.split(y, stratify=encode(y))[1]).tolist() == [20, 2, 1]


def test_groups_stay_on_one_side():
    patients = np.repeat(np.arange(50), 4)
    sick = (patients < 5) & (np.arange(200) % 4 == 0)
    for seed in range(10):
        (train, _), (test, held) = data.split(
            patients, sick, groups=patients, stratify=sick, seed=seed
        )
        assert not set(train) & set(test)
        assert (len(test), held.sum()) == (40, 1)


def test_bad_splits_raise():
    with pytest.raises(ValueError, match="equal numbers of rows"):
        data.split(VALUES, VALUES[1:])
    with pytest.raises(ValueError, match="options by name"):
        data.split(VALUES, 0.2)
    with pytest.raises(ValueError, match="two groups"):
        data.split(VALUES, groups=np.zeros(10))


def test_reshaping_and_comparing():
    lazy = as_lazy(VALUES)
    for shape in [(10, -1), ((-1, *VALUES.shape[1:], 1),)]:
        assert isinstance(lazy.reshape(*shape), data.LazyArray)
        np.testing.assert_array_equal(lazy.reshape(*shape), VALUES.reshape(*shape), strict=True)
    np.testing.assert_array_equal(lazy > VALUES.mean(), VALUES.mean() < VALUES)
    with pytest.raises(ValueError, match="keeps its 10 rows"):
        lazy.reshape(-1)


def test_arithmetic_can_be_sent_to_a_worker():
    def prepared(x):
        return (1 - x.astype("float32") / 255).reshape(10, -1)

    copy = pickle.loads(pickle.dumps(prepared(as_lazy(VALUES))))
    np.testing.assert_array_equal(copy, prepared(VALUES))

import numpy as np
import pytest

import cnnkit as keras
from cnnkit import layers, ops
from op_cases import NUMPY_CASES, A, assert_same, case_name


def traced(function, x, shape=None):
    """The function's result when it is traced with an unknown batch, rather than run on arrays."""
    inputs = keras.Input(shape or x.shape[1:])
    return keras.Model(inputs, layers.Lambda(function)(inputs))(x)


@pytest.mark.parametrize("case", NUMPY_CASES, ids=case_name)
def test_op_matches_numpy(case):
    name, args, kwargs = case
    assert_same(getattr(ops, name)(*args, **kwargs), getattr(np, name)(*args, **kwargs))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (1 - x) * 2 / (3 + x**2) - 2**x + abs(-x),
        lambda x: A[0] - x,
        lambda x: np.float32(2) * x % 3 // 0.5,
        lambda x: x @ A[0].T,
        lambda x: ((x > 0) & ~(x >= 1)) | ((x < -1) ^ (x <= -2)),
        lambda x: (x == x[:, :1]) != (x > 0),
        lambda x: x[:, 1],
        lambda x: x[..., -1],
        lambda x: x[:, None, ::-1, 1:-1:2],
        lambda x: x[:, [2, 0]],
        lambda x: x[..., None],
    ],
)
def test_operators_and_indexing_match_numpy(function):
    assert_same(traced(function, A), function(A))


def test_results_on_arrays_are_arrays_of_the_natural_type():
    assert isinstance(ops.relu(A), np.ndarray)
    assert type(ops.relu(A).numpy()) is np.ndarray
    assert ops.argmax(A, -1).dtype == np.int32
    assert float(ops.sum([1, 2, 3])) == 6
    assert ops.shape(A) == A.shape


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.reshape(x, (ops.shape(x)[0], -1)), A.reshape(3, -1)),
        (lambda x: ops.reshape(x + 0, (ops.shape(x)[0], -1)), A.reshape(3, -1)),
        (lambda x: ops.reshape(ops.reshape(x, (-1, 5)), (ops.shape(x)[0], 4, 5)), A),
        (lambda x: ops.zeros((ops.shape(x)[0], 2)), np.zeros((3, 2))),
        (lambda x: ops.ones(ops.shape(x)[:2]), np.ones((3, 4))),
        (lambda x: x / ops.shape(x)[0] / ops.cast(ops.shape(x)[1], "float32"), A / 12),
        (lambda x: ops.tile(A[:1], [ops.shape(x)[0], 1, 1]), A[[0, 0, 0]]),
        (lambda x: ops.transpose(ops.ones((2, ops.shape(x)[0]))), np.ones((3, 2))),
        (lambda x: ops.matmul(A[0].T, x), A[0].T @ A),
    ],
)
@pytest.mark.parametrize("shape", [(4, 5), (None, 5)])
def test_unknown_extents_work_in_shapes(function, expected, shape):
    assert_same(traced(function, A, shape), expected)


def test_reshape_does_not_mistake_another_first_axis_for_the_batch():
    def function(x):
        return ops.reshape(ops.reshape(x, (-1, 5)), (ops.shape(x)[0], -1))

    with pytest.raises(ValueError, match="broadcast"):
        traced(function, A)


@pytest.mark.parametrize(
    "function",
    [lambda x: x if ops.sum(x) > 0 else -x, lambda x: np.tanh(x), lambda x: x * float(ops.max(x))],
)
def test_a_symbolic_value_cannot_steer_python(function):
    with pytest.raises(TypeError, match=r"Lambda 'lambda'.*ops\.where"):
        traced(function, A)


def test_cond_chooses_by_a_symbolic_value():
    def function(x):
        return ops.cond(ops.sum(x) > 0, lambda: x, lambda: -x)

    assert_same(traced(function, np.abs(A)), np.abs(A))
    assert_same(traced(function, -np.abs(A)), np.abs(A))


def test_bad_indices_are_never_guessed():
    with pytest.raises(IndexError, match="out of range"):
        keras.Input((4,))[:, 4]
    with pytest.raises(TypeError, match="boolean mask"):
        traced(lambda x: x[x > 0], A)
    with pytest.raises(ValueError, match="out of range"):
        ops.take_along_axis(A[0], np.full((4, 1), 5), axis=1)


def test_a_weight_acts_as_its_array_outside_a_trace():
    weight = keras.Variable([1.0, 2.0])
    doubled = weight * 2
    weight.assign_add([1, 1])
    assert doubled.tolist() == [2, 4]
    assert np.sqrt(weight)[0] == pytest.approx(2**0.5)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        weight.assign([1, 2, 3])


def test_random_tensors_have_their_moments_and_repeat_by_seed():
    normal = keras.random.normal((200, 100), mean=1, stddev=2)
    assert (normal.mean(), normal.std()) == pytest.approx((1, 2), abs=0.05)
    uniform = keras.random.uniform((1000,), -1, 3)
    assert -1 <= uniform.min() < -0.9 < 2.9 < uniform.max() <= 3
    assert set(keras.random.randint((200,), 2, 5).tolist()) == {2, 3, 4}
    assert (keras.random.normal((9,), seed=1) == keras.random.normal((9,), seed=1)).all()
    stream = keras.random.SeedGenerator(1)
    assert (keras.random.normal((9,), seed=stream) != keras.random.normal((9,), seed=stream)).all()


def test_random_ops_in_a_layer_differ_by_row_by_op_and_by_call():
    def noise(x):
        return ops.stack([keras.random.normal(ops.shape(x)) for _ in range(2)], axis=1)

    model = keras.Sequential([keras.Input((5,)), layers.Lambda(noise)])
    draws = np.stack([model(np.zeros((3, 5))) for _ in range(2)])
    assert len(np.unique(draws)) == draws.size


def test_a_remainder_by_infinity():
    assert ops.mod([3, 7], [np.inf, 4]).tolist() == [3, 3]


def test_a_threshold_hides_no_nan():
    found = layers.ReLU(threshold=1)(np.array([[np.nan, -np.inf, 1, np.inf]]))
    np.testing.assert_array_equal(found, [[np.nan, 0, 0, np.inf]])


def test_dropout_of_whole_channels_drops_infinities():
    kept, dropped = (
        keras.random.dropout(np.full((3, 40), fill), 0.5, (1, None), seed=1) for fill in (1, np.inf)
    )
    np.testing.assert_array_equal(dropped, np.where(kept, np.inf, 0))

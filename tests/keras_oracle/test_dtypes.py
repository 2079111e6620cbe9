"""The dtype and the numbers of each op's and layer's result, for operands of each dtype."""

import numpy as np
import pytest

import cnnkit

DTYPES = ("bool", "uint8", "int32", "int64", "float32")
#: The engine's dtype for each of Keras's that it lacks.
HELD_IN = {"float64": "float32", "uint32": "int64"}
FIRST, SECOND = np.array([[5, 200], [0, 3]]), np.array([[2, 3], [1, 2]])

UNARY = """negative abs sign square exp expm1 log1p sqrt sin sinh cosh tanh erf floor ceil round
    trunc stop_gradient isnan isfinite logical_not sum mean prod max min var std any all
    count_nonzero argmax argmin logsumexp norm cumsum zeros_like ones_like convert_to_tensor
    transpose ravel flip relu relu6 leaky_relu sigmoid hard_sigmoid softsign softmax log_softmax
    normalize"""
BINARY = """add subtract multiply divide power maximum minimum floor_divide mod divide_no_nan
    logaddexp equal less logical_and logical_or"""
CALLS = {
    **{name: lambda k, x, name=name: getattr(k.ops, name)(x) for name in UNARY.split()},
    **{f"cast to {to}": lambda k, x, to=to: k.ops.cast(x, to) for to in (*DTYPES, "float64")},
    "clip": lambda k, x: k.ops.clip(x, 1, 4),
    "round to tens": lambda k, x: k.ops.round(x, -1),
    "where": lambda k, x: k.ops.where(SECOND > 2, x, 7),
    "where of numbers": lambda k, x: k.ops.where(x, 1, 0),
    "where with a float": lambda k, x: k.ops.where(SECOND > 2, x, 0.5),
    "concatenate": lambda k, x: k.ops.concatenate([x, SECOND.astype("int32")]),
    "pad": lambda k, x: k.ops.pad(x, [(1, 0), (0, 1)], constant_values=3),
    "repeat": lambda k, x: k.ops.repeat(x, [2, 1], axis=1),
    "tile": lambda k, x: k.ops.tile(x, (2, 1)),
    "full_like": lambda k, x: k.ops.full_like(x, 1.5),
    "one_hot": lambda k, x: k.ops.one_hot(x, 4),
    "take": lambda k, x: k.ops.take(x, [1, 1, -2], axis=1),
    "take_along_axis": lambda k, x: k.ops.take_along_axis(x, SECOND % 2, axis=0),
    "scatter": lambda k, x: k.ops.scatter([[2], [2]], x, (3, 2)),
    "scatter_update": lambda k, x: k.ops.scatter_update(x, [[1, 0], [0, 1]], np.array([1, 0])),
    "segment_sum": lambda k, x: k.ops.segment_sum(x, np.array([1, -1]), 3),
    "max_pool": lambda k, x: k.ops.max_pool(x[None, :, :, None], 2),
    "Average": lambda k, x: k.layers.Average()([x, x * 0]),
    "Add": lambda k, x: k.layers.Add()([x, x]),
    "Lambda": lambda k, x: k.layers.Lambda(lambda each: each)(x),
    "loss": lambda k, x: k.losses.MeanSquaredError()(SECOND.astype("uint8"), x),
    **{
        f"{name}{args}": lambda k, x, name=name, args=args: getattr(k.layers, name)(*args)(
            x[None, :, :, None]
        )
        for name, *args in [
            ("Flatten",),
            ("Rescaling", 2),
            ("Dense", 1, None, True, "ones"),
            ("MaxPooling2D",),
            ("GlobalMaxPooling2D",),
            ("GlobalAveragePooling2D",),
            ("ZeroPadding2D",),
            ("UpSampling2D",),
            ("UpSampling2D", 2, None, "bilinear"),
            ("Resizing", 3, 3),
            ("RandomRotation", 0.0),
            ("ReLU",),
            ("BatchNormalization",),
            ("Dropout", 0.5),
        ]
    },
}


def assert_alike(keras, call, dtypes=DTYPES):
    """Compares wherever TensorFlow has a kernel. cnnkit must have them all."""
    compared = 0
    for dtype in dtypes:
        x = FIRST.astype(dtype)
        found = call(cnnkit, x)
        try:
            expected = np.asarray(call(keras, keras.ops.convert_to_tensor(x)))
        except Exception:
            continue
        assert found.dtype == HELD_IN.get(expected.dtype.name, expected.dtype.name), dtype
        with np.errstate(over="ignore"):
            expected = expected.astype(found.dtype)
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5, err_msg=dtype)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=dtype)
        compared += 1
    assert compared


@pytest.mark.parametrize("name", CALLS)
def test_one_operand(keras, name):
    assert_alike(keras, CALLS[name])


@pytest.mark.parametrize("name", [*BINARY.split(), "matmul", "dot", "outer"])
def test_two_operands(keras, name):
    others = [SECOND.astype(dtype) for dtype in DTYPES]
    if name in BINARY.split():
        others += [True, 2, 2.5, np.int64(2), [1, 2]]
    for other in others:
        assert_alike(keras, lambda k, x, other=other: getattr(k.ops, name)(x, other))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("full", ((2,), 1)),
        ("zeros", ((2,), "uint8")),
        ("ones", ((2,), "bool")),
        ("arange", (3,)),
        ("arange", (3.0,)),
        ("arange", (0, 3, 0.5)),
        ("arange", (np.int64(3),)),
        ("linspace", (0, 3, 4)),
        ("eye", (2, 2, 0, "int32")),
        ("convert_to_tensor", ([1, 2],)),
        ("convert_to_tensor", ([2**40],)),
        ("convert_to_tensor", (1.5, "int64")),
        ("add", (1, 2)),
        ("add", (1, 2.0)),
    ],
)
def test_new_tensors(keras, name, args):
    assert_alike(keras, lambda k, _: getattr(k.ops, name)(*args), ["bool"])

"""Calls of each op: those that NumPy spells the same way, and those that only Keras has."""

import numpy as np

_rng = np.random.default_rng(0)
A, B = _rng.normal(size=(2, 3, 4, 5)).astype("float32")
POSITIVE = np.abs(A) + 0.1
ROW = B[0, 0]
SPECIAL = np.array([0, 1, np.inf, -np.inf, np.nan], "float32")
IMAGES = _rng.normal(size=(2, 7, 6, 3)).astype("float32")
KERNEL = _rng.normal(size=(3, 2, 3, 3)).astype("float32")


def each(names, *args, **kwargs):
    return [(name, args, kwargs) for name in names.split()]


NUMPY_CASES = [
    *each("negative abs absolute sign exp expm1 square sin cos tan tanh sinh cosh", A),
    *each("floor ceil round trunc ravel transpose zeros_like ones_like flip", 3 * A),
    *each("log log1p log2 log10 sqrt reciprocal", POSITIVE),
    *each("isnan isinf isfinite logical_not", SPECIAL),
    *each("add subtract multiply divide true_divide maximum minimum logaddexp", A, ROW),
    *each("power mod floor_divide", POSITIVE, ROW),
    *each("equal not_equal less less_equal greater greater_equal", A.round(), B.round()),
    *each("logical_and logical_or logical_xor", A.round(), B.round()),
    *each("sum mean prod max min var std argmax argmin cumsum", A),
    *each("sum mean prod max min amax amin var std", A, axis=(0, 2), keepdims=True),
    *each("argmax argmin cumsum flip expand_dims", A, axis=1),
    *each("argmax", A, axis=-2, keepdims=True),
    *each("any all count_nonzero", A.round(), axis=1),
    *each("round", A, 1),
    *each("clip", A, -0.5, 0.7),
    *each("where", A > 0, A, ROW),
    *each("reshape", A, (5, -1)),
    *each("transpose", A, (1, -1, 0)),
    *each("moveaxis swapaxes", A, 0, -1),
    *each("expand_dims", A, (0, -1)),
    *each("squeeze", A[:1, :, :1]),
    *each("concatenate stack", [A, B], axis=-2),
    *each("split", A, 2, axis=1),
    *each("split", A, [1, 3], axis=-1),
    *each("roll", A, 2, axis=2),
    *each("repeat", A, 2, axis=1),
    *each("tile", A, (2, 1, 3)),
    *each("pad", A, ((0, 0), (1, 2), (3, 0)), constant_values=1.5),
    *each("pad", A, ((0, 0), (1, 2), (3, 0)), mode="reflect"),
    *each("pad", A, ((0, 0), (1, 2), (3, 0)), mode="symmetric"),
    *each("broadcast_to", ROW, (2, 3, 5)),
    *each("take", A, [3, 0, -1], axis=1),
    *each("take", A, np.array([[0, 1], [3, 2]]), axis=1),
    *each("take_along_axis", A, A.argsort(1)[:, :2], axis=1),
    *each("matmul dot", A, B[0].T),
    *each("matmul dot", A, ROW),
    *each("matmul", A, B.transpose(0, 2, 1)),
    *each("matmul", A[0], B.transpose(0, 2, 1)),
    *each("matmul", A[:, None], B.transpose(0, 2, 1)),
    *each("outer", ROW, A[0, :, 0]),
    *each("zeros ones", (2, 3)),
    *each("full", (2, 3), 1.5),
    *each("full_like", A, 1.5),
    *each("arange", 1, 9, 3),
    *each("linspace", 0.0, 1.0, 5),
    *each("eye", 3),
]

KERAS_CASES = [
    *each("relu relu6 leaky_relu elu selu gelu silu sigmoid hard_sigmoid hard_silu", 3 * A),
    *each("softplus softsign log_sigmoid softmax log_softmax erf normalize logsumexp", 3 * A),
    *each("softmax log_softmax logsumexp norm normalize unstack", A, axis=1),
    *each("rsqrt stop_gradient", POSITIVE),
    *each("norm", A, ord=1, axis=-1),
    *each("moments", A, [0, 1]),
    *each("divide_no_nan", A, B.round()),
    *each("cast", 3 * A, "int32"),
    *each("cast", A.round(), "bool"),
    *each("one_hot", np.array([[0, 2], [1, 1]]), 3, axis=1),
    *each("slice", A, (1, 0, 2), (2, 4, 2)),
    *each("batch_normalization", A, ROW, POSITIVE[0, 0], -1, offset=B[1, 1], scale=B[2, 2]),
    *each("conv depthwise_conv conv_transpose", IMAGES, KERNEL, strides=2, padding="same"),
    *each("separable_conv", IMAGES, KERNEL, KERNEL.reshape(1, 1, 9, 6)),
    *each("max_pool average_pool", IMAGES, (3, 2), 2, "same"),
]


def assert_same(found, expected):
    """Equal shapes, and numbers within float32's error. Lists are compared item by item."""
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
        return
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    assert (found.dtype == bool) == (expected.dtype == bool)
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=2e-5, atol=2e-6)


def case_name(case):
    return case[0]

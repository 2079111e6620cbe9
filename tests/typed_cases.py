"""Computations on whole numbers, and on the extent of the batch, that NumPy spells the same way."""

import numpy as np

import cnnkit as keras
from cnnkit import layers
from op_cases import A

#: The first whole numbers that float32 and float64 cannot hold.
LARGE = {"int32": 2**24 + 1, "int64": 2**53 + 1}

#: Each takes `cnnkit.ops` or NumPy, a matrix that holds n, and n.
EXACT = {
    "arithmetic": lambda o, x, n: (x + 2) * 3 - x,
    "division": lambda o, x, n: x // 3 + x % -7 + o.floor_divide(x, -2),
    "comparisons": lambda o, x, n: o.stack([x == n, x != n, x < n, x <= n, x > n - 1, x >= n], 1),
    "where": lambda o, x, n: o.where(x > 5, x, n + 2),
    "extremes": lambda o, x, n: o.maximum(x, n) - o.minimum(x, n) + o.clip(x, 0, n),
    "signs": lambda o, x, n: o.abs(-x) * o.sign(x),
    "rounding": lambda o, x, n: o.round(x) + o.trunc(x),
    "reductions": lambda o, x, n: o.stack([o.sum(x, 1), o.max(x, 1), o.min(x, 1)], 1),
    "places": lambda o, x, n: o.stack([o.argmax(x, 1), o.argmin(x, 1)], 1),
    "cumsum": lambda o, x, n: o.cumsum(x, 1),
    "matmul": lambda o, x, n: o.matmul(o.tile(x, (1, 11)), np.eye(33, 2, -31, x.dtype) * 3),
    "dot": lambda o, x, n: o.dot(x, np.array([1, 2, 3], x.dtype)),
    "layout": lambda o, x, n: o.reshape(o.concatenate([x, o.flip(x, 1)], 1), (-1, 2, 3)),
    "repeat": lambda o, x, n: o.repeat(x, 2, 1),
    "pad": lambda o, x, n: o.pad(x, [(0, 0), (1, 2)], constant_values=n + 2),
    "take": lambda o, x, n: o.take(x, [2, 0], 1),
    "take_along_axis": lambda o, x, n: o.take_along_axis(x, x % 3, 1),
    "arange": lambda o, x, n: x - o.arange(n, n + 3),
    "full": lambda o, x, n: o.full((3,), n, x.dtype) + o.ones(3, x.dtype) * o.full_like(x, n),
    "array": lambda o, x, n: o.zeros_like(x) + o.array([n, 1, -n]),
}


def around(n, dtype):
    return np.array([[n - 1, n, 3], [-n + 1, n + 1, -n]], dtype)


def lambda_model(function, *arrays):
    """A model that takes a list of such arrays, with any number of rows."""
    starts = [keras.Input(x.shape[1:], dtype=x.dtype) for x in arrays]
    return keras.Model(starts, layers.Lambda(lambda given: function(*given))(starts))


#: Each takes `cnnkit.ops` or NumPy, x, and the number of its rows.
BY_BATCH = {
    "labels": lambda o, x, n: o.concatenate([o.ones((n, 1)), o.zeros((n, 1))], axis=0),
    "doubled": lambda o, x, n: o.zeros((2 * n, 1, 1)) + o.concatenate([x, -x], axis=0),
    "sum": lambda o, x, n: o.ones((n + n + 1, 2)),
    "difference": lambda o, x, n: o.ones((3, n - 1)),
    "product": lambda o, x, n: o.ones((n * 20, 1)) + o.reshape(x, (n * 20, -1)),
    "square": lambda o, x, n: o.ones((n * n, n)),
    "half": lambda o, x, n: o.ones((n // 2, 2)),
    "first": lambda o, x, n: o.tanh(o.concatenate([x, -x], axis=0))[:n],
    "second": lambda o, x, n: o.tanh(o.concatenate([x, -x], axis=0))[n:],
    "middle": lambda o, x, n: o.concatenate([x, -x, 2 * x], axis=0)[n : 2 * n],
    "last two": lambda o, x, n: o.concatenate([x, -x, 2 * x], axis=0)[n:],
    "all": lambda o, x, n: x[:n],
    "halves": lambda o, x, n: o.split(o.concatenate([x, -x], axis=0), 2)[1],
    "flat": lambda o, x, n: o.reshape(o.concatenate([x, -x], axis=0), (2 * n, -1)),
    "token": lambda o, x, n: o.repeat(A[:1], n, axis=0),
    "pairs": lambda o, x, n: o.repeat(A[0], n, axis=0),
    "rows": lambda o, x, n: o.repeat(x, 2, axis=0),
    "label maps": lambda o, x, n: o.reshape(o.repeat(x[:, 0], [6]), (-1, 2, 3, 5)),
    "row numbers": lambda o, x, n: o.arange(n),
    "odd numbers": lambda o, x, n: o.arange(1, 2 * n, 2),
    "identity": lambda o, x, n: o.eye(n),
    "diagonal": lambda o, x, n: o.eye(n, 2 * n, 1),
    "scaled": lambda o, x, n: x / o.array(n, "float32"),
}

"""The ops of docs/ops.md in plain float64 NumPy. `apply` is called as the engine's is."""

import math

import numpy as np

from engine import reference_windows

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def reduction(function):
    return lambda x, axes, keepdims=0: function(x, tuple(axes), keepdims=bool(keepdims))


def reshape(x, shape):
    return x.reshape([extent or x.shape[axis] for axis, extent in enumerate(shape)])


def slice_axis(x, axis, start=None, stop=None, step=1):
    return np.take(x, range(x.shape[axis])[start:stop:step], axis)


def pad(x, before, after, value=0):
    return np.pad(x, list(zip(before, after, strict=True)), constant_values=value)


def repeat(x, repeats):
    for axis, count in enumerate(repeats):
        x = np.repeat(x, count, axis)
    return x


def broadcast(x, like=None, shape=None):
    if shape is None:
        return np.broadcast_to(x, like.shape)
    return np.broadcast_to(x, [like.shape[i] if n == -1 else n for i, n in enumerate(shape)])


def gather(x, indices, axis, batch_axes=0):
    if not batch_axes:
        return np.asarray(np.take(x, indices, axis))
    return np.stack(
        [gather(*pair, axis - 1, batch_axes - 1) for pair in zip(x, indices, strict=True)]
    )


def scatter(updates, indices, size, axis, batch_axes=0):
    if batch_axes:
        pairs = zip(updates, indices, strict=True)
        return np.stack([scatter(*pair, size, axis - 1, batch_axes - 1) for pair in pairs])
    shape = (*updates.shape[:axis], size, *updates.shape[axis + indices.ndim :])
    table = np.zeros(shape, updates.dtype)
    np.add.at(table, (*[slice(None)] * axis, indices), updates)
    return table


def moments(x):
    rows = x.reshape(-1, x.shape[-1])
    return np.stack([rows.mean(0), rows.var(0)])


def normalize_batch(x, gamma, beta, moments, epsilon):
    return (x - moments[0]) / np.sqrt(moments[1] + epsilon) * gamma + beta


def batch_normalization(
    x, gamma, beta, mean, variance, filled, momentum=0.99, epsilon=1e-3, training=0
):
    return normalize_batch(x, gamma, beta, moments(x) if training else (mean, variance), epsilon)


def layer_normalization(x, axes, epsilon=1e-3):
    spread = x.var(tuple(axes), keepdims=True)
    return (x - x.mean(tuple(axes), keepdims=True)) / np.sqrt(spread + epsilon)


def attention(query, key, value, *terms, scale, causal=0, window=np.inf, mean_if_masked=0):
    scores = np.einsum("bqhd,bkhd->bhqk", query, key, optimize=True) * scale
    ahead = np.arange(key.shape[1]) - np.arange(query.shape[1])[:, None]
    seen = (np.abs(ahead) < window) & ((ahead <= 0) | (not causal))
    for term in terms:
        seen, scores = (seen & term, scores) if term.dtype == bool else (seen, scores + term)
    weights = np.exp(log_softmax(np.where(seen, scores, -1e300))) * (seen | bool(mean_if_masked))
    return np.einsum("bhqk,bkhd->bqhd", weights, value, optimize=True)


UNARY = {
    **{
        name: getattr(np, name)
        for name in (
            *("negative", "abs", "sign", "exp", "expm1", "log", "log1p", "sqrt", "square"),
            *("sin", "cos", "floor", "ceil", "round", "tanh"),
        )
    },
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": erf,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": sigmoid,
    "softplus": lambda x: np.logaddexp(0, x),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "elu": elu,
    "unit_elu": elu,
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
}

BINARY = {
    **{
        name: getattr(np, name)
        for name in (
            *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"),
            *("equal", "not_equal", "less", "less_equal"),
        )
    },
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
    "weigh": lambda weight, x: np.where(weight == 0, 0, weight * x),
}


def argsort(x, descending=0, count=None):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, kind="stable")[..., :count]


def cumsum(x, axis=-1, reverse=0):
    flipped = (axis,) * reverse
    return np.flip(np.flip(x, flipped).cumsum(axis, x.dtype), flipped)


OPS = {
    **UNARY,
    **BINARY,
    **{name: reduction(getattr(np, name)) for name in ("sum", "mean", "max", "min", "prod")},
    "logistic_loss": lambda target, logit: np.logaddexp(0, logit) - target * logit,
    "where": np.where,
    "clip": np.clip,
    "argmax": lambda x: x.argmax(-1),
    "argsort": argsort,
    "cumsum": cumsum,
    "atan2": np.arctan2,
    "softmax": lambda x: np.exp(log_softmax(x)),
    "log_softmax": log_softmax,
    "one_hot": lambda labels, classes: labels[..., None] == np.arange(classes),
    "attention": attention,
    "dense": np.matmul,
    "batch_matmul": np.matmul,
    "reshape": reshape,
    "expand_dims": np.expand_dims,
    "squeeze": np.squeeze,
    "transpose": np.transpose,
    "slice": slice_axis,
    "pad": pad,
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "repeat": repeat,
    "broadcast": broadcast,
    "conv": reference_windows.conv,
    "conv_transpose": reference_windows.conv_transpose,
    "max_pool": reference_windows.max_pool,
    "average_pool": reference_windows.average_pool,
    "resample": reference_windows.resample,
    "resize": reference_windows.resize,
    "moments": moments,
    "normalize_batch": normalize_batch,
    "batch_normalization": batch_normalization,
    "layer_normalization": layer_normalization,
}


def apply(name, *inputs, **attributes):
    with np.errstate(all="ignore"):
        result = OPS[name](*(np.asarray(x, np.float64) for x in inputs), **attributes)
    return np.asarray(result, np.float64)

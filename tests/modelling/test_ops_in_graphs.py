"""The ops with an open batch size: products, indices, loops, gradients and random draws."""

import math

import numpy as np
import pytest

import cnnkit as keras
from cnnkit import layers, ops
from op_cases import BATCHED_CASES, IDS, ROW, A, B, assert_same, case_name


def traced(function, *arrays, open_axes=1):
    inputs = [
        keras.Input((None,) * (open_axes - 1) + x.shape[open_axes:], dtype=x.dtype) for x in arrays
    ]
    outputs = layers.Lambda(lambda tensors: function(*tensors))(inputs)
    return keras.Model(inputs, outputs)(list(arrays))


def gradient(function, x):
    x = ops.convert_to_tensor(x)
    with keras.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return np.asarray(tape.gradient(y, x))


# `squeeze` leaves an open axis alone.
@pytest.mark.parametrize("case", [c for c in BATCHED_CASES if c[0] != "squeeze"], ids=case_name)
def test_op_takes_an_open_batch(case):
    name, (x, *args), kwargs = case
    function = lambda x: getattr(ops, name)(x, *args, **kwargs)  # noqa: E731
    assert_same(traced(function, x), function(x))


SUBSCRIPTS = """bij,bjk->bik bij,jk bhwc,bhwd->bcd bij,cij->bc bi,bj->ij bi,bi->b bi,bj->bij bii->bi
    bij-> bij->jb abc,cde->abde bqhd,bkhd->bhqk ...ij,...jk b...i,ij->bj... bi,ij,jk,bk->b
    bij,k->bk bji,bkl->likj"""


@pytest.mark.parametrize("subscripts", SUBSCRIPTS.split())
def test_einsum_matches_numpy(subscripts, rng):
    extents = dict(zip("abcdehijklqwxy", [2, 3, 4, 2, 3, 2, 4, 5, 2, 3, 3, 5, 3, 2], strict=True))
    terms = subscripts.split("->")[0].replace("...", "xy").split(",")
    arrays = [rng.normal(size=[extents[each] for each in term]).astype("f") for term in terms]
    expected = np.einsum(subscripts, *arrays)
    results = [
        ops.einsum(subscripts, *arrays),
        traced(lambda x: ops.einsum(subscripts, x, *arrays[1:]), arrays[0]),
    ]
    if len({len(each) for each in arrays}) == 1:
        results.append(traced(lambda *xs: ops.einsum(subscripts, *xs), *arrays, open_axes=2))
    for found in results:
        np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5, strict=True)


def test_einsum_broadcasts_keeps_whole_numbers_and_refuses_misfits():
    assert_same(ops.einsum("...i,...i", A, B[:1, :1]), (A * B[:1, :1]).sum(-1))
    assert ops.einsum("ij,kj", IDS, IDS).tolist() == (IDS @ IDS.T).tolist()
    for subscripts in ("ij,jk", "ijk,ikj", "ijk,ijk->l", "ijk,ijk->ii", "ijk", "i1k,ijk"):
        with pytest.raises(ValueError, match="do not fit"):
            ops.einsum(subscripts, A, B)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[[0, 2], [1, -1]],
        np.s_[:, [[0], [3]], [1, 2]],
        np.s_[[0, 2], :, [1, 4]],
        np.s_[1, None, :, [1, 4]],
        np.s_[A > 0],
        np.s_[..., ROW > 0],
        np.s_[A[..., 0] > 0, 1:],
        np.s_[[True, False, True]],
    ],
)
def test_several_indices_and_masks_match_numpy(key):
    assert_same(traced(lambda x: x[key], A), A[key])


def test_indices_and_starts_may_be_symbolic():
    labels = np.array([2, 0, 1], "int32")
    picked = traced(lambda x, y: x[ops.arange(ops.shape(x)[0]), y], A, labels)
    assert_same(picked, A[np.arange(3), labels])
    assert_same(traced(lambda x, y: ops.slice(x, [0, y[0], 0], [-1, 2, 5]), A, labels), A[:, 2:])
    updated = traced(lambda x, y: ops.slice_update(x, [0, y[0], 0], 0 * x[:, :2]), A, labels)
    assert_same(updated, A * [[1], [1], [0], [0]])
    assert_same(
        traced(lambda x, y: ops.segment_max(x, y // 2, 2), A, labels),
        np.stack([A[1:].max(0), A[0]]),
    )
    with pytest.raises(IndexError, match="out of range"):
        traced(lambda x: x[:, [0, 1], [5, 0]], A, open_axes=3)


def test_blocks_of_images_of_open_size():
    images = np.arange(2 * 4 * 6 * 4, dtype="f").reshape(2, 4, 6, 4)
    for op in (ops.depth_to_space, ops.space_to_depth):
        assert_same(traced(lambda x, op=op: op(x, 2), images, open_axes=3), op(images, 2))


@pytest.mark.parametrize(
    "function",
    [
        *(ops.arcsin, ops.arccos, ops.arctan, ops.arcsinh, ops.arctanh, ops.erfinv, ops.celu),
        *(ops.sort, ops.median, ops.cumsum, ops.cumprod, ops.sparsemax),
        lambda x: ops.erfc(3 * x),
        lambda x: ops.lgamma(x + 2),
        lambda x: ops.top_k(x, 2).values,
        lambda x: ops.einsum("i,j,j->i", x, x, x),
        lambda x: ops.segment_min(x, [0, 1, 0, 1, 1]),
        lambda x: ops.segment_prod(x, [0, 1, 0, 1, 1]),
        lambda x: x[x > 0.1],
    ],
)
def test_gradient_matches_differences(function):
    def score(x):
        y = ops.ravel(function(x))
        return ops.sum(y * ROW[: len(y)])

    x, steps = np.array([0.3, 0, -0.6, 0.8, 0.5], "float32"), 2e-3 * np.eye(5)
    expected = [(float(score(x + step)) - float(score(x - step))) / 4e-3 for step in steps]
    np.testing.assert_allclose(gradient(score, x), expected, atol=3e-3, rtol=3e-3)


def test_the_error_functions_keep_their_digits_in_the_tails():
    x = np.linspace(0, 6, 25, dtype="float32")
    np.testing.assert_allclose(ops.erfc(x), [*map(math.erfc, x)], rtol=1e-5)
    rests = 2.0 ** -np.arange(1, 24)
    np.testing.assert_allclose([*map(math.erfc, ops.erfinv(1 - rests))], rests, rtol=2e-5)
    assert ops.erfinv([-1, 0, 1]).tolist() == [-np.inf, 0, np.inf]


def test_erfinv_and_its_gradient_from_tiny_numbers_to_the_last_before_1():
    sizes = np.float32([*np.logspace(-30, -1, 30), *np.linspace(0, 1, 2000, endpoint=False)])
    x = np.concatenate([sizes, -sizes, np.float32(1 - 2.0 ** -np.arange(10, 25))])
    expected = np.float64(ops.erfinv(x))
    for _ in range(3):  # Newton's method, in float64.
        slopes = math.sqrt(math.pi) / 2 * np.exp(expected**2)
        expected -= ([*map(math.erf, expected)] - np.float64(x)) * slopes
    np.testing.assert_allclose(ops.erfinv(x), expected, rtol=6e-7)
    np.testing.assert_allclose(gradient(lambda x: ops.sum(ops.erfinv(x)), x), slopes, rtol=2e-4)
    assert np.isnan(ops.erfinv([-1.5, 1.0001, np.nan, np.inf])).all()


def test_loops_and_choices():
    def halved(x, most=None):
        grow = lambda turns, y: (turns + 1, y / 2)  # noqa: E731
        return ops.while_loop(lambda _, y: ops.max(y) > 1, grow, (0, x), most)

    x = np.full((2, 3), 7.0, "float32")
    for turns, rest in (halved(x), traced(lambda x: halved(x, 5), x)):
        assert (turns, rest[0, 0]) == (3, 7 / 8)
    assert halved(x, 2)[0] == 2
    with pytest.raises(TypeError, match="maximum_iterations"):
        traced(halved, x)
    assert_same(traced(lambda x: ops.fori_loop(1, 4, lambda i, y: y + i, x), x), x + 6)
    branches = [ops.negative, ops.square, ops.sqrt]
    assert_same(traced(lambda x: ops.switch(ops.argmax(x) + 1, branches, x), x), x**2)
    assert_same(ops.switch(9, branches, x), x**0.5)
    assert_same(ops.map(lambda pair: pair[0] @ pair[1].T, (A, B)), A @ B.transpose(0, 2, 1))


def test_decompositions_on_numbers():
    square, linalg = A[0] @ A[0].T + np.eye(4, dtype="f"), ops.linalg
    (u, s, v), (values, vectors) = linalg.svd(square), linalg.eigh(square)
    lower = linalg.cholesky(square)
    products = [
        u * s @ v,
        vectors * values @ vectors.T,
        lower @ lower.T,
        np.matmul(*ops.qr(square)),
    ]
    inverses = [ops.inv(square), ops.pinv(square), linalg.cholesky_inverse(lower)]
    inverses += [ops.solve(square, np.eye(4)), ops.lstsq(square, np.eye(4))]
    inverses += [ops.solve_triangular(lower.T, ops.solve_triangular(lower, np.eye(4), True))]
    for found in products + [ops.matrix_power(each, -1) for each in inverses]:
        np.testing.assert_allclose(found, square, atol=1e-4)
    assert np.log(ops.det(square)) == pytest.approx(ops.logdet(square))
    assert ops.matrix_rank(A[0].T @ A[0]) == 4
    with pytest.warns(UserWarning, match="as a constant"):
        gradient(lambda x: x * ops.pinv(x), square)


@pytest.mark.parametrize("op", [ops.nonzero, ops.where, ops.unique, ops.inv, ops.bincount])
def test_ops_that_need_numbers_say_so(op):
    with pytest.raises(TypeError, match="symbolic tensor"):
        traced(op, A)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *(("gamma", (alpha,)) for alpha in (0.2, 1.0, 30.0)),
        *(("beta", shapes) for shapes in ((0.2, 0.2), (2.0, 5.0))),
        *(("binomial", options) for options in ((1, 0.3), (6, 0.8), (1000, 0.01))),
    ],
)
def test_draws_have_their_distribution(name, args, rng):
    found = getattr(keras.random, name)((20_000,), *args, seed=1)
    expected = getattr(rng, name)(*args, size=100_000).astype("f")
    for bound in np.quantile(expected, [0.05, 0.25, 0.5, 0.75, 0.95]):
        assert (found <= bound).mean() == pytest.approx((expected <= bound).mean(), abs=0.015)


def test_other_draws():
    random = keras.random
    cut = random.truncated_normal((20_000,), 1, 2, seed=1)
    assert -3 <= cut.min() < -2.9 < 4.9 < cut.max() <= 5
    assert cut.std() == pytest.approx(2 * 0.8796, abs=0.03)
    logits = np.array([[0, -np.inf, math.log(3)] * 4], "float32")
    shares = np.bincount(traced(lambda x: random.categorical(x, 20_000, seed=1), logits)[0]) / 5000
    np.testing.assert_allclose(shares, [0.25, 0, 0.75] * 4, atol=0.05)
    assert random.beta((1000,), 1e-6, 1e-6, seed=1).mean() == pytest.approx(0.5, abs=0.06)
    with pytest.raises(ValueError, match="positive"):
        random.gamma((2,), 0.0)


def test_a_batch_is_shuffled_anew_in_each_step():
    model = keras.Sequential([keras.Input((1,)), layers.Lambda(keras.random.shuffle)])
    orders = model.predict(np.tile(np.arange(64), 2)[:, None], 64, verbose=0).reshape(2, 64)
    assert (np.sort(orders) == np.arange(64)).all()
    assert (orders[0] != orders[1]).any()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
def test_bitwise_ops_cover_every_bit(rng, dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    a, b = rng.integers(low, high, (2, 200), dtype, endpoint=True)
    a[:4], b[:4] = (low, low, high, high), (low, high, low, high)
    masks = [np.array(each, dtype) for each in (low, 0, 1, min(256, high), high)]

    def results(module, a, b):
        pairs = [(a, other) for other in (b, *masks)]
        names = ("bitwise_and", "bitwise_or", "bitwise_xor")
        return [getattr(module, name)(*pair) for name in names for pair in pairs]

    found = keras.function(lambda a, b: results(ops, a, b))(a, b)
    for result, expected in zip(found, results(np, a, b), strict=True):
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)

"""Typed values: whole numbers are exact, and casts are real."""

import itertools

import numpy as np
import pytest

from cnnkit import _core
from engine.harness import integers, normal, op, pick, seeds, spoil_workspace, total

WHOLE = ["uint8", "int32", "int64"]
NUMPY_TYPES = ["bool", *WHOLE, "float32"]


def run(function, *arrays, batch_size=0):
    inputs = [_core.input([None, *x.shape[1:]], dtype=x.dtype.name) for x in arrays]
    spoil_workspace()
    return _core.Program(inputs, [function(*inputs)]).run(arrays, batch_size)[0][0]


def typed(array):
    return _core.constant(np.asarray(array), np.asarray(array).dtype.name)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def anything(rng, dtype, *shape):
    """Over the whole range of the dtype, with its ends and small numbers among them."""
    if dtype in ("bool", "float32"):
        return normal(rng, *shape) > 0 if dtype == "bool" else normal(rng, *shape)
    limits = np.iinfo(dtype)
    wide = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    special = np.array([limits.min, limits.max, 0, 1, -1, 2, -3, 7]).astype(dtype)
    return np.where(rng.random(shape) < 0.5, wide, rng.choice(special, shape))


@pytest.mark.parametrize("dtype", WHOLE)
@pytest.mark.parametrize(
    "name",
    [
        *("add", "subtract", "multiply", "floor_divide", "mod", "maximum", "minimum"),
        *("equal", "not_equal", "less", "less_equal", "negative", "abs", "sign", "square"),
    ],
)
def test_arithmetic_is_numpys(rng, name, dtype):
    function = getattr(np, name)
    operands = [anything(rng, dtype, 5, 231) for _ in range(function.nin)]
    with np.errstate(all="ignore"):
        assert_same(run(lambda *x: op(name, *x), *operands), function(*operands))


@pytest.mark.parametrize("dtype", WHOLE)
def test_power_clip_and_where(rng, dtype):
    a, b = anything(rng, dtype, 4, 33), anything(rng, dtype, 4, 33)
    exponents = rng.integers(0, 70, a.shape).astype(dtype)
    assert_same(run(lambda x, y: op("power", x, y), a, exponents), a**exponents)
    assert_same(run(lambda x, y: op("where", y, x, y), a, b), np.where(b, a, b))
    low, high = (typed(np.array(bound, dtype)) for bound in (2, 100))
    assert_same(run(lambda x: op("clip", x, low, high), a), a.clip(2, 100))


def test_floats_divide_down():
    a, b = np.meshgrid(np.float32([7.5, -7.5, 6, 0]), np.float32([2, -2, 0.25]))
    assert_same(run(lambda x, y: op("floor_divide", x, y), a, b), a // b)
    assert_same(run(lambda x, y: op("mod", x, y), a, b), a % b)


@pytest.mark.parametrize(("source", "target"), [*itertools.permutations(NUMPY_TYPES, 2)])
def test_casts_in_the_graph_and_at_the_door(rng, source, target):
    x = anything(rng, source, 3, 700) if source != "float32" else 40 * np.abs(normal(rng, 3, 700))
    assert_same(run(lambda x: op("cast", x, dtype=target), x), x.astype(target))
    given = _core.input([None, 700], dtype=target)
    for array in (x, x.astype(x.dtype.newbyteorder()), np.asfortranarray(x)):
        found = _core.Program([given], [given]).run([array], order=np.array([2, 0]))[0][0]
        assert_same(found, x[[2, 0]].astype(target))


def test_a_float_that_does_not_fit_saturates():
    x = np.float32([1e30, -1e30, np.inf, np.nan, -1.9])
    low, high = -(2**31), 2**31 - 1
    assert run(lambda x: op("cast", x, dtype="int32"), x).tolist() == [high, low, high, low, -1]


def test_bfloat16_rounds_to_even_and_passes_gradients():
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-7, np.nan, 3.4e38])
    narrow = lambda x: op("cast", x, dtype="bfloat16")  # noqa: E731
    assert_same(run(narrow, x), np.float32([1, 1 + 2**-6, 1 + 2**-7, np.nan, np.inf]))
    # The exact square has a last term of 2**-14.
    assert run(lambda x: op("square", narrow(x)), x[2:3]) == 1 + 2**-6
    assert op("exp", narrow(_core.input([None]))).dtype == "bfloat16"
    slope = run(lambda x: op("gradient", total(op("square", narrow(x))), x), np.float32([3, -1.5]))
    assert_same(slope, np.float32([6, -3]))


def test_operands_are_promoted():
    order = ["bool", *WHOLE, "bfloat16", "float32"]
    for a, b in itertools.product(order, order[1:]):
        result = op("add", _core.input([None], dtype=a), _core.input([None], dtype=b))
        assert result.dtype == max(a, b, key=order.index)
    assert op("divide", *[_core.input([None], dtype="int32")] * 2).dtype == "float32"
    assert _core.input([None], dtype="float64").dtype == "float32"
    with pytest.raises(ValueError, match="dtype must be"):
        _core.input([None], dtype="complex64")


@pytest.mark.usefixtures("each_team")
class TestOnTeams:
    def test_mixed_passes_with_broadcasts(self):
        for rng in seeds(40):
            shape = [pick(rng, 1, 5, 10), *integers(rng, 1, [4, 3, 140], 3)]

            def operand(dtype, shape=shape, rng=rng):
                own = [pick(rng, 1, extent) for extent in shape[1:]]
                return anything(rng, dtype, *own[rng.integers(4) :])

            dtype = pick(rng, *WHOLE)
            x, mask = anything(rng, dtype, *shape), anything(rng, "bool", shape[0], 1, shape[2], 1)
            shift, flags, wide = operand(dtype), operand("bool"), operand("int64")

            def mixed(x, mask, shift=shift, flags=flags, wide=wide):
                chosen = op("where", typed(flags), op("add", x, typed(shift)), x)
                return op("where", op("equal", mask, op("less", x, chosen)), chosen, typed(wide))

            chosen = np.where(flags, x + shift, x)
            assert_same(run(mixed, x, mask), np.where(mask == (x < chosen), chosen, wide))

    @pytest.mark.parametrize("dtype", WHOLE)
    def test_reductions(self, rng, dtype):
        x = anything(rng, dtype, 10, 4, 19)
        for name, axes in itertools.product(
            ["sum", "prod", "max", "min"], [[0], [1], [2], [0, 2], [0, 1, 2]]
        ):
            expected = getattr(np, name)(x, tuple(axes)).astype(dtype)
            assert_same(run(lambda x, n=name, a=axes: op(n, x, axes=a), x), expected)
        assert_same(run(lambda x: op("argmax", x), x), x.argmax(-1).astype("int32"))

    @pytest.mark.parametrize("dtype", NUMPY_TYPES)
    def test_layout(self, rng, dtype):
        x = anything(rng, dtype, 10, 3, 7)

        def moved(x):
            joined = op("concatenate", x, op("slice", x, axis=2, step=-2), axis=2)
            padded = op("pad", joined, before=[0, 1, 0], after=[0, 0, 2], value=1)
            return op("repeat", op("transpose", padded, axes=[0, 2, 1]), repeats=[1, 2, 1])

        joined = np.concatenate([x, x[..., ::-2]], 2)
        padded = np.pad(joined, [(0, 0), (1, 0), (0, 2)], constant_values=1)
        assert_same(run(moved, x, batch_size=4), padded.transpose(0, 2, 1).repeat(2, 1))


def test_variables_totals_and_extents_are_exact():
    x = _core.input([None], dtype="int64")
    count = _core.Variable(np.array(2**53 + 1), dtype="int64")
    grown = op("add", count, op("extent", x, axis=0))
    program = _core.Program([x], totals=[total(x)], assignments=[(count, grown)])
    assert program.run([np.full(7, 2**24 + 1)], 3)[1][0] == 7 * (2**24 + 1)
    assert count.numpy().item() == 2**53 + 8


def test_whole_labels_are_checked_as_they_are_gathered():
    with pytest.raises(ValueError, match="row 1 has the label 16777217,"):
        run(lambda labels: op("one_hot", labels, classes=3), np.int32([0, 2**24 + 1]))

import numpy as np
import pytest

from engine import reference
from engine.harness import check, check_op, compute, integers, normal, pick, seeds

pytestmark = pytest.mark.usefixtures("each_instruction_set")

POSITIVE_ONLY = {"log", "log1p", "sqrt", "rsqrt", "power", "divide"}
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, -2, 2.5, 3, -3, np.inf, -np.inf, np.nan]


def operand_of(rng, name, *shape):
    x = normal(rng, *shape)
    return np.abs(x) + np.float32(0.3) if name in POSITIVE_ONLY else 3 * x


@pytest.mark.parametrize("name", reference.UNARY)
def test_one_operand(rng, name):
    check_op(name, [operand_of(rng, name, 3, 67)])


@pytest.mark.parametrize("name", reference.BINARY)
def test_two_operands(rng, name):
    check_op(name, [operand_of(rng, name, 3, 67), operand_of(rng, name, 3, 67)])


def test_three_operands(rng):
    x, a, b = (normal(rng, 3, 67) for _ in range(3))
    check(lambda op, x, a, b: op("where", op("less", x, 0), a, b), [x, a, b])
    check(lambda op, x: op("clip", x, -0.5, np.abs(a[0])), [x])
    check_op("elu", [x], alpha=0.3)
    check_op("elu", [x], alpha=-2.0)


def assert_same_elements(name, *arrays, rtol, atol):
    actual = compute(lambda op, *inputs: op(name, *inputs), *arrays)
    with np.errstate(over="ignore"):
        expected = reference.apply(name, *arrays).astype(np.float32)
    wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
    assert not wrong.any(), np.stack([part[wrong] for part in (*arrays, actual, expected)], 1)


@pytest.mark.parametrize("name", reference.UNARY)
def test_each_element_over_the_whole_range(name):
    sizes = np.concatenate([np.logspace(-37, 38, 600), np.linspace(0, 110, 881), [2**23 - 0.5]])
    x = np.concatenate([SPECIAL, sizes, -sizes]).astype(np.float32)[None]
    # These pass through zero or take a difference, so their error is absolute.
    cancels = name in ("sin", "cos", "gelu", "gelu_tanh", "hard_sigmoid")
    assert_same_elements(name, x, rtol=2e-6, atol=1e-6 if cancels else 1e-35)


@pytest.mark.parametrize("name", reference.BINARY)
def test_special_pairs(name):
    a, b = np.meshgrid(*[np.float32([*SPECIAL, 1e-20, 1e30, -1e30, 11, -7])] * 2)
    assert_same_elements(name, a, b, rtol=2e-5, atol=1e-37)


def test_results_that_users_compare_exactly():
    whole = np.arange(-300.0, 300)
    np.testing.assert_array_equal(compute(lambda op, x: op("power", x, 2), whole), whole**2)
    for count in range(1, 100):
        assert compute(lambda op, x: op("mean", x, axes=[1]), np.ones((1, count))) == 1


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "power"])
def test_constants_that_the_planner_folds(rng, name):
    x = np.abs(normal(rng, 3, 5)) + np.float32(0.5)
    for number in (1, 2, 3) if name in POSITIVE_ONLY else (0, 1, 2):
        check(lambda op, x, n=number: op(name, x, n), [x])
        check(lambda op, x, n=number: op(name, n, x), [x])
        check(lambda op, x, n=number: op("multiply", x, op(name, 7, n)), [x])


def test_softmax_of_extreme_logits():
    x = np.float32([[1e4, -1e4, 0], [-np.inf, 0, 0], [3e38, 3e38, 0], [-500, -501, -502]])
    for name in ("softmax", "log_softmax"):
        assert_same_elements(name, x, rtol=2e-6, atol=1e-37)


@pytest.mark.usefixtures("each_team")
def test_broadcasting():
    def blend(op, a, b, c):
        return op("add", op("multiply", op("tanh", a), b), op("multiply", c, a))

    for rng in seeds(20):
        shape = [pick(rng, 1, 2, 5, 10), *integers(rng, 1, 5, pick(rng, 0, 1, 2, 3))]
        shape += pick(rng, [], [1], [3], [16], [17], [100], [1100 // len(shape) ** 2])
        a, b, c = ([pick(rng, 1, extent, extent) for extent in shape] for _ in range(3))
        a[0] = b[0] = shape[0]
        c = pick(rng, [1, *c[1:]], c[rng.integers(len(c) + 1) :])
        print(a, b, c)
        check(blend, [normal(rng, *a), normal(rng, *b)], [normal(rng, *c)])


@pytest.mark.usefixtures("each_team")
@pytest.mark.parametrize(
    ("pixels", "channels"), [(2100, 1), (700, 3), (128, 16), (61, 48), (9, 255)]
)
def test_a_factor_for_each_channel_of_each_sample(rng, pixels, channels):
    for rows in (1, 7):
        check_op("multiply", [normal(rng, rows, pixels, channels), normal(rng, rows, 1, channels)])


def test_a_chain_longer_than_one_pass(rng):
    def chain(op, x, weight):
        kept = [x]
        for _ in range(60):
            kept.append(op("sin", op("add", kept[-1], weight)))
        for value in kept:
            x = op("add", x, value)
        return x

    check(chain, [normal(rng, 4, 33)], [normal(rng, 33)])


@pytest.mark.usefixtures("each_team")
@pytest.mark.parametrize("inner", [1, 2, 3, 4, 5])
def test_few_channels_are_spread_and_reduced(rng, inner):
    for repeat in (2, 3, 5, 8, 11, 17, 33, 300):
        x, y = normal(rng, 3, 41, repeat, inner), normal(rng, 3, 41, 1, inner)
        np.testing.assert_array_equal(compute(lambda op, x, y: op("add", x, y), x, y), x + y)
        np.testing.assert_array_equal(compute(lambda op, x: op("max", x, axes=[2]), x), x.max(2))

"""Ops on each element. Operands broadcast as in NumPy."""

import math
from typing import Any

import numpy as np

from cnnkit import _tree
from cnnkit.ops.operation import Function, operation
from cnnkit.ops.tensor import Tensor, apply, to_tensor, with_dtype


def unary(op: str, doc: str, module: str = "numpy", name: str | None = None) -> Function:
    """The public function for an engine op of one operand."""

    def function(x: Any) -> Tensor:
        return apply(op, x)

    function.__doc__ = doc
    return operation(1, module, name or op)(function)


def _binary(op: str, doc: str, dtype: str = "float32", name: str | None = None) -> Function:
    def function(x1: Any, x2: Any) -> Tensor:
        return with_dtype(apply(op, x1, x2), dtype)

    function.__doc__ = doc
    return operation(2, name=name or op)(function)


negative = unary("negative", "-x.")
absolute = unary("abs", "The magnitude of x.", name="absolute")
abs = unary("abs", "The magnitude of x.")
sign = unary("sign", "-1, 0 or 1.")
exp = unary("exp", "e to the power x.")
expm1 = unary("expm1", "exp(x) - 1, accurate near 0.")
log = unary("log", "The natural logarithm.")
log1p = unary("log1p", "log(1 + x), accurate near 0.")
sqrt = unary("sqrt", "The square root.")
rsqrt = unary("rsqrt", "1 / sqrt(x).", "math")
square = unary("square", "x * x.")
sin = unary("sin", "The sine of x radians.")
cos = unary("cos", "The cosine of x radians.")
tanh = unary("tanh", "The hyperbolic tangent.")
erf = unary("erf", "The error function.", "math")
floor = unary("floor", "Rounds down.")
ceil = unary("ceil", "Rounds up.")
stop_gradient = unary("stop_gradient", "x, through which no gradient flows.", "core")

add = _binary("add", "x1 + x2.")
subtract = _binary("subtract", "x1 - x2.")
multiply = _binary("multiply", "x1 * x2.")
divide = _binary("divide", "x1 / x2.")
true_divide = _binary("divide", "x1 / x2.", name="true_divide")
power = _binary("power", "x1 to the power x2.")
maximum = _binary("maximum", "The larger of x1 and x2.")
minimum = _binary("minimum", "The smaller of x1 and x2.")
equal = _binary("equal", "x1 == x2.", "bool")
not_equal = _binary("not_equal", "x1 != x2.", "bool")
less = _binary("less", "x1 < x2.", "bool")
less_equal = _binary("less_equal", "x1 <= x2.", "bool")


@operation(2)
def greater(x1: Any, x2: Any) -> Any:
    """x1 > x2."""
    return less(x2, x1)


@operation(2)
def greater_equal(x1: Any, x2: Any) -> Any:
    """x1 >= x2."""
    return less_equal(x2, x1)


@operation()
def logical_not(x: Any) -> Any:
    """True where x is 0."""
    return equal(x, 0)


@operation(2)
def logical_and(x1: Any, x2: Any) -> Any:
    """True where both are true."""
    return with_dtype(cast(x1, "bool") * cast(x2, "bool"), "bool")


@operation(2)
def logical_or(x1: Any, x2: Any) -> Any:
    """True where either is true."""
    return with_dtype(maximum(cast(x1, "bool"), cast(x2, "bool")), "bool")


@operation(2)
def logical_xor(x1: Any, x2: Any) -> Any:
    """True where just one is true."""
    return not_equal(cast(x1, "bool"), cast(x2, "bool"))


@operation()
def isnan(x: Any) -> Any:
    """True where x is NaN."""
    return logical_not(less_equal(x, math.inf))


@operation()
def isinf(x: Any) -> Any:
    """True where x is infinite."""
    return equal(absolute(x), math.inf)


@operation()
def isfinite(x: Any) -> Any:
    """True where x is neither infinite nor NaN."""
    return less(absolute(x), math.inf)


@operation(3)
def where(condition: Any, x1: Any, x2: Any) -> Any:
    """x1 where the condition holds, and x2 elsewhere."""
    return apply("where", condition, x1, x2)


def cond(pred: Any, true_fn: Function, false_fn: Function) -> Any:
    """The result of `true_fn()` or `false_fn()`. If `pred` is symbolic, both are computed."""
    if not isinstance(pred, Tensor):
        return true_fn() if pred else false_fn()
    if_true, if_false = true_fn(), false_fn()
    pairs = zip(_tree.flatten(if_true), _tree.flatten(if_false), strict=True)
    return _tree.pack_as(if_true, [where(pred, *pair) for pair in pairs])


@operation()
def clip(x: Any, x_min: Any, x_max: Any) -> Any:
    """x, kept within the bounds. A bound of None is no bound."""
    low, high = -math.inf if x_min is None else x_min, math.inf if x_max is None else x_max
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        # The engine's `clip` gives its bounds no gradient.
        return minimum(maximum(x, low), high)
    return apply("clip", x, low, high)


@operation(2)
def divide_no_nan(x1: Any, x2: Any) -> Any:
    """x1 / x2, or 0 where x2 is 0."""
    is_zero = equal(x2, 0)
    return where(is_zero, 0, divide(x1, where(is_zero, 1, x2)))


@operation(2)
def floor_divide(x1: Any, x2: Any) -> Any:
    """x1 / x2, rounded down."""
    return floor(divide(x1, x2))


@operation(2)
def mod(x1: Any, x2: Any) -> Any:
    """The remainder of x1 / x2, with the sign of x2."""
    times = floor_divide(x1, x2)
    return subtract(x1, where(times, times * x2, 0))


@operation()
def reciprocal(x: Any) -> Any:
    """1 / x."""
    return divide(1, x)


@operation()
def round(x: Any, decimals: int = 0) -> Any:
    """Rounds to the nearest, and halves to even."""
    if decimals == 0:
        return apply("round", x)
    return apply("round", multiply(x, 10.0**decimals)) / 10.0**decimals


@operation()
def trunc(x: Any) -> Any:
    """Rounds towards 0."""
    return sign(x) * floor(absolute(x))


@operation()
def log2(x: Any) -> Any:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


@operation()
def log10(x: Any) -> Any:
    """The logarithm to base 10."""
    return log(x) / math.log(10)


@operation(2)
def logaddexp(x1: Any, x2: Any) -> Any:
    """log(exp(x1) + exp(x2)), without overflow."""
    shift = stop_gradient(maximum(x1, x2))
    shift = where(isfinite(shift), shift, 0)
    return shift + log(exp(subtract(x1, shift)) + exp(subtract(x2, shift)))


@operation()
def tan(x: Any) -> Any:
    """The tangent of x radians."""
    return sin(x) / cos(x)


@operation()
def sinh(x: Any) -> Any:
    """The hyperbolic sine."""
    return (expm1(x) - expm1(negative(x))) / 2


@operation()
def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""
    return (exp(x) + exp(negative(x))) / 2


@operation(module="core")
def cast(x: Any, dtype: Any) -> Any:
    """x as `dtype`: integers are cut towards 0, and booleans are 0 or 1. Floats stay float32."""
    tensor = to_tensor(x)
    target = np.dtype("float32" if dtype is None else dtype)
    if target.kind not in "biuf" or target.name == "float16":
        raise ValueError(f"`dtype` must be bool, an integer type or float32, but got {dtype!r}.")
    if target.kind == "b":
        return tensor if tensor.dtype == "bool" else not_equal(tensor, 0)
    if target.kind == "f":
        return with_dtype(tensor, "float32")
    return with_dtype(trunc(tensor) if tensor.dtype == "float32" else tensor, target.name)

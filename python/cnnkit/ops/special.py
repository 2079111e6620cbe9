"""Less common functions of each element, as formulas in the common ones."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cnnkit._dtypes import dtype_name, is_float, promoted
from cnnkit.ops import reductions
from cnnkit.ops.elementwise import (
    absolute,
    as_float,
    cast,
    clip,
    equal,
    erf,
    exp,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    logaddexp,
    maximum,
    minimum,
    power,
    sign,
    sin,
    sqrt,
    stop_gradient,
    unary,
    where,
)
from cnnkit.ops.operation import operation
from cnnkit.ops.tensor import Tensor, TensorLike, apply, to_operands, to_tensor

_LARGEST_FLOAT = float(np.finfo("float32").max)
#: From here on `1 - erf(x)` loses digits, and a polynomial of this degree in 1 / x does not.
_ERFC_TAIL, _ERFC_DEGREE = 1.5, 8
#: The lowest whose error is that of float32.
_ERFINV_DEGREE = 14

fabs = unary("abs", "The magnitude of x, as floats.", name="fabs", operand=as_float)
copy = unary("identity", "The same numbers.", name="copy")


@operation(2)
def arctan2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The angle of the point whose height is x1 and whose distance to the right is x2."""
    return apply("atan2", as_float(x1), as_float(x2))


@operation()
def arctan(x: TensorLike) -> Tensor:
    """The inverse of `tan`."""
    return arctan2(x, 1.0)


def _other_leg(x: TensorLike) -> Tensor:
    return sqrt((1 - as_float(x)) * (1 + as_float(x)))


@operation()
def arcsin(x: TensorLike) -> Tensor:
    """The inverse of `sin`."""
    return arctan2(x, _other_leg(x))


@operation()
def arccos(x: TensorLike) -> Tensor:
    """The inverse of `cos`."""
    return arctan2(_other_leg(x), x)


@operation()
def arcsinh(x: TensorLike) -> Tensor:
    """The inverse of `sinh`."""
    # Unlike `sign` and `abs`, these keep the slope at 0.
    side = where(as_float(x) < 0, -1.0, 1.0)
    size = side * x
    near = log1p(size + size * size / (1 + sqrt(1 + size * size)))
    return side * where(size > 1e9, log(size) + math.log(2), near)


@operation()
def arccosh(x: TensorLike) -> Tensor:
    """The inverse of `cosh`."""
    x = as_float(x)
    return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))


@operation()
def arctanh(x: TensorLike) -> Tensor:
    """The inverse of `tanh`."""
    return (log1p(x) - log1p(-as_float(x))) / 2


@functools.cache
def _coefficients(exact: Callable[[float], float], degree: int) -> list[float]:
    chebyshev = np.polynomial.chebyshev
    powers = chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(exact), degree))
    return [*map(float, powers[::-1])]


def _approximate(exact: Callable[[float], float], degree: int, x: Tensor) -> Any:
    """A polynomial that follows `exact` from -1 to 1."""
    highest, *lower = _coefficients(exact, degree)
    result: Any = highest
    for coefficient in lower:
        result = result * x + coefficient
    return result


def _erfc_tail(nearness: float) -> float:
    """x exp(x^2) erfc(x), where `nearness` is 2 `_ERFC_TAIL` / x - 1."""
    fraction = x = 2 * _ERFC_TAIL / (nearness + 1)
    for depth in range(100, 0, -1):
        fraction = x + depth / 2 / fraction
    return x / (fraction * math.sqrt(math.pi))


@operation(module="math")
def erfc(x: TensorLike) -> Tensor:
    """1 - erf(x), accurate for large x."""
    x = as_float(x)
    scaled = _approximate(_erfc_tail, _ERFC_DEGREE, 2 * _ERFC_TAIL / x - 1)
    return where(x > _ERFC_TAIL, exp(-x * x) * scaled / x, 1 - erf(x))


def _erfinv_ratio(depth: float) -> float:
    """erfinv(x) / x, where `depth` is sqrt(1 - log(1 - x^2) / 2) - 2, at most 1 in float32."""
    from statistics import NormalDist  # Slow to import.

    x = math.sqrt(-math.expm1(2 - 2 * (depth + 2) ** 2))
    return NormalDist().inv_cdf((1 + x) / 2) / (math.sqrt(2) * x)


@operation(module="math")
def erfinv(x: TensorLike) -> Tensor:
    """The inverse of the error function."""
    x = as_float(x)
    gap = (1 - x) * (1 + x)
    ratio = _approximate(_erfinv_ratio, _ERFINV_DEGREE, sqrt(1 - 0.5 * log(gap)) - 2)
    return x * where(gap == 0, math.inf, ratio)


@operation(module="math")
def lgamma(x: TensorLike) -> Tensor:
    """The logarithm of the gamma function's magnitude."""
    x = as_float(x)
    z = where(x < 0, 1 - x, x)
    # Stirling's series is exact in float32 from 4 on.
    far = z + 4
    series = (1 / 12 - (1 / 360 - 1 / 1260 / (far * far)) / (far * far)) / far
    steps = log(z / far * ((z + 1) / far) * ((z + 2) / far) * ((z + 3) / far))
    plain = (z - 0.5) * log(far) - far + math.log(2 * math.pi) / 2 + series - steps
    mirrored = math.log(math.pi) - log(absolute(sin(math.pi * (x % 1)))) - plain
    return where(isinf(x), math.inf, where(x < 0, mirrored, plain))


@operation()
def exp2(x: TensorLike) -> Tensor:
    """2 to the power x."""
    return power(2.0, x)


@operation()
def cbrt(x: TensorLike) -> Tensor:
    """The cube root."""
    return sign(x) * absolute(x) ** (1 / 3)


@operation()
def sinc(x: TensorLike) -> Tensor:
    """sin(pi x) / (pi x), and 1 at 0."""
    angle = as_float(x) * math.pi
    return where(angle == 0, 1, sin(angle) / angle)


@operation()
def deg2rad(x: TensorLike) -> Tensor:
    """Degrees as radians."""
    return as_float(x) * (math.pi / 180)


@operation()
def rad2deg(x: TensorLike) -> Tensor:
    """Radians as degrees."""
    return as_float(x) * (180 / math.pi)


@operation(2)
def float_power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """x1 to the power x2, as floats."""
    return power(as_float(x1), x2)


@operation(2)
def ldexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """x1 times 2 to the power x2."""
    return exp2(x2) * x1


@operation(2)
def logaddexp2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """log2(2 ** x1 + 2 ** x2), without overflow."""
    return logaddexp(as_float(x1) * math.log(2), as_float(x2) * math.log(2)) / math.log(2)


@operation(2)
def hypot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """sqrt(x1 ** 2 + x2 ** 2), without overflow."""
    first, second = as_float(x1), as_float(x2)
    unit = stop_gradient(clip(maximum(absolute(first), absolute(second)), 1e-30, 1e30))
    return unit * sqrt((first / unit) ** 2 + (second / unit) ** 2)


@operation(2)
def fmax(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The larger of x1 and x2, or the one that is not NaN."""
    return where(isnan(x1), x2, where(isnan(x2), x1, maximum(x1, x2)))


@operation(2)
def fmin(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The smaller of x1 and x2, or the one that is not NaN."""
    return where(isnan(x1), x2, where(isnan(x2), x1, minimum(x1, x2)))


@operation(2)
def fmod(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The remainder of x1 / x2, with the sign of x1."""
    return sign(x1) * (absolute(x1) % absolute(x2))


@operation()
def signbit(x: TensorLike) -> Tensor:
    """True where x is negative, or is -0."""
    x = as_float(x)
    return (x < 0) | (1 / x < 0)


@operation(2)
def copysign(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The magnitude of x1 with the sign of x2."""
    return where(signbit(x2), -fabs(x1), fabs(x1))


@operation(2)
def heaviside(x1: TensorLike, x2: TensorLike) -> Tensor:
    """0 where x1 is negative, 1 where it is positive, and x2 where it is 0."""
    return where(equal(x1, 0), x2, (sign(as_float(x1)) + 1) / 2)


@operation()
def isposinf(x: TensorLike) -> Tensor:
    """True where x is plus infinity."""
    return equal(x, math.inf)


@operation()
def isneginf(x: TensorLike) -> Tensor:
    """True where x is minus infinity."""
    return equal(x, -math.inf)


@operation(2)
def isclose(
    x1: TensorLike, x2: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """True where x1 lies within `atol + rtol * |x2|` of x2. Whole numbers must be equal."""
    first, second = to_operands(x1, x2)
    if not is_float(promoted((first.dtype, second.dtype))):
        return equal(first, second)
    is_near = isfinite(second) & (absolute(first - second) <= atol + rtol * absolute(second))
    is_close = is_near | equal(first, second)
    return is_close | (isnan(first) & isnan(second)) if equal_nan else is_close


@operation(2)
def allclose(
    x1: TensorLike, x2: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return reductions.all(isclose(x1, x2, rtol, atol, equal_nan))


@operation()
def nan_to_num(
    x: TensorLike, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """x with numbers in place of NaN and the infinities: by default 0 and the largest floats."""
    x = to_tensor(x)
    if not is_float(x.dtype):
        return x
    bounded = where(isposinf(x), _LARGEST_FLOAT if posinf is None else posinf, x)
    bounded = where(isneginf(x), -_LARGEST_FLOAT if neginf is None else neginf, bounded)
    return where(isnan(x), nan, bounded)


@operation(3)
def select(condlist: Any, choicelist: Any, default: TensorLike = 0) -> Tensor:
    """For each element, the choice of the first condition that holds, or else `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            "`select` needs one choice for each condition, and at least one, but got "
            f"{len(condlist)} conditions and {len(choicelist)} choices."
        )
    chosen: Any = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = where(condition, choice, chosen)
    return chosen


@operation(module="core")
def saturate_cast(x: TensorLike, dtype: Any) -> Tensor:
    """x as `dtype`, with what that cannot hold moved to the nearest number that it can."""
    x, name = to_tensor(x), dtype_name(dtype)
    if name == "bool":
        return cast(clip(x, 0, 1), name)
    if name == "bfloat16":
        return cast(x, name)
    if name.startswith("float"):
        largest = min(float(np.finfo(name).max), _LARGEST_FLOAT)
        return cast(clip(as_float(x), -largest, largest), name)
    # The engine's cast from floats to int64 saturates by itself.
    limits = np.iinfo(name)
    return cast(clip(cast(x, "int64"), int(limits.min), min(int(limits.max), 2**63 - 1)), name)

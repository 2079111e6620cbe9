"""Shapes whose extents only the data fixes, and the ops that take a shape."""

import functools
import math
from typing import Any

import numpy as np

from cnnkit._arguments import check_integer
from cnnkit.ops.elementwise import add, cast
from cnnkit.ops.operation import operation
from cnnkit.ops.tensor import Tensor, apply, to_tensor, with_dtype


class Extent(Tensor):
    """The length of an axis that is None in `source.shape`: a scalar that shapes may hold."""

    def __init__(self, source: Tensor, axis: int) -> None:
        self.source, self.axis = source, axis
        axes = list(range(source.ndim))
        ones = apply("broadcast", 1, source, shape=_along(axis, source.ndim))
        super().__init__(apply("sum", ones, axes=axes).value)

    def zeros_along(self, position: int, rank: int) -> Tensor:
        """Zeros with this extent at `position`, and 1 on every other axis."""
        if position == self.axis:
            return apply("broadcast", 0, self.source, shape=_along(position, rank))
        line = self.zeros_along(self.axis, self.source.ndim)
        return apply("reshape", line, shape=_along(position, rank))


def _along(axis: int, rank: int) -> list[int]:
    return [-1 if each == axis else 1 for each in range(rank)]


@operation(module="core")
def extent(x: Any, axis: int) -> Any:
    """The length of one axis."""
    tensor = to_tensor(x)
    known = tensor.shape[axis]
    return Extent(tensor, axis % tensor.ndim) if known is None else known


def shape(x: Any) -> tuple[Any, ...]:
    """The extents of x: integers where they are fixed, and scalar tensors where they are None."""
    if not isinstance(x, Tensor):
        return np.shape(x)
    return tuple(extent(x, axis) if known is None else known for axis, known in enumerate(x.shape))


def ndim(x: Any) -> int:
    """The number of axes."""
    return x.ndim if isinstance(x, Tensor) else np.ndim(x)


def size(x: Any) -> Any:
    """The number of elements."""
    return math.prod(shape(x))


def _read_shape(extents: Any, minimum: int) -> list[Any]:
    """Integers where the numbers are known, and tensors elsewhere."""

    def read(item: Any) -> Any:
        if item is None:
            raise ValueError(
                f"The shape {extents} holds None. Take extents from `ops.shape(x)`, not `x.shape`."
            )
        if isinstance(item, Tensor):
            try:
                item = int(item)
            except TypeError:
                return item
        elif isinstance(item, np.ndarray) and item == int(item):
            item = int(item)
        return check_integer(item, "shape", minimum)

    is_sequence = isinstance(extents, list | tuple) or ndim(extents) == 1
    return [read(item) for item in (extents if is_sequence else [extents])]


@operation()
def broadcast_to(x: Any, shape: Any) -> Any:
    """x, repeated to fill `shape`."""
    tensor, extents = to_tensor(x), _read_shape(shape, minimum=1)
    free = {axis: each for axis, each in enumerate(extents) if isinstance(each, Tensor)}
    given = {axis: each for axis, each in free.items() if isinstance(each, Extent)}
    if len(given) != len(free):
        raise ValueError(
            "A new tensor's extents must be integers or entries of `ops.shape(x)`, not the "
            "results of arithmetic on an extent that is None."
        )
    likes = [each.source for each in given.values()][:1]
    if any(each.axis != axis or each.source is not likes[0] for axis, each in given.items()):
        lines = [each.zeros_along(axis, len(extents)) for axis, each in given.items()]
        likes = [functools.reduce(add, lines)]
    target = [-1 if axis in free else each for axis, each in enumerate(extents)]
    return with_dtype(apply("broadcast", tensor, *likes, shape=target), tensor.dtype)


@operation()
def reshape(x: Any, newshape: Any) -> Any:
    """The elements of x in another shape, where one extent may be -1."""
    tensor, extents = to_tensor(x), _read_shape(newshape, minimum=-1)
    if any(isinstance(each, int) and each == 0 for each in extents):
        raise ValueError(f"`newshape` cannot hold 0, but got {newshape}.")
    target = [-1 if isinstance(each, Tensor) else each for each in extents]
    # In the engine's shapes, 0 keeps the extent that x has on that axis.
    in_place = {
        axis: each
        for axis, each in enumerate(extents)
        if isinstance(each, Extent)
        and each.axis == axis
        and tensor.shape[axis : axis + 1] == (None,)
    }
    own = [axis for axis, each in in_place.items() if each.source.value.id == tensor.value.id]
    foreign = [axis for axis in in_place if axis not in own]
    if target.count(-1) - len(own) <= 1:
        foreign = []
    for axis in own + foreign:
        target[axis] = 0
    if target.count(-1) > 1:
        raise ValueError(
            f"Cannot reshape {tensor.shape} to {newshape}: at most one extent may be -1, or be "
            "None and differ from that of the same axis before."
        )
    result = apply("reshape", tensor, shape=target)
    for axis in foreign:
        # Has the engine check that the kept extent is the one that was asked for.
        result = result + in_place[axis].zeros_along(axis, len(target))
    return with_dtype(result, tensor.dtype)


@operation(2)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """A tensor that holds `fill_value` everywhere."""
    return broadcast_to(cast(fill_value, dtype), shape)


def zeros(shape: Any, dtype: Any = None) -> Any:
    """A tensor of zeros."""
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = None) -> Any:
    """A tensor of ones."""
    return full(shape, 1, dtype)


@operation(2)
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    """A tensor shaped as x that holds `fill_value` everywhere."""
    like = to_tensor(x)
    fill = cast(fill_value, like.dtype if dtype is None else dtype)
    return with_dtype(apply("broadcast", fill, like), fill.dtype)


@operation()
def zeros_like(x: Any, dtype: Any = None) -> Any:
    """Zeros shaped as x."""
    return full_like(x, 0, dtype)


@operation()
def ones_like(x: Any, dtype: Any = None) -> Any:
    """Ones shaped as x."""
    return full_like(x, 1, dtype)


@operation(module="core")
def convert_to_tensor(x: Any, dtype: Any = None) -> Any:
    """x as a tensor in a trace, and as an array elsewhere."""
    return to_tensor(x) if dtype is None else cast(x, dtype)


def convert_to_numpy(x: Any) -> Any:
    """x as a plain array."""
    return np.asarray(x)


def is_tensor(x: Any) -> bool:
    """Whether x is a symbolic tensor, a weight or an array."""
    return isinstance(x, Tensor | np.ndarray)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    """The constants from `start` up to `stop`, or from 0 up to `start`."""
    bounds = [np.asarray(each).item() for each in (start, stop) if each is not None]
    first, last = [0, *bounds][-2:]
    return convert_to_tensor(np.arange(first, last, 1 if step is None else step), dtype)


def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None) -> Any:
    """`num` evenly spaced constants."""
    return convert_to_tensor(np.linspace(start, stop, num, endpoint), dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Any:
    """A matrix with ones on diagonal `k`."""
    return convert_to_tensor(np.eye(N, M, k), dtype)

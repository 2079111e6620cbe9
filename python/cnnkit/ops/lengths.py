"""Lengths that only the data fixes: entries of `ops.shape(x)`, and arithmetic on them.

The engine takes shapes only from other shapes, so a length is read back from its graph.
"""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from cnnkit import _core
from cnnkit._arguments import to_axis
from cnnkit.ops.tensor import NeedsNumbersError, Tensor, TensorLike, apply

#: Up to this multiple of an extent stands for that many tensors joined, as a GAN's real and fake.
_MOST_JOINED = 4


def axis_of(length: Tensor) -> tuple[Tensor, int] | None:
    """The tensor and the axis whose extent `length` is, if it is one."""
    value = _uncast(length.value)
    if value.op != "extent":
        return None
    source = Tensor(value.inputs[0])
    return source, to_axis(value.attributes["axis"], source.ndim)


def is_extent_of(length: Tensor, x: TensorLike, axis: int) -> bool:
    """Whether `length` is `shape(x)[axis]`."""
    source = source_in_place(length, axis)
    return source is not None and isinstance(x, Tensor) and source.value.id == x.value.id


def _uncast(value: _core.Value) -> _core.Value:
    while value.op == "cast":
        value = value.inputs[0]
    return value


def known_or_symbolic(length: Any) -> int | Tensor:
    """A whole number, if its value is known by now."""
    try:
        return int(length)
    except TypeError:
        if isinstance(length, Tensor):
            return length
        raise


def _terms(length: Tensor) -> tuple[str, list[Any]]:
    """The op that gives `length`, and its operands."""
    value = _uncast(length.value)
    return value.op, [known_or_symbolic(Tensor(each)) for each in value.inputs]


def _line(length: int | Tensor) -> Tensor:
    """A vector of zeros of this length."""
    if isinstance(length, int):
        return apply("broadcast", 0.0, shape=[length])
    if found := axis_of(length):
        source, axis = found
        along = apply("broadcast", 0.0, source, shape=_along(axis, axis + 1))
        return apply("reshape", along, shape=[-1]) if axis else along
    match _terms(length):
        case ("add", [other, int(less)] | [int(less), other]) if less <= 0:
            return apply("slice", _line(other), axis=0, start=-less)
        case ("add", parts):
            return apply("concatenate", *map(_line, parts), axis=0)
        case ("subtract", [other, int(less)]):
            return _line(other + -less)
        case ("multiply", [other, int(count)] | [int(count), other]) if 0 < count <= _MOST_JOINED:
            return (
                apply("concatenate", *[_line(other)] * count, axis=0) if count > 1 else _line(other)
            )
        case ("multiply", [int() as inner, outer] | [outer, inner]):
            grid = apply("expand_dims", _line(outer), axis=1) + _line(inner)
            return apply("reshape", grid, shape=[-1])
        case ("floor_divide", [other, int(count)]) if count > 0:
            return apply("slice", _line(other), axis=0, start=count - 1, step=count)
    raise NeedsNumbersError(
        "A shape can hold integers, entries of `ops.shape(x)`, their sums and products, and those "
        "less an integer or divided by one with `//`. It cannot depend on a tensor's values."
    )


def _along(axis: int, rank: int) -> list[int]:
    return [-1 if each == axis else 1 for each in range(rank)]


def with_extents(free: Mapping[int, Tensor], rank: int) -> list[Tensor]:
    """A tensor that has these lengths on these axes, unless there are none."""
    sources = [source_in_place(length, axis) for axis, length in free.items()]
    if all(each is not None and each.value.id == sources[0].value.id for each in sources):
        return sources[:1]
    lines = [apply("reshape", _line(each), shape=_along(axis, rank)) for axis, each in free.items()]
    return [functools.reduce(operator.add, lines)]


def source_in_place(length: Tensor, axis: int) -> Any:
    """The tensor whose extent on `axis` this is, or None."""
    found = axis_of(length)
    return found[0] if found and found[1] == axis else None


def batches_in(length: int | Tensor) -> int | None:
    """The multiple of the batch size that a length seems to be. The engine must check the guess."""
    if isinstance(length, int):
        return None if length else 0
    if found := axis_of(length):
        return batches_along_rows(found[0].value) if found[1] == 0 else None
    match _terms(length):
        case ("multiply", [other, int(count)] | [int(count), other]):
            return (batches_in(other) or 0) * count or None
        case ("add", parts):
            return _total(map(batches_in, parts))
    return None


def batches_along_rows(value: _core.Value) -> int | None:
    """Like `batches_in`, for the first axis of a value."""
    while with_rows := [each for each in value.inputs if each.shape[:1] == (None,)]:
        options: dict[str, Any] = value.attributes
        if value.op == "concatenate" and options["axis"] == 0:
            return _total(map(batches_along_rows, value.inputs))
        if value.op == "slice" and options["axis"] == 0:
            if "parts" not in options:
                return None
            each = (batches_along_rows(with_rows[0]) or 0) // options["parts"]
            return each * (options["stop"] - options["start"]) or None
        value = with_rows[-1]
    return 1 if value.shape[:1] == (None,) else None


def _total(counts: Iterable[Any]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(listed)

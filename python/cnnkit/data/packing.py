"""The `data` of a model's steps, and its three parts."""

from typing import Any, NamedTuple

from cnnkit.data.block import Data, unpacked


def unpack_x_y_sample_weight(data: Any) -> Data:
    """(x, y, sample_weight) from x alone, or from a tuple of up to three. The rest are None."""
    return unpacked(data)


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """The inverse of `unpack_x_y_sample_weight`: a tuple of what is given, or x alone."""
    if y is None and sample_weight is None:
        return (x,) if isinstance(x, list | tuple) else x
    return (x, y) if sample_weight is None else (x, y, sample_weight)


class Whole(NamedTuple):
    """Stands as x for a source's tuple that packing could not put together again."""

    parts: Any


def unpacked_for_own_step(batch: Any) -> Data:
    """Like `unpacked`, for a user's step, which may take a tuple of any length."""
    is_odd = isinstance(batch, tuple) and len(batch) not in (2, 3)
    return (Whole(batch), None, None) if is_odd else unpacked(batch)


def as_step_data(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """What a user's step gets. As in Keras, its lists are tuples."""
    data = x.parts if isinstance(x, Whole) else pack_x_y_sample_weight(x, y, sample_weight)
    return _with_tuples(data)


def _with_tuples(nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: _with_tuples(each) for key, each in nest.items()}
    return tuple(map(_with_tuples, nest)) if type(nest) in (list, tuple) else nest

"""The `data` of a model's steps, and its three parts."""

from typing import Any

from cnnkit.data.block import Data, unpacked


def unpack_x_y_sample_weight(data: Any) -> Data:
    """(x, y, sample_weight) from x alone, or from a tuple of up to three. The rest are None."""
    return unpacked(data)


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """The inverse of `unpack_x_y_sample_weight`: a tuple of what is given, or x alone."""
    if y is None and sample_weight is None:
        return (x,) if isinstance(x, list | tuple) else x
    return (x, y) if sample_weight is None else (x, y, sample_weight)

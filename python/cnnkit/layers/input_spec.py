"""What a layer requires of the shapes of its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cnnkit.ops.tensor import Shape


@dataclass(kw_only=True)
class InputSpec:
    """Set `layer.input_spec` to one of these, or to one for each input, to have shapes checked.

    Args:
        shape: The whole shape, with None for any extent.
        ndim: The number of axes. `min_ndim` and `max_ndim` bound it instead.
        axes: The extents of some axes.
        dtype: The type of an input in `export`'s signature. Layers take any type.
    """

    shape: Sequence[int | None] | None = None
    ndim: int | None = None
    min_ndim: int | None = None
    max_ndim: int | None = None
    axes: Mapping[int, int | None] | None = None
    dtype: Any = None

    def check(self, shape: Shape) -> None:
        """Raises unless `shape` fits."""
        rank = len(shape)
        exact = self.ndim if self.shape is None else len(self.shape)
        if exact is not None and rank != exact:
            hint = " Is the batch or channel axis missing?" if rank == exact - 1 else ""
            raise ValueError(f"Expected {exact} axes, the batch included, but got {rank}.{hint}")
        if self.min_ndim is not None and rank < self.min_ndim:
            raise ValueError(
                f"Expected at least {self.min_ndim} axes, the batch included, but got {rank}."
            )
        if self.max_ndim is not None and rank > self.max_ndim:
            raise ValueError(f"Expected at most {self.max_ndim} axes, but got {rank}.")
        for axis, extent in {**dict(enumerate(self.shape or ())), **(self.axes or {})}.items():
            if not -rank <= axis < rank:
                raise ValueError(f"Expected an axis {axis}, but got only {rank} axes.")
            if extent is not None and shape[axis] not in (extent, None):
                raise ValueError(f"Expected extent {extent} on axis {axis}, but got {shape[axis]}.")


def known_extent(shape: Shape, axis: int) -> int:
    """The extent of an axis on which a layer's weights depend."""
    extent = shape[axis]
    if extent is None:
        raise ValueError(
            f"Axis {axis} sets the size of the weights, so it cannot be None. Give the Input a "
            "fixed shape, or use global pooling in place of Flatten."
        )
    return extent

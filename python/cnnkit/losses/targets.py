"""The shape in which a loss or metric gets targets that lack, or add, a trailing axis of 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cnnkit.ops.scope import REHEARSED_ROWS, tracing
from cnnkit.ops.tensor import Tensor, TensorLike, apply, placeholder, to_tensor


def with_trailing_one_aligned(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """`y_true` in the shape of `y_pred` if only a trailing 1 parts them, and otherwise as it is."""
    try:
        return apply("aligned_targets", y_true, y_pred)
    except ValueError:
        return to_tensor(y_true)


def targets_for(
    function: Callable[[Any, Any], Any], y_true: TensorLike, y_pred: TensorLike
) -> Tensor:
    """The targets for a user's code, which Keras hands over as they are.

    Code that expects them aligned would then compare each sample with every other. Code that
    reshapes them itself would do so if they were aligned. So it is tried out on both, and gets
    them aligned unless the trial speaks against that.
    """
    given, aligned = to_tensor(y_true), with_trailing_one_aligned(y_true, y_pred)
    if not given.ndim:
        return given
    if given.shape == aligned.shape:
        return aligned
    return min(aligned, given, key=lambda targets: _faults(function, targets, to_tensor(y_pred)))


class _Faults(NamedTuple):
    """What speaks against a shape of the targets, the gravest first."""

    fails: bool
    #: How often a batch axis is broadcast against another axis.
    crossings: int
    #: Without the axis of 1, code that works along the last axis would take the batch for it.
    missing_axes: int = 0


def _faults(function: Callable[[Any, Any], Any], y_true: Tensor, y_pred: Tensor) -> _Faults:
    with tracing() as scope:
        scope.rehearsal = True
        try:
            function(
                *(
                    placeholder((REHEARSED_ROWS, *x.shape[1:]), dtype=x.dtype)
                    for x in (y_true, y_pred)
                )
            )
        except Exception:
            # Code in NumPy ends here. If it fails on the real targets too, the user sees that.
            return _Faults(True, scope.crossings)
        return _Faults(False, scope.crossings, y_pred.ndim - y_true.ndim)

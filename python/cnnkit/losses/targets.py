"""The shape in which a loss or metric gets targets that lack, or add, a trailing axis of 1."""

from collections.abc import Callable
from typing import Any

from cnnkit.ops.scope import tracing
from cnnkit.ops.tensor import Tensor, apply, placeholder, to_tensor


def with_trailing_one_aligned(y_true: Any, y_pred: Any) -> Tensor:
    """`y_true` in the shape of `y_pred` if only a trailing 1 parts them, and otherwise as it is."""
    try:
        return apply("aligned_targets", y_true, y_pred)
    except ValueError:
        return to_tensor(y_true)


def targets_for(function: Callable[[Any, Any], Any], y_true: Any, y_pred: Any) -> Tensor:
    """The targets for a user's code, which Keras hands over as they are.

    Code that expects them aligned would then compare each sample with every other. Code that
    reshapes them itself would do so if they were aligned. So it is tried out on both.
    """
    given, aligned = to_tensor(y_true), with_trailing_one_aligned(y_true, y_pred)
    if not given.ndim:
        return given
    if given.shape == aligned.shape:
        return aligned
    faults = _faults(function, given, to_tensor(y_pred))
    is_better = any(faults) and _faults(function, aligned, to_tensor(y_pred)) < faults
    return aligned if is_better else given


def _faults(function: Callable[[Any, Any], Any], *tensors: Tensor) -> tuple[int, bool]:
    """How often the function broadcasts a batch axis against another axis, and whether it fails."""
    with tracing() as scope:
        scope.rehearsal = True
        try:
            function(*(placeholder((None, *each.shape[1:])) for each in tensors))
        except Exception:
            # If it fails on the real targets too, the user sees that error.
            return scope.crossings, True
        return scope.crossings, False

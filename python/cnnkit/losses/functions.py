"""Losses as functions of `(y_true, y_pred)`. Each gives a value for each sample or pixel."""

from typing import Any

from cnnkit import config, ops
from cnnkit._arguments import to_axes
from cnnkit.losses.linear_outputs import warn_of_linear_output
from cnnkit.losses.loss import PartlyCounted
from cnnkit.losses.meaning import declares
from cnnkit.ops.lazy import hidden_number
from cnnkit.ops.operation import Function, operation
from cnnkit.ops.tensor import Tensor, TensorLike, apply, to_tensor


def _plain(name: str, doc: str, epsilon: bool = False, **meaning: Any) -> Function:
    def function(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        return apply(name, y_true, y_pred, epsilon=config.epsilon() if epsilon else None)

    function.__doc__ = doc
    function.__qualname__ = name
    declared: Function = declares(**meaning)(operation(2, name=name)(function))
    return declared


mean_squared_error = _plain("mean_squared_error", "The mean of the squared errors.")
mean_absolute_error = _plain("mean_absolute_error", "The mean size of the errors.")
mean_absolute_percentage_error = _plain(
    "mean_absolute_percentage_error",
    "The mean size of the errors, in percent of the targets.",
    epsilon=True,
)
mean_squared_logarithmic_error = _plain(
    "mean_squared_logarithmic_error", "The mean squared error of log(1 + y).", epsilon=True
)
log_cosh = _plain("log_cosh", "The mean of log(cosh(error)).")
poisson = _plain("poisson", "The mean of y_pred - y_true log(y_pred).", epsilon=True)
kl_divergence = _plain("kl_divergence", "The sum of y_true log(y_true / y_pred).", epsilon=True)
_MARGIN: dict[str, Any] = {"independent": True, "signed": True, "logits": True}
hinge = _plain(
    "hinge", "The mean of max(1 - y_true y_pred, 0). A target of 0 counts as -1.", **_MARGIN
)
squared_hinge = _plain("squared_hinge", "`hinge` with each term squared.", **_MARGIN)
categorical_hinge = _plain(
    "categorical_hinge",
    "How far the true class is from leading the others by 1.",
    exclusive=True,
    logits=True,
)


@operation(2)
def huber(y_true: TensorLike, y_pred: TensorLike, delta: float = 1.0) -> Tensor:
    """The mean of a cost that is quadratic for errors up to `delta`, and linear beyond."""
    return apply("huber", y_true, y_pred, delta=float(delta))


@operation(2)
def dice(y_true: TensorLike, y_pred: TensorLike, axis: Any = None) -> Tensor:
    """1 minus the Dice overlap along `axis`; by default over everything, the batch included."""
    axes = None if axis is None else to_axes(axis, to_tensor(y_pred).ndim)
    return apply("dice", y_true, y_pred, axes=axes, epsilon=config.epsilon())


def _crossentropy(
    y_pred: TensorLike, from_logits: bool, smoothing: float, axis: int
) -> dict[str, Any]:
    if not from_logits:
        warn_of_linear_output(y_pred)
    options = {"from_logits": int(from_logits), "label_smoothing": float(smoothing), "axis": axis}
    return {**options, "epsilon": config.epsilon(), "allow_linear": 1}


@declares(probabilities=True, independent=True, bounded=True)
@operation(2)
def binary_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """The mean cross-entropy of independent yes-or-no outputs."""
    options = _crossentropy(y_pred, from_logits, label_smoothing, axis)
    return apply("binary_crossentropy", y_true, y_pred, **options)


@declares(probabilities=True, exclusive=True)
@operation(2)
def categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """The cross-entropy with one-hot or soft targets, whose classes lie along `axis`."""
    options = _crossentropy(y_pred, from_logits, label_smoothing, axis)
    return apply("categorical_crossentropy", y_true, y_pred, **options)


@declares(probabilities=True, exclusive=True, sparse=True)
@operation(2)
def sparse_categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy with class numbers. Those equal to `ignore_class` cost nothing."""
    classes = ops.shape(to_tensor(y_pred))[axis]
    if isinstance(classes, Tensor) and axis == -1 and ignore_class is None:
        # As in a contrastive loss. The engine needs a count, and `take` checks the range instead.
        labels = to_tensor(y_true)
        labels = ops.squeeze(labels, -1) if labels.ndim == ops.ndim(y_pred) else labels
        targets = ops.take(ops.eye(classes), ops.where(labels < 0, classes, labels), axis=0)
        return categorical_crossentropy(targets, y_pred, from_logits, label_smoothing)
    options = _crossentropy(y_pred, from_logits, label_smoothing, axis)
    options["ignore_class"] = ignore_class
    if (label := hidden_number(y_true)) is not None:
        apply("sparse_categorical_crossentropy", label, y_pred, **options)  # Checks its range.
    values = apply("sparse_categorical_crossentropy", y_true, y_pred, **options)
    if ignore_class is None:
        return values
    labels = to_tensor(y_true)
    if labels.ndim > values.ndim:
        labels = ops.squeeze(labels, axis if labels.shape[axis] == 1 else -1)
    return PartlyCounted(values, ops.not_equal(labels, ignore_class))


@declares(probabilities=True, independent=True, bounded=True)
@operation(2)
def binary_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """`binary_crossentropy` with each term scaled by its error to the power `gamma`.

    With `apply_class_balancing`, class 1 weighs `alpha` and class 0 weighs 1 - `alpha`.
    """
    options = _crossentropy(y_pred, from_logits, label_smoothing, axis)
    inputs = (y_true, y_pred, alpha) if apply_class_balancing else (y_true, y_pred)
    return apply("binary_focal_crossentropy", *inputs, gamma=float(gamma), **options)


@declares(probabilities=True, exclusive=True)
@operation(2)
def categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """`categorical_crossentropy` with each term scaled by its error to the power `gamma`.

    `alpha` is one factor, or a factor for each class.
    """
    options = _crossentropy(y_pred, from_logits, label_smoothing, axis)
    return apply(
        "categorical_focal_crossentropy", y_true, y_pred, alpha, gamma=float(gamma), **options
    )

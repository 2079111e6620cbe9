"""The data arguments of a model's methods, as arrays or a source of batches."""

from typing import Any

import numpy as np

from cnnkit._arguments import check_integer, suggestion
from cnnkit.data.block import common_rows, is_plain_batch, numeric_arrays
from cnnkit.data.feed import Feed, is_batched
from cnnkit.data.stored import is_lazy
from cnnkit.training.frames import without_pandas

Data = tuple[Any, Any, Any]

_ON_THE_DATA = "Give it to the PyDataset instead."
_RETIRED = {
    "nb_epoch": "Use `epochs`.",
    "samples_per_epoch": "Use `steps_per_epoch`, which counts batches.",
    "nb_val_samples": "Use `validation_steps`, which counts batches.",
    "show_accuracy": 'Use `compile(metrics=["accuracy"])`.',
    "workers": _ON_THE_DATA,
    "use_multiprocessing": _ON_THE_DATA,
    "max_queue_size": _ON_THE_DATA,
}


def refuse_keywords(method: Any, keywords: dict[str, Any]) -> None:
    """Raises for the first of `keywords`, with today's spelling or the closest one."""
    for name in keywords:
        code = method.__code__
        hint = (
            f" {_RETIRED[name]}"
            if name in _RETIRED
            else suggestion(name, code.co_varnames[: code.co_argcount])
        )
        raise TypeError(f"`{method.__name__}` has no argument `{name}`.{hint}")


def _array(value: Any) -> Any:
    return value if is_lazy(value) else np.asarray(value)


def prepared(model: Any, data: Data, columns: dict[str, list[str]] | None = None) -> Data:
    """(x, y, sample_weight) as arrays in lists and dicts, unless `x` makes its own batches.

    The columns of DataFrames are matched to `columns`, and new ones are added there. By default
    they are those that the model was fitted on, and nothing is remembered.
    """
    x, y, weights = data
    if is_plain_batch(*data) or is_batched(x):
        return data
    if columns is None:
        columns = dict(model._training_state.columns)
    input_names, output_names = (
        (model.input_names, model.output_names) if model._graph else ((), ())
    )
    x = without_pandas(x, "x", input_names, columns)
    y = without_pandas(y, "y", output_names, columns)
    weights = without_pandas(weights, "sample_weight", output_names, {})
    named = {"x": x, "y": y, "sample_weight": weights}
    x, y, weights = (numeric_arrays(name, part, _array) for name, part in named.items())
    common_rows(x, y, weights)
    return x, y, weights


def one_batch(model: Any, data: Data, columns: dict[str, list[str]] | None = None) -> Data:
    """Like `prepared`, but everything is in memory."""
    if is_batched(data[0]):
        raise ValueError(f"`x` must be one batch of arrays, but got a {type(data[0]).__name__}.")
    x, y, weights = (
        numeric_arrays("data", part, np.asarray) for part in prepared(model, data, columns)
    )
    return x, y, weights


def validation_parts(given: Any) -> Data:
    """`validation_data` as (x, y, sample_weight)."""
    if is_batched(given) or not isinstance(given, list | tuple):
        return given, None, None
    if not 1 <= len(given) <= 3:
        raise ValueError(
            "`validation_data` must be (x, y), (x, y, sample_weight) or a source of batches, "
            f"but has {len(given)} items."
        )
    x, y, weights = (*given, None, None)[:3]
    return x, y, weights


def at_most_one_pass(steps: int | None, feed: Feed) -> int | None:
    """`steps`, or None if that is all of the data: starting again would count rows twice."""
    if steps is not None and feed.steps is not None and check_integer(steps, "steps") >= feed.steps:
        return None
    return steps

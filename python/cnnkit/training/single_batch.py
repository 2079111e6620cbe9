"""One step on one batch, without the feed and the callbacks that a pass needs."""

from typing import Any

from cnnkit import _ranks
from cnnkit.data.batches import Batch
from cnnkit.data.block import Data, is_plain_batch
from cnnkit.data.structure import leaves
from cnnkit.data.training_signal import trained
from cnnkit.training.arguments import one_batch
from cnnkit.training.columns import Columns
from cnnkit.training.compiling import Compilable
from cnnkit.training.labels import ClassWeights
from cnnkit.training.passes import run_step
from cnnkit.training.programs import arrays_of, step_for
from cnnkit.training.tally import Tally
from cnnkit.training.targets import balanced_weights, is_balanced


def run_batch(model: Compilable, data: Data, optimizer: Any, class_weight: Any) -> dict[str, Any]:
    """Trains with `optimizer`, or only scores if that is None. Returns the results by name."""
    columns = class_weights = None
    if not is_plain_batch(*data):
        columns = Columns(model)
        data = one_batch(model, data, columns)
        if not len(leaves(data[0])[0]):
            # As in Keras. A loop over `len(x) // size + 1` slices may end on an empty one.
            step_for(model, data, optimizer, None)
            return dict.fromkeys(model.metrics_names, 0.0)
    if class_weight is not None:
        class_weights = (
            balanced_weights(model, [data])
            if is_balanced(class_weight)
            else ClassWeights.parse(class_weight)
        )
    step = step_for(model, data, optimizer, class_weights)
    arrays = arrays_of(model, *data)
    ranks = _ranks.current
    if ranks.size > 1 and ranks.align(
        model, optimizer, Batch(data[0], data[1], None, len(arrays[0]))
    ):
        step = step_for(model, data, optimizer, class_weights)
    if step.needs_checks:
        step.check_targets(arrays)
    samples, totals = run_step(model, step, arrays, 1)
    if optimizer:
        trained.rows += len(arrays[0])
    if columns and optimizer:
        columns.remember()
    tally = Tally()
    tally.add(step.slots, totals, samples, len(arrays[0]))
    return tally.results()

"""What must be known of all the targets before the first step."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cnnkit.data.batches import Batch
from cnnkit.data.block import chunks
from cnnkit.metrics.head import Head
from cnnkit.training.labels import ClassWeights, as_classes, count_classes, only_targets
from cnnkit.training.scorer import scorer_for
from cnnkit.training.scoring import Target
from cnnkit.training.steps import Stepper, has_own_steps


def check_targets(
    model: Stepper, batch: Batch | None, training: bool, class_weights: ClassWeights | None = None
) -> None:
    """Checks the shapes and labels of whole arrays. A source's batches are checked as they come."""
    if batch is not None and (scorer := scorer_for(model, batch, training, class_weights)):
        scorer.checks.run(scorer.arrays_of(batch))


def targets_of(
    model: Stepper, batch: Batch, class_weights: ClassWeights | None = None
) -> list[tuple[Any, Target]]:
    """Each scored output's array of targets, with what they mean."""
    scorer = scorer_for(model, batch, True, class_weights)
    if scorer is None:
        return []
    arrays = scorer.arrays_of(batch)
    return [(arrays[place], target) for place, target in scorer.checks.targets]


def classes_in(y: Any, target: Target) -> Iterator[Any]:
    """The class of each sample or pixel that the loss does not ignore, flat, a chunk at a time."""
    axis = target.class_axis if y.ndim >= len(target.output_shape) else None
    width = 1 if axis is None else target.output_shape[axis]
    for part in chunks(y):
        classes = np.ravel(as_classes(part, width, axis, target.head))
        ignored = target.head.ignored
        yield classes if ignored is None else classes[classes != ignored]


def class_counts(y: Any, target: Target) -> Counter[float]:
    """How often each class occurs."""
    return sum(map(count_classes, classes_in(y, target)), Counter())


def is_balanced(class_weight: Any) -> bool:
    """Whether the weights are to come from counting the classes."""
    return isinstance(class_weight, str) and class_weight == "balanced"


def balanced_weights(model: Stepper, batches: Iterable[Batch]) -> ClassWeights | None:
    """Counts the classes in some batches, or in whole arrays."""
    counts: Counter[float] = Counter()
    for batch in batches:
        if has_own_steps(model):
            y = only_targets(batch.y)
            width, axis = (y.shape[-1], y.ndim - 1) if y.ndim > 1 else (1, None)
            for part in chunks(y):
                counts.update(count_classes(as_classes(part, width, axis, Head())))
            continue
        targets = targets_of(model, batch)
        if not targets:
            raise ValueError('`class_weight="balanced"` needs targets to count.')
        check_targets(model, batch, True)
        counts.update(class_counts(*targets[0]))
    return ClassWeights.balanced(counts)

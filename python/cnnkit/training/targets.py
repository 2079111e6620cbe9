"""What must be known of all the targets before the first step."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cnnkit.data.block import Data, chunks
from cnnkit.training.compiling import Compilable
from cnnkit.training.labels import ClassWeights, as_classes, count_classes
from cnnkit.training.programs import arrays_of, step_for
from cnnkit.training.scoring import Target


def check_targets(model: Compilable, data: Data | None, optimizer: Any) -> None:
    """Checks the shapes and labels of whole arrays. A source's batches are checked as they come."""
    if data is not None:
        step = step_for(model, data, optimizer, None)
        step.check_targets(arrays_of(model, *data))


def targets_of(model: Compilable, data: Data) -> list[tuple[Any, Target]]:
    """Each scored output's array of targets, with what they mean."""
    step = step_for(model, data, model.optimizer, None)
    arrays = arrays_of(model, *data)
    return [(arrays[place], target) for place, target in step.targets]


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


def balanced_weights(model: Compilable, batches: Iterable[Data]) -> ClassWeights | None:
    """Counts the classes in some batches, or in whole arrays."""
    counts: Counter[float] = Counter()
    for data in batches:
        targets = targets_of(model, data)
        if not targets:
            raise ValueError('`class_weight="balanced"` needs targets to count.')
        check_targets(model, data, model.optimizer)
        counts.update(class_counts(*targets[0]))
    return ClassWeights.balanced(counts)

"""Holding out the last rows, and noticing when they are not like the others."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cnnkit._arguments import check_number
from cnnkit._warnings import warn
from cnnkit.data.batches import Batch
from cnnkit.data.block import Data, chunks, common_rows
from cnnkit.data.structure import map_leaves
from cnnkit.data.views import take
from cnnkit.training.labels import ClassWeights
from cnnkit.training.scoring import Target
from cnnkit.training.steps import Stepper
from cnnkit.training.targets import class_counts, classes_in, targets_of

#: A shuffled set is doubted less often than this.
_CHANCE = 1e-4


def split_rows(data: Data, share: float) -> tuple[Data, Data]:
    """(x, y, sample_weight) without their last rows, and those rows. Nothing is copied."""
    rows = common_rows(*data)
    cut = math.floor(rows * (1.0 - check_number(share, "validation_split", 0, 1)))
    if not 0 < cut < rows:
        raise ValueError(
            f"`validation_split={share}` of {rows} rows leaves none for "
            f"{'validation' if cut else 'training'}."
        )

    def side(part: slice) -> Any:
        return tuple(map_leaves(lambda array: take(array, part), each) for each in data)

    return side(slice(None, cut)), side(slice(cut, None))


def _log_choices(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def check_split(
    model: Stepper, whole: Data, training: Data, validation: Data, weights: ClassWeights | None
) -> None:
    """Raises if rows sorted by class leave a side without one. Other lopsided rows only warn."""
    sides = (targets_of(model, Batch(*data), weights) for data in (whole, training, validation))
    for (y, target), *parts in zip(*sides, strict=True):
        if not _has_a_class_each_row(y, target):
            continue
        counts = [class_counts(*part) for part in parts]
        lack = _lack(*counts)
        if lack is None:
            continue
        advice = (
            "To split at random, use `train, held_out = cnnkit.data.split(x, y, stratify=y)`, and "
            "pass `validation_data=held_out`."
        )
        classes = np.concatenate([*classes_in(y, target)])
        runs = 1 + np.count_nonzero(classes[1:] != classes[:-1])
        if runs == len(counts[0] + counts[1]):
            raise ValueError(
                f"`validation_split` takes the last rows, and these are sorted by class: {lack}. "
                f"{advice} If the order is meant, pass the last rows as `validation_data`."
            )
        warn(f"`validation_split` takes the last rows, so {lack}. {advice}")


def _has_a_class_each_row(y: Any, target: Target) -> bool:
    head, axis = target.head, target.class_axis
    # The pixels of an image are too alike for a test of chance.
    if any(n != 1 for place, n in enumerate(target.output_shape) if place not in (0, axis)):
        return False
    if head.exclusive or not head.independent:
        return head.exclusive
    # A sigmoid may also regress, or give several labels at once.
    for part in chunks(y):
        rows = part.reshape(len(part), -1)
        is_whole = ((rows == 0) | (abs(rows) == 1)).all()
        if not is_whole or (rows.shape[1] > 1 and ((rows > 0).sum(1) != 1).any()):
            return False
    return True


def _lack(training: Mapping[float, int], validation: Mapping[float, int]) -> str | None:
    """Says which classes are missing from one side, unless chance can explain it."""
    rows = sum(training.values()) + sum(validation.values())
    classes = len({*training, *validation})
    sides = (("training", training, validation), ("validation", validation, training))
    for name, side, other in sides:
        missing = sorted((label for label in other if label not in side), key=other.__getitem__)
        size, absent = sum(side.values()), 0
        # The chance that some `count` classes this large all miss a side drawn at random.
        for count, label in enumerate(reversed(missing), start=1):
            absent += other[label]
            all_miss = _log_choices(rows - absent, size) - _log_choices(rows, size)
            if all_miss + _log_choices(classes, count) < math.log(_CHANCE / 2):
                listed = ", ".join(f"{label:g}" for label in sorted(missing)[:10])
                return f"the {name} side has no sample of class {listed}"
    return None

"""Holding out the last rows, and noticing when they are not like the others."""

import math
from collections.abc import Mapping
from typing import Any

from cnnkit._arguments import check_number
from cnnkit.data.block import common_rows
from cnnkit.data.structure import map_leaves
from cnnkit.data.views import take
from cnnkit.training.arguments import Data

#: A shuffled set is refused less often than this.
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


def check_classes(training: Mapping[float, int], validation: Mapping[float, int]) -> None:
    """Raises if classes are missing from one side, and chance cannot explain it."""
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
                raise ValueError(
                    f"`validation_split` takes the last rows, and these look sorted by class: the "
                    f"{name} side has no sample of class {listed}. Split at random with "
                    "`train, held_out = cnnkit.data.split(x, y, stratify=y)`, and pass "
                    "`validation_data=held_out`."
                )

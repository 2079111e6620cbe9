"""The targets among a program's inputs, and the checks that Python makes of them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cnnkit.data.block import CHUNK_ELEMENTS
from cnnkit.ops.tensor import Tensor
from cnnkit.training.labels import check_binary_targets, check_class_numbers
from cnnkit.training.scoring import Target


class TargetChecks:
    """Finds which of `inputs` the losses and metrics take as targets."""

    def __init__(self, inputs: Sequence[Tensor], targets: Iterable[Target]) -> None:
        places = {tensor.value.id: place for place, tensor in enumerate(inputs)}
        #: Each scored output's targets, after their place among the arrays of a run. Those that
        #: the user's step computes have none.
        self.targets = [
            (places[each.tensor.value.id], each)
            for each in targets
            if each.tensor.value.id in places
        ]
        self._to_check = []
        for place, target in self.targets:
            weights = target.sample_weight
            weight_place = places.get(weights.value.id) if isinstance(weights, Tensor) else None
            # A computed weight of 0 may be what excuses a target.
            is_known = weights is None or weight_place is not None
            if target.head.sparse or (target.head.bounded and is_known):
                self._to_check.append((place, weight_place, target))
        #: The engine checks class numbers as it meets them, but not these.
        self.are_needed = any(
            target.head.bounded or target.head.ignored is not None for *_, target in self._to_check
        )

    def run(self, arrays: list[Any]) -> None:
        """Checks all targets at once. Those in a large file are left until they are read."""
        for place, weight_place, target in self._to_check:
            y, head = arrays[place], target.head
            if type(y) is not np.ndarray:
                if y.size > CHUNK_ELEMENTS:
                    continue
                y = np.asarray(y)
            if head.sparse:
                check_class_numbers(y, target.output_shape[head.axis], head.ignored)
            else:
                weights = None if weight_place is None else arrays[weight_place]
                check_binary_targets(y, weights, target.class_axis)

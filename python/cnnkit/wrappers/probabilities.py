"""Probabilities from whatever a classifier's last layer gives."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cnnkit.metrics.head import Head
from cnnkit.serialization import is_built_in

Table = NDArray[np.float64]

_LARGEST = float(np.finfo(np.float32).max)


def probed(head: Head, loss: Any, width: int) -> Head:
    """Adds what a user's own loss shows when it is tried: its targets, and if it wants logits."""
    if loss is None or is_built_in(getattr(loss, "fn", type(loss))):
        return head
    numbers = np.arange(2, dtype=np.float32)
    sure = numbers[:, None] if width == 1 else np.eye(2, width, dtype=np.float32)
    for targets in (sure, numbers):
        try:
            losses = [np.sum(loss(targets, outputs)) for outputs in (sure, 8 * sure - 4)]
        except (ValueError, TypeError):
            continue
        # Only logits gain by going on past 0 and 1.
        logits = losses[1] < losses[0] and not (head.exclusive or head.independent)
        return dataclasses.replace(head, sparse=targets is numbers, logits=bool(logits))
    return head


def of_each(outputs: Table, head: Head) -> Table:
    """For units that each answer yes or no."""
    return special.expit(outputs) if head.logits else outputs.clip(0, 1)


def of_one_among(outputs: Table, head: Head) -> Table:
    """For classes that exclude each other. Each row sums to 1, and keeps its order."""
    outputs = outputs.clip(-_LARGEST, _LARGEST)
    if head.logits:
        return special.softmax(special.log_expit(outputs) if head.independent else outputs, axis=1)
    totals = outputs.sum(axis=1, keepdims=True)
    in_proportion = (outputs.min(axis=1) >= 0) & (totals[:, 0] > 0)
    in_proportion &= head.exclusive or head.independent
    outputs[in_proportion] /= totals[in_proportion]
    outputs[~in_proportion] = _nearest_distributions(outputs[~in_proportion])
    return outputs


def _nearest_distributions(estimates: Table) -> Table:
    """Moves each row by the one amount at which its positive part sums to 1."""
    estimates = estimates - estimates.max(axis=1, keepdims=True)
    falling = np.sort(estimates, axis=1)[:, ::-1]
    shifts = (falling.cumsum(axis=1) - 1) / np.arange(1, falling.shape[1] + 1)
    return (estimates - shifts.max(axis=1, keepdims=True)).clip(0, 1)

"""The scores behind a ROC or precision-recall curve, in bounded memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]


def _ordered_bits(values: Floats) -> NDArray[np.int32]:
    """Integers that rise with float32 `values`, one for each 2**-13 of relative change."""
    bits = (values + np.float32(0)).view(np.int32)  # Adding 0 turns -0 into 0.
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) >> 10


def _fine_bins(scores: Floats) -> NDArray[np.int32]:
    # Probabilities crowd towards both 0 and 1, so the bins shrink towards both.
    return _ordered_bits(scores) + _ordered_bits(scores - np.float32(1))


class ScoreTable:
    """The weight of positives and of negatives at each score.

    Scores are kept as they are up to `limit` of them, and then in fine bins. Given `thresholds`,
    they go in the bins between those from the start.
    """

    def __init__(self, limit: int, thresholds: Floats | None = None) -> None:
        self.count = 0
        self.has_nan = False
        self._limit = limit
        self._thresholds = thresholds
        self._waiting: list[tuple[Floats, Floats, Floats]] = []
        self._waiting_count = 0
        self._bins: tuple[Any, Floats, Floats] | None = None

    def add(self, scores: Floats, positive: Floats, negative: Floats) -> None:
        """Takes in float32 scores, each with its weight as a positive and as a negative."""
        self.count += len(scores)
        self.has_nan |= bool(np.isnan(scores).any())
        self._waiting.append((scores, positive, negative))
        self._waiting_count += len(scores)
        if self._waiting_count > self._limit:
            self._bin_waiting()

    def weights_above(self) -> tuple[Floats, Floats]:
        """The weights of positives and negatives above each cut, from the highest cut down."""
        if self._thresholds is None and self._bins is None:
            _, positive, negative = _merged(self._waiting)
        else:
            keys, positive, negative = self._bin_waiting()
            if self._thresholds is not None:
                size = len(self._thresholds) - 1
                positive, negative = (np.bincount(keys, w, size) for w in (positive, negative))
        return np.cumsum(np.r_[0.0, positive[::-1]]), np.cumsum(np.r_[0.0, negative[::-1]])

    def _bin_waiting(self) -> tuple[Any, Floats, Floats]:
        parts = [(self._bin_of(scores), *weights) for scores, *weights in self._waiting]
        self._bins = _merged(parts if self._bins is None else [self._bins, *parts])
        self._waiting, self._waiting_count = [], 0
        return self._bins

    def _bin_of(self, scores: Floats) -> Any:
        if self._thresholds is None:
            return _fine_bins(scores)
        return np.searchsorted(self._thresholds[1:-1], scores)


def _merged(parts: list[Any]) -> tuple[Any, Floats, Floats]:
    """The distinct keys in rising order, with the summed weights of each."""
    keys, positive, negative = (np.concatenate(column) for column in zip(*parts, strict=True))
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, positive), np.bincount(places, negative)

"""A model that predicts numbers, as an estimator."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from cnnkit.wrappers.estimator import Estimator

_MOST_STRATA = 100


class KerasRegressor(RegressorMixin, Estimator):
    """A regressor that builds a new model at each `fit`. Its score is R².

    The arguments are those of `KerasClassifier`; `n_outputs` is the number of targets.
    """

    def predict(self, X: Any, **options: Any) -> NDArray[np.float64]:
        """Returns the predictions, with as many axes as the targets that `fit` was given."""
        outputs = self._outputs(X, options)
        return outputs.reshape(len(outputs), *self._target_shape)

    def _learn_targets(self, y: NDArray[Any]) -> tuple[int, dict[str, Any]]:
        self._target_shape, count = y.shape[1:], y[0:1].size
        kind = "continuous" if count == 1 else "continuous-multioutput"
        return count, {"n_outputs_": count, "target_type_": kind}

    def _strata(self, y: NDArray[Any], share: float, shuffles: bool) -> NDArray[np.intp]:
        """Bands of the first target, each of a size that gives whole rows to hold out."""
        strata = np.zeros(len(y), np.intp)
        if shuffles:  # Otherwise the rows are a series, whose end is the fair test.
            held = max(1, round(len(y) * min(share, 1 - share)))
            rising = np.argsort(self._targets(y).reshape(len(y), -1)[:, 0], kind="stable")
            strata[rising] = np.arange(len(y)) * held // len(y) // math.ceil(held / _MOST_STRATA)
        return strata

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

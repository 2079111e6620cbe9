"""Models as scikit-learn estimators, for pipelines, cross-validation and searches."""

from typing import TYPE_CHECKING

from cnnkit._extras import require

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from cnnkit.wrappers.classifier import KerasClassifier
from cnnkit.wrappers.regressor import KerasRegressor

__all__ = ["KerasClassifier", "KerasRegressor"]

"""A model that tells classes apart, as an estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, is_multilabel, type_of_target
from sklearn.utils.validation import column_or_1d

from cnnkit import utils
from cnnkit._warnings import warn
from cnnkit.training.predictor import output_head
from cnnkit.wrappers import probabilities
from cnnkit.wrappers.estimator import Estimator


class KerasClassifier(ClassifierMixin, Estimator):
    """A classifier that builds a new model at each `fit`.

    Labels may be of any type, or rows of 0 and 1. They are encoded as the model's loss needs.

    Args:
        build_fn: A function that returns a new model, or a model to copy. It may also be given as
            `model=`. If the function has a parameter `input_shape` or `n_outputs` with no default,
            that gets the shape of a sample or the number of classes. `meta` gets a dict of facts.
        epochs: Passed to `Model.fit`.
        batch_size: Passed to `Model.fit` and `Model.predict`.
        random_state: Makes `fit` repeatable, and leaves the global generators alone.
        **params: Arguments of that function, `Model.compile` and `Model.fit`, and SciKeras's routed
            names such as `model__units` and `optimizer__learning_rate`.

    Attributes:
        model_: The trained model.
        history_: The values that its training logged.
        classes_: The labels, in the order of `predict_proba`'s columns.
    """

    def predict_proba(self, X: Any, **options: Any) -> NDArray[np.float64]:
        """Returns the probability of each class. `options` go to `Model.predict`."""
        outputs = self._outputs(X, options).reshape(-1, self._width)
        if np.isnan(outputs).any():
            row = np.isnan(outputs).any(axis=1).argmax()
            raise ValueError(f"The model gives NaN for row {row} of X, which so has no class.")
        if self._width == 1:
            chances = probabilities.of_each(outputs, self._head)
            return np.hstack([1 - chances, chances])
        read = probabilities.of_one_among if self._exclusive else probabilities.of_each
        return read(outputs[:, self._units()], self._head)

    def predict(self, X: Any, **options: Any) -> NDArray[Any]:
        """Returns the most likely labels, in the form that `fit` was given."""
        chances = self.predict_proba(X, **options)
        if self._indicator_dtype is None:
            return self.classes_[chances.argmax(axis=1)]
        chosen = (
            chances.argmax(axis=1)[:, None] == self.classes_ if self._exclusive else chances > 0.5
        )
        return chosen.astype(self._indicator_dtype)

    def _learn_targets(self, y: NDArray[Any]) -> tuple[int, dict[str, Any]]:
        check_classification_targets(y)
        self._indicator_dtype = y.dtype if is_multilabel(y) else None
        if self._indicator_dtype is None:
            self.classes_, self._exclusive = np.unique(column_or_1d(y, warn=True)), True
        else:
            self.classes_, self._exclusive = np.arange(y.shape[1]), (y.sum(axis=1) == 1).all()
        self.n_classes_ = len(self.classes_)
        if self.n_classes_ < 2:
            raise ValueError(f"A classifier needs two classes, but y has 1 class: {self.classes_}.")
        meta = {"classes_": self.classes_, "n_classes_": self.n_classes_, "n_outputs_": 1}
        return self.n_classes_, meta | {"target_type_": type_of_target(y)}

    def _inspect_model(self, sample: Any, output: Any) -> None:
        model, count = self.model_, self.n_classes_
        shape = output.shape[1:] if isinstance(output, np.ndarray) else None
        self._width = 0 if shape is None or len(shape) > 1 else output.size
        has_spare_units = self._width > count and self._indicator_dtype is None
        is_binary = (self._width, count) == (1, 2) and self._exclusive
        mismatch = (
            f"y has {count} classes, but the model has "
            f"{'several outputs' if shape is None else f'an output of shape {shape}'}. "
            "A parameter `n_outputs` of the build function gets the number."
        )
        if not (self._width == count or has_spare_units or is_binary):
            raise ValueError(mismatch)
        if has_spare_units:  # As when a fold lacks a rare class.
            warn(f"{mismatch} The spare units are left out of predictions.")
        head = output_head(model, sample)
        loss = model.compiled_objective("fit").scoring(model.output_names).outputs[0].loss
        self._head = probabilities.probed(head, loss, self._width)

    def _strata(self, y: NDArray[Any], share: float, shuffles: bool) -> NDArray[np.intp]:
        if self._indicator_dtype is None:
            return self._numbers(y.ravel())
        # A row counts towards its rarest label, which is the easiest to lose.
        by_rarity = y.astype(bool)[:, np.argsort(y.sum(axis=0), kind="stable")]
        return np.where(by_rarity.any(axis=1), by_rarity.argmax(axis=1), y.shape[1])

    def _targets(self, y: NDArray[Any]) -> NDArray[Any]:
        if not self._exclusive:
            return y
        numbers = self._numbers(y.ravel()) if self._indicator_dtype is None else y.argmax(axis=1)
        units = self._units()[numbers]
        if self._head.sparse or self._width == 1:
            return units
        return utils.to_categorical(units, self._width)

    def _translated(self, settings: dict[str, Any]) -> dict[str, Any]:
        weights = settings.get("class_weight")
        if isinstance(weights, Mapping):
            units = dict(zip(self.classes_.tolist(), self._units().tolist(), strict=True))
            # A fold may lack a class. A stray key is a slip only if it leaves one unweighted.
            if not units.keys() <= weights.keys():
                self._check_known(weights)
            settings["class_weight"] = {units[k]: w for k, w in weights.items() if k in units}
        return settings

    def _units(self) -> NDArray[np.intp]:
        """The unit that stands for each class. Class numbers keep theirs if some are missing."""
        are_numbers = set(self.classes_.tolist()) <= set(range(self._width))
        return self.classes_.astype(np.intp) if are_numbers else np.arange(len(self.classes_))

    def _numbers(self, labels: NDArray[Any]) -> NDArray[np.intp]:
        self._check_known(labels.tolist())
        return np.searchsorted(self.classes_, labels)

    def _check_known(self, labels: Any) -> None:
        if unknown := set(labels) - set(self.classes_.tolist()):
            raise ValueError(f"The labels {unknown} are not among the classes {self.classes_}.")

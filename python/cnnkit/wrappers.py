"""Models as scikit-learn estimators, for pipelines, cross-validation and searches."""

import copy
import inspect
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cnnkit import ops, utils
from cnnkit._arguments import suggestion
from cnnkit._extras import require
from cnnkit.layers import Layer
from cnnkit.models import Model
from cnnkit.ops.weight import Weight
from cnnkit.optimizers import Optimizer

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

__all__ = ["KerasClassifier", "KerasRegressor"]

_OWN_PARAMETERS = ("build_fn", "epochs", "batch_size", "random_state")
_FIT_OPTIONS = set(inspect.signature(Model.fit).parameters) - {"self", "x", "y", "unknown"}
# By `id`, since `==` on weights compares their elements.
_trained_weights: "weakref.WeakValueDictionary[int, Weight]" = weakref.WeakValueDictionary()


class _Estimator(BaseEstimator):
    def __init__(
        self,
        build_fn: Callable[..., Model] | None = None,
        epochs: int = 1,
        batch_size: int = 32,
        random_state: Any = None,
        **params: Any,
    ) -> None:
        self.build_fn = build_fn
        self.epochs = epochs
        self.batch_size = batch_size
        self.random_state = random_state
        self._params = params

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns the estimator's own parameters and the further ones that it was given."""
        return super().get_params(deep) | self._params

    def set_params(self, **params: Any) -> Any:
        """Sets parameters of the estimator, of the build function or of `Model.fit`, by name."""
        super().set_params(**{name: params.pop(name) for name in _OWN_PARAMETERS if name in params})
        self._check_names(params.keys() - self._params.keys())
        self._params = self._params | params
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Any:
        """Builds a new model and trains it. `options` go to `Model.fit`."""
        self._check_names(self._params)
        X, y = validate_data(self, X, y, allow_nd=True, multi_output=True)
        outputs = self._learn_targets(y)
        self.model_ = self._build({"input_shape": X.shape[1:], "n_outputs": outputs})
        self._inspect_model(X[:1])
        if any(id(weight) in _trained_weights for weight in self.model_.trainable_weights):
            raise ValueError(
                "`build_fn` returned layers that an earlier `fit` has trained, so they have seen "
                "rows that may now be held out. Make or load them inside the function, or pass "
                "them as a parameter of the estimator."
            )

        settings = {
            name: value for name, value in self.get_params().items() if name in _FIT_OPTIONS
        }
        settings |= options
        if sample_weight is not None:
            settings["sample_weight"] = self._checked_weights(sample_weight, len(X))
        if isinstance(settings.get("validation_data"), tuple | list):
            held_x, held_y, *weights = settings["validation_data"]
            held_y = self._targets(np.asarray(held_y))
            settings["validation_data"] = (self._checked(held_x), held_y, *weights)
        self.history_ = self.model_.fit(X, self._targets(y), **self._translated(settings)).history
        _trained_weights.update({id(weight): weight for weight in self.model_.trainable_weights})
        return self

    def _learn_targets(self, y: NDArray[Any]) -> int:
        """Records what `y` is like, and returns the number of classes or targets."""
        raise NotImplementedError

    def _targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return y.astype(np.float32)

    def _inspect_model(self, sample: Any) -> None:
        """Learns what the new model's output means."""

    def _translated(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings

    def _build_parameters(self) -> dict[str, inspect.Parameter]:
        if not callable(self.build_fn) or isinstance(self.build_fn, Model):
            raise TypeError(
                f"`build_fn` must be a function that returns a new compiled model, "
                f"but got {self.build_fn!r}."
            )
        return dict(inspect.signature(self.build_fn).parameters)

    def _builds_from_any_name(self) -> bool:
        return any(each.kind == each.VAR_KEYWORD for each in self._build_parameters().values())

    def _check_names(self, names: Any) -> None:
        for name in names:
            known = sorted({*self._build_parameters(), *_FIT_OPTIONS})
            if name not in known and not self._builds_from_any_name():
                raise ValueError(
                    f"{name!r} is a parameter of neither the build function nor `fit`."
                    f"{suggestion(name, known)} Their parameters are {known}."
                )

    def _build(self, facts: dict[str, Any]) -> Model:
        declared = self._build_parameters()
        arguments = {
            name: value
            for name, value in facts.items()
            if name in declared and declared[name].default is inspect.Parameter.empty
        }
        for name, value in self.get_params(deep=False).items():
            if name in declared or name not in {*_OWN_PARAMETERS, *_FIT_OPTIONS}:
                # Training changes these, and each `fit` must start from the same place.
                is_stateful = isinstance(value, Layer | Optimizer)
                arguments[name] = copy.deepcopy(value) if is_stateful else value
        if self.random_state is not None:
            utils.set_random_seed(check_random_state(self.random_state).randint(2**31))
        model = self.build_fn(**arguments)  # type: ignore[misc]
        if not isinstance(model, Model) or not model.compiled:
            raise TypeError(f"`build_fn` must return a compiled model, but returned {model!r}.")
        return model

    def _checked(self, X: Any) -> Any:
        return validate_data(self, X, allow_nd=True, reset=False)

    def _checked_weights(self, sample_weight: Any, count: int) -> Any:
        weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
        if weights.shape != (count,) or not weights.any():
            raise ValueError(
                f"sample_weight needs {count} weights that are not all zero, "
                f"but got the shape {weights.shape} with {np.count_nonzero(weights)} non-zero."
            )
        return weights

    def _outputs(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self, "history_")
        return self.model_.predict(self._checked(X), batch_size=self.batch_size, verbose=0)


class KerasClassifier(ClassifierMixin, _Estimator):
    """A classifier that builds a new model at each `fit`.

    Labels may be of any type, or rows of 0 and 1. They are encoded as the model's loss needs.

    Args:
        build_fn: Returns a compiled model. If it has a parameter `input_shape` or `n_outputs` with
            no default, that gets the shape of a sample or the number of classes.
        epochs: Passed to `Model.fit`.
        batch_size: Passed to `Model.fit` and `Model.predict`.
        random_state: If given, `fit` calls `utils.set_random_seed` and so is repeatable.
        **params: Arguments of `build_fn`, and options of `Model.fit` such as `verbose`.

    Attributes:
        model_: The trained model.
        history_: The values that its training logged.
        classes_: The labels, in the order of `predict_proba`'s columns.
    """

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Returns the probability of each class."""
        outputs = self._outputs(X)
        exclusive = self._width > 1 and self._exclusive
        if self._head.logits:
            outputs = ops.softmax(outputs) if exclusive else ops.sigmoid(outputs)
        chances = np.asarray(outputs, np.float64)
        if self._width == 1:
            return np.hstack([1 - chances, chances])
        return chances / chances.sum(axis=1, keepdims=True) if exclusive else chances

    def predict(self, X: Any) -> NDArray[Any]:
        """Returns the most likely labels, in the form that `fit` was given."""
        chances = self.predict_proba(X)
        if self._indicator_dtype is None:
            return self.classes_[chances.argmax(axis=1)]
        chosen = (
            chances.argmax(axis=1)[:, None] == self.classes_ if self._exclusive else chances > 0.5
        )
        return chosen.astype(self._indicator_dtype)

    def _learn_targets(self, y: NDArray[Any]) -> int:
        check_classification_targets(y)
        self._indicator_dtype = y.dtype if is_multilabel(y) else None
        if self._indicator_dtype is None:
            self.classes_, self._exclusive = np.unique(column_or_1d(y, warn=True)), True
        else:
            self.classes_, self._exclusive = np.arange(y.shape[1]), (y.sum(axis=1) == 1).all()
        if len(self.classes_) < 2:
            raise ValueError(f"A classifier needs two classes, but y has 1 class: {self.classes_}.")
        return len(self.classes_)

    def _inspect_model(self, sample: Any) -> None:
        output, count = self.model_.predict(sample, verbose=0), len(self.classes_)
        if np.shape(output)[1:] not in {(count,), (1 if count == 2 else count,)}:
            raise ValueError(
                f"y has {count} classes, but the model's output has the shape "
                f"{np.shape(output)[1:]}. A parameter `n_outputs` of build_fn gets the number."
            )
        self._width = output.shape[1]
        self._head = self.model_._programs.predictor(self.model_, sample).head(self.model_)

    def _targets(self, y: NDArray[Any]) -> NDArray[Any]:
        if not self._exclusive:
            return y
        numbers = self._numbers(y.ravel()) if self._indicator_dtype is None else y.argmax(axis=1)
        if self._head.sparse or self._width == 1:
            return numbers
        return utils.to_categorical(numbers, self._width)

    def _translated(self, settings: dict[str, Any]) -> dict[str, Any]:
        weights = settings.get("class_weight")
        if isinstance(weights, dict):
            numbers = self._numbers(np.array(list(weights))).tolist()
            settings["class_weight"] = dict(zip(numbers, weights.values(), strict=True))
        return settings

    def _numbers(self, labels: NDArray[Any]) -> NDArray[Any]:
        if unknown := set(labels.tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"The labels {unknown} are not among the classes {self.classes_}.")
        return np.searchsorted(self.classes_, labels)


class KerasRegressor(RegressorMixin, _Estimator):
    """A regressor that builds a new model at each `fit`. Its score is R².

    The arguments are those of `KerasClassifier`; `n_outputs` is the number of targets.
    """

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Returns the predictions, with as many axes as the targets that `fit` was given."""
        outputs = self._outputs(X).astype(np.float64)
        return outputs.reshape(len(outputs), *self._target_shape)

    def _learn_targets(self, y: NDArray[Any]) -> int:
        self._target_shape = y.shape[1:]
        return y[0:1].size

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

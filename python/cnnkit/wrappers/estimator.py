"""What the classifier and the regressor share."""

import contextlib
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from cnnkit._arguments import check_number
from cnnkit._seeds import draw_seed, own_seeds
from cnnkit.data import frames
from cnnkit.data.splitting import held_out_rows
from cnnkit.ops.weight import Weight
from cnnkit.wrappers.recipe import Recipe, options_for, takes

_OWN_PARAMETERS = ("build_fn", "epochs", "batch_size", "random_state")
# By `id`, since `==` on weights compares their elements.
_trained_weights: "weakref.WeakValueDictionary[int, Weight]" = weakref.WeakValueDictionary()


class Estimator(BaseEstimator):
    """Builds a new model at each `fit`. A subclass says what its targets and outputs mean."""

    def __init__(
        self,
        build_fn: Any = None,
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

    @property
    def model(self) -> Any:
        """The build function or model, by SciKeras's name."""
        return self._params.get("model") if self.build_fn is None else self.build_fn

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns the estimator's own parameters and the further ones that it was given."""
        return super().get_params(deep) | self._params

    def set_params(self, **params: Any) -> Any:
        """Sets parameters of the estimator, the build function, `compile` or `fit`, by name."""
        own = {name: params.pop(name) for name in _OWN_PARAMETERS if name in params}
        # `model` and `build_fn` name one thing, so a search may replace either with the other.
        if self.build_fn is None and own.get("build_fn") is not None:
            self._params = {name: value for name, value in self._params.items() if name != "model"}
        if callable(params.get("model")) and not takes(self.build_fn, "model"):
            own.setdefault("build_fn", None)
        super().set_params(**own)
        if new := params.keys() - self._params.keys() - {"model"}:
            Recipe(self.get_params(deep=False) | params).check_names(new)
        self._params = self._params | params
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Any:
        """Builds a new model and trains it. `options` go to `Model.fit`."""
        recipe = Recipe(self.get_params(deep=False))
        recipe.check_names(self._params)
        # A fit that fails must not leave an untrained model that passes for the last one.
        self.__dict__.pop("history_", None)
        given, self._target_columns = X, frames.column_names(y) or []
        X, y = validate_data(self, X, y, allow_nd=True, multi_output=True)
        y = y.toarray() if hasattr(y, "toarray") else y
        outputs, meta = self._learn_targets(y)
        meta |= {"n_features_in_": X.shape[1], "X_shape_": X.shape, "X_dtype_": X.dtype}
        meta |= {"n_outputs_expected_": 1, "y_ndim_": y.ndim, "y_dtype_": y.dtype}
        facts = {"input_shape": X.shape[1:], "n_outputs": outputs, "meta": meta}
        with self._seeded():
            self.model_ = recipe.build(facts)
            self._inspect_model(X[:1], self.model_.predict(X[:1], verbose=0))
            settings = options_for("fit", self.get_params(deep=False)) | options
            if sample_weight is not None:
                settings["sample_weight"] = sample_weight
            self._train(_with_names(X, given), y, settings)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def _learn_targets(self, y: NDArray[Any]) -> tuple[int, dict[str, Any]]:
        """Records what `y` is like, and returns `n_outputs` and `meta` for the build function."""
        raise NotImplementedError

    def _strata(self, y: NDArray[Any], share: float, shuffles: bool) -> NDArray[np.intp]:
        """Numbers the kinds of row, of which `validation_split` holds out the same share each."""
        raise NotImplementedError

    def _targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return y.astype(np.float32)

    def _inspect_model(self, sample: Any, output: Any) -> None:
        """Learns what the new model's output means."""

    def _translated(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings

    def _seeded(self) -> contextlib.AbstractContextManager[None]:
        if self.random_state is None:
            return contextlib.nullcontext()
        return own_seeds(int(check_random_state(self.random_state).randint(2**31)))

    def _train(self, X: Any, y: NDArray[Any], settings: dict[str, Any]) -> None:
        trainable = self.model_.trainable_weights
        if any(id(weight) in _trained_weights for weight in trainable):
            raise ValueError(
                "The build function returned layers that an earlier `fit` has trained, so they "
                "have seen rows that may now be held out. Make or load them inside the function, "
                "or pass them as a parameter of the estimator."
            )
        weights = _checked_weights(settings.pop("sample_weight", None), len(X))
        data: Any = (X, self._targets(y), weights)
        share, validation = settings.pop("validation_split", 0), settings.get("validation_data")
        if isinstance(validation, tuple | list):
            held_x, held_y, *rest = validation
            held_y = self._targets(
                np.asarray(frames.in_known_order(held_y, [self._target_columns]))
            )
            settings["validation_data"] = (self._checked(held_x), held_y, *rest)
        elif share and validation is None:
            held = self._held_out(y, weights, share, settings.get("shuffle", True))
            data, settings["validation_data"] = (
                tuple(None if part is None else part[rows] for part in data)
                for rows in (~held, held)
            )
        _trained_weights.update({id(weight): weight for weight in trainable})
        settings = self._translated(settings)
        self.history_ = self.model_.fit(data[0], data[1], sample_weight=data[2], **settings).history

    def _held_out(
        self, y: NDArray[Any], weights: Any, share: float, shuffles: bool
    ) -> NDArray[np.bool_]:
        share = check_number(share, "validation_split", 0, 1)
        strata = self._strata(y, share, shuffles)
        if weights is not None and shuffles:
            # Rows that count for nothing must not stand in for their class on either side.
            strata = np.where(weights == 0, 0, strata + 1)
        rows = np.arange(len(y))
        order = np.random.default_rng(draw_seed()).permutation(rows) if shuffles else rows[::-1]
        held = held_out_rows(rows, strata, share, order)
        if share == 1 or not held.any():
            raise ValueError(
                f"`validation_split={share}` cannot divide these {len(y)} rows. It must be less "
                "than 1, and some class needs two rows."
            )
        return held

    def _checked(self, X: Any) -> Any:
        # As for a model, columns go by name, where scikit-learn would refuse another order.
        names, known = list(getattr(X, "columns", ())), list(getattr(self, "feature_names_in_", ()))
        if known and names != known and set(known) <= set(names):
            X = X[known]
        return _with_names(validate_data(self, X, allow_nd=True, reset=False), X)

    def _outputs(self, X: Any, options: dict[str, Any]) -> NDArray[np.float64]:
        check_is_fitted(self)
        options = {"verbose": 0} | options_for("predict", self.get_params(deep=False)) | options
        return np.asarray(self.model_.predict(self._checked(X), **options), np.float64)


def _with_names(numbers: NDArray[Any], given: Any) -> Any:
    """A DataFrame's numbers under its column names, which the model and adapted layers go by."""
    if not frames.column_names(given):
        return numbers
    return type(given)(numbers, columns=given.columns, copy=False)


def _checked_weights(sample_weight: Any, count: int) -> Any:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (count,) or not weights.any():
        raise ValueError(
            f"sample_weight needs {count} weights that are not all zero, "
            f"but got the shape {weights.shape} with {np.count_nonzero(weights)} non-zero."
        )
    return weights

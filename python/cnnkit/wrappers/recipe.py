"""An estimator's parameters, each sent to the build function, `compile`, `fit` or `predict`."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cnnkit import losses, metrics, optimizers
from cnnkit._arguments import suggestion
from cnnkit._seeds import draw_seed, own_seeds
from cnnkit.layers import Layer
from cnnkit.models import Model


def _names(method: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(method).parameters) - {"self", "x", "y", "unknown"}


_OPTIONS = {"fit": _names(Model.fit), "predict": _names(Model.predict)}
_COMPILE_OPTIONS = _names(Model.compile)
#: The options that stand for objects, each with what finds one by its name.
_FAMILIES = {"optimizer": optimizers.get, "loss": losses.get, "metrics": metrics.get}
_ROUTES = ("model", "callbacks", *_OPTIONS, *_FAMILIES)


def takes(function: Any, name: str) -> bool:
    """Whether a build function accepts an argument of this name."""
    declared = _declared_by(function)
    return name in declared or any(each.kind == each.VAR_KEYWORD for each in declared.values())


def options_for(method: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for "fit" or "predict" among an estimator's parameters."""
    shared = _OPTIONS["fit"] if method == "fit" else {"batch_size"}
    options = {name: value for name, value in params.items() if name in shared}
    options |= _routed(params, method)
    settings = _routed(params, "callbacks") if method == "fit" else {}
    if settings or options.get("callbacks") is not None:
        made = _made("callbacks", options.get("callbacks"), settings)
        options["callbacks"] = list(made.values()) if isinstance(made, dict) else made
    return options


class Recipe:
    """How to make a model, read from the result of an estimator's `get_params`."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._params = dict(params)
        self._source = self._params.pop("build_fn")
        if self._source is None:
            self._source = self._params.pop("model", None)
        elif self._params.get("model") is not None and not takes(self._source, "model"):
            raise ValueError("Give `model` or `build_fn`, which is the first argument, not both.")
        if not callable(self._source):
            raise TypeError(
                f"`model` must be a model, or a function that returns a new one, "
                f"but got {self._source!r}."
            )
        self._declared = _declared_by(self._source)
        self._required = {name for name, p in self._declared.items() if p.default is p.empty}

    def check_names(self, names: Iterable[str]) -> None:
        """Raises for a name that nothing would receive."""
        known = {"model", *self._declared, *_OPTIONS["fit"], *_COMPILE_OPTIONS}
        known |= {f"model__{name}" for name in self._declared}
        known |= {f"{method}__{name}" for method in _OPTIONS for name in _OPTIONS[method]}
        # These are handed whatever they are given, and refuse it themselves.
        open_routes = {"callbacks", *_FAMILIES}
        for name in names:
            route = _route(name)
            is_open = takes(self._source, name) or "params" in self._required
            if name in known or route in open_routes or (is_open and route not in _OPTIONS):
                continue
            raise ValueError(
                f"{name!r} is a parameter of neither the build function, `compile` nor `fit`."
                f"{suggestion(name, known)} The build function has {list(self._declared)}."
            )

    def build(self, facts: Mapping[str, Any]) -> Model:
        """A new compiled model. `facts` go to those parameters that have no default."""
        source, arguments = self._source, self._arguments(facts)
        model = _fresh(source) if isinstance(source, Model) else source(**arguments)
        if isinstance(model, Model) and not (model.compiled and "compile_kwargs" in arguments):
            self._compile(model, arguments)
        if not isinstance(model, Model) or not model.compiled:
            raise TypeError(
                f"The estimator needs a compiled model, or a model and `loss`, but got {model!r}."
            )
        return model

    def _arguments(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        not_passed = {"random_state", *_OPTIONS["fit"]}
        given = {
            name: value
            for name, value in self._params.items()
            if name in self._declared
            or (takes(self._source, name) and not _route(name) and name not in not_passed)
        } | _routed(self._params, "model")
        arguments = {name: _fresh(value) for name, value in given.items()}
        # Functions written for SciKeras may give these two the default None.
        optional = {name for name, each in self._declared.items() if each.default is None}
        required = self._required | (optional & {"meta", "compile_kwargs"})
        offered = {**facts, "params": dict(self._params)}
        if "compile_kwargs" in required:
            offered["compile_kwargs"] = self._compile_options({}, {})
        return {name: offered[name] for name in required & offered.keys()} | arguments

    def _compile(self, model: Model, arguments: Mapping[str, Any]) -> None:
        """Applies the options that the build function did not get, over any that it chose."""
        if model.compile_state.objective is None:
            if self._params.get("loss") is not None:
                model.compile(**self._compile_options({}, {}))
            return
        chosen = {"optimizer": model.optimizer, **model.compile_state.objective.arguments}
        options = self._compile_options(chosen, arguments)
        if any(value is not chosen.get(name) for name, value in options.items()):
            model.compile(**options)

    def _compile_options(
        self, chosen: Mapping[str, Any], passed: Mapping[str, Any]
    ) -> dict[str, Any]:
        options = {"optimizer": "rmsprop", "loss": None, "metrics": None, **chosen}
        for name in sorted(_COMPILE_OPTIONS - passed.keys()):
            given = self._params.get(name)
            if given is not None and not _only_names(name, given, options.get(name)):
                options[name] = _fresh(given)
        for name in _FAMILIES:
            if (settings := _routed(self._params, name)) or options[name] is not chosen.get(name):
                options[name] = _made(name, options[name], settings)
        return options | {"optimizer": optimizers.get(options["optimizer"])}


def _declared_by(function: Any) -> Mapping[str, inspect.Parameter]:
    is_function = callable(function) and not isinstance(function, Layer)
    return inspect.signature(function).parameters if is_function else {}


def _route(name: str) -> str | None:
    prefix, _, rest = name.partition("__")
    return prefix if rest and prefix in _ROUTES else None


def _routed(params: Mapping[str, Any], prefix: object) -> dict[str, Any]:
    start = f"{prefix}__"
    return {key.removeprefix(start): item for key, item in params.items() if key.startswith(start)}


def _fresh(value: Any) -> Any:
    """A copy of whatever training changes, since each `fit` must start from the same place."""
    if type(value) in (list, tuple) and any(isinstance(item, Layer) for item in value):
        return type(value)(map(_fresh, value))
    if not isinstance(value, Layer | optimizers.Optimizer):
        return value
    # The first copy of a model draws one seed more than later ones do.
    with own_seeds(draw_seed()):
        value = copy.deepcopy(value)
    if isinstance(value, Model):
        value.training_state.shuffle_seed = None
    return value


def _only_names(family: str, given: Any, chosen: Any) -> bool:
    """Whether `given` is just the name or class of `chosen`, whose settings then stay."""
    if family not in ("optimizer", "loss") or not isinstance(given, str | type):
        return False
    if chosen is None or isinstance(chosen, list | tuple | dict):
        return False
    first, second = (getattr(each, "fn", each) for each in map(_FAMILIES[family], (given, chosen)))
    return first is second or (type(first) is type(second) and not inspect.isroutine(first))


def _made(family: str, given: Any, settings: Mapping[str, Any]) -> Any:
    """The object that a name, class or object stands for with `settings`, or a nest of them."""
    if isinstance(given, list | tuple | dict) and "class_name" not in given:
        items = given if isinstance(given, dict) else dict(enumerate(given))
        keys = set(map(str, items))
        shared = {key: item for key, item in settings.items() if key.split("__")[0] not in keys}
        made = {
            key: _made(family, item, shared | _routed(settings, key)) for key, item in items.items()
        }
        return made if isinstance(given, dict) else list(made.values())
    if isinstance(given, type):
        return given(**settings)
    if not settings:
        return given
    if given is not None and family in _FAMILIES:
        given = _FAMILIES[family](given)
    if hasattr(given, "get_config"):
        return type(given).from_config(given.get_config() | settings)
    if family == "loss" and given is not None:
        return losses.LossFunctionWrapper(given, **settings)
    raise ValueError(
        f"`{family}__{next(iter(settings))}` needs a class in `{family}`, but got {given!r}."
    )

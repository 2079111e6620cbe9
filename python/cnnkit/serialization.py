"""Objects to and from Keras 3's JSON configs.

A name in a config is looked up among the user's custom objects and cnnkit's public names. Nothing
is ever imported because a config names it.
"""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, TypeVar

import numpy as np

from cnnkit._arguments import suggestion
from cnnkit._naming import snake_case

Registered = TypeVar("Registered")
CustomObjects = Mapping[str, Any] | None

# The modules whose `__all__` a config may name, under Keras's names for them.
_FAMILIES = (
    "layers",
    "models",
    "activations",
    "initializers",
    "regularizers",
    "constraints",
    "losses",
    "metrics",
    "optimizers.schedules",
    "optimizers",
)
_FUNCTION_FAMILIES = ("activations", "losses", "metrics")

_registered: dict[str, Any] = {}
_scoped: ContextVar[CustomObjects] = ContextVar("custom_objects", default=None)
_shared: ContextVar[dict[int, Any] | None] = ContextVar("shared_objects", default=None)
_live: ContextVar[dict[str, Any] | None] = ContextVar("live_objects", default=None)


class Configurable:
    """An object that keeps each argument of its constructor in an attribute of the same name."""

    #: Keras options that cnnkit lacks, each with the value at which it does nothing.
    _neutral_options: ClassVar[Mapping[str, Any]] = {}

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes a like object."""
        names = constructor_arguments(type(self))
        missing = [name for name in names if not hasattr(self, name)]
        if missing:
            raise NotImplementedError(
                f"{type(self).__name__} needs a `get_config`, or attributes named {missing}."
            )
        return {name: serialize_keras_object(getattr(self, name)) for name in names}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Any:
        """Makes an object from the result of `get_config`."""
        return cls(**cls._without_neutral_options(config))

    @classmethod
    def _without_neutral_options(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        for name, neutral in cls._neutral_options.items():
            if options.get(name, neutral) != neutral:
                raise ValueError(
                    f"{cls.__name__} supports only `{name}={neutral!r}`, but got {options[name]!r}."
                )
        return {name: value for name, value in options.items() if name not in cls._neutral_options}


@functools.lru_cache(maxsize=512)
def parameter_names(method: Any) -> tuple[str, ...]:
    """The names that a method takes after `self`, with "**" if it takes any other."""
    _, *parameters = inspect.signature(method).parameters.values()
    return tuple(
        "**" if each.kind is each.VAR_KEYWORD else each.name
        for each in parameters
        if each.kind is not each.VAR_POSITIONAL
    )


def constructor_arguments(cls: Any) -> tuple[str, ...]:
    """The named parameters of a class's `__init__`."""
    return tuple(name for name in parameter_names(cls.__init__) if name != "**")


def is_built_in(definition: Any) -> bool:
    """Whether a class or function is cnnkit's own."""
    return str(getattr(definition, "__module__", "")).startswith("cnnkit.")


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[Registered], Registered]:
    """A decorator that lets configs name a class or function without `custom_objects`."""

    def register(definition: Any) -> Any:
        if inspect.isclass(definition) and not hasattr(definition, "get_config"):
            raise ValueError(f"{definition.__name__} needs a `get_config` to be registered.")
        _registered[f"{package}>{name or definition.__name__}"] = definition
        return definition

    return register


def get_custom_objects() -> dict[str, Any]:
    """The live dict of registered classes and functions."""
    return _registered


def knows_custom_objects() -> bool:
    """Whether a config could name any class or function of the user's here."""
    return bool(_registered or _scoped.get())


def get_registered_name(definition: Any) -> str:
    """The name under which a class or function is saved."""
    live = _live.get()
    if live is not None and not is_built_in(definition):
        name = f"live>{id(definition)}"
        live[name] = definition
        return name
    names = (name for name, each in _registered.items() if each is definition)
    return next(names, definition.__name__)


def get_registered_object(name: str, custom_objects: CustomObjects = None) -> Any:
    """The user's class or function of this name, or None."""
    tables = (custom_objects, _live.get(), _scoped.get(), _registered)
    return next((table[name] for table in tables if table and name in table), None)


@contextlib.contextmanager
def custom_object_scope(custom_objects: CustomObjects) -> Iterator[None]:
    """Makes these classes and functions known by name inside a `with` block."""
    token = _scoped.set({**(_scoped.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _scoped.reset(token)


@contextlib.contextmanager
def trusting_live_objects() -> Iterator[dict[str, Any]]:
    """Inside, a config may hold any class or function. They gather, by name, in the dict given."""
    live: dict[str, Any] = {}
    token = _live.set(live)
    try:
        yield live
    finally:
        _live.reset(token)


@contextlib.contextmanager
def sharing_scope() -> Iterator[dict[int, Any]]:
    """Inside, a layer that a config holds twice is marked when written and made once when read."""
    outer = _shared.get()
    shared = {} if outer is None else outer
    token = _shared.set(shared)
    try:
        yield shared
    finally:
        _shared.reset(token)


@functools.cache
def _built_ins(family: str) -> dict[str, Any]:
    module = importlib.import_module(f"cnnkit.{family}")
    found: dict[str, Any] = {}
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.isclass(member):
            if hasattr(member, "from_config"):
                found[name] = member
                found.setdefault(snake_case(name), member)
        elif family in _FUNCTION_FAMILIES and inspect.isfunction(member):
            found[name] = member
    return {
        name: each
        for name, each in found.items()
        if name not in ("get", "serialize", "deserialize")
    }


def _family_of(module: Any) -> str | None:
    path = f"{module}.".replace(".src.", ".").partition(".")[2]
    return next((family for family in _FAMILIES if path.startswith(f"{family}.")), None)


def _look_up(name: str, families: tuple[str, ...], registered_name: str | None = None) -> Any:
    custom = get_registered_object(registered_name or name) or get_registered_object(name)
    if custom is not None:
        return custom
    for family in families:
        if name in _built_ins(family):
            return _built_ins(family)[name]
    known = [each for family in families for each in _built_ins(family)]
    where = f" among cnnkit's {families[0]}" if 0 < len(families) <= 2 else ""
    raise ValueError(
        f"Unknown name {registered_name or name!r}{where}.{suggestion(name, known)} If it is your "
        "own, pass it in `custom_objects` or decorate it with `saving.register_keras_serializable`."
    )


def serialize_keras_object(item: Any) -> Any:
    """The JSON-ready config of a layer, loss, optimizer or the like, or of a nest of them."""
    if item is None or isinstance(item, str | bool | int | float):
        return item.item() if isinstance(item, np.generic) else item
    if isinstance(item, np.generic):
        return item.item()
    if isinstance(item, np.ndarray):
        values = {"value": item.tolist(), "dtype": item.dtype.name}
        return {"class_name": "__numpy__", "config": values}
    if isinstance(item, list | tuple):
        items = [serialize_keras_object(each) for each in item]
        return items if isinstance(item, list) else tuple(items)
    if isinstance(item, dict):
        return {key: serialize_keras_object(each) for key, each in item.items()}
    if isinstance(item, slice):
        bounds = {"start": item.start, "stop": item.stop, "step": item.step}
        return {"class_name": "__slice__", "config": serialize_keras_object(bounds)}
    if item is Ellipsis:
        return {"class_name": "__ellipsis__", "config": {}}
    if inspect.isfunction(item):
        return _serialize_function(item)
    if not hasattr(item, "get_config"):
        raise TypeError(f"Cannot put {item!r} in a config, since it has no `get_config`.")
    return _serialize_instance(item)


def _serialize_function(function: Any) -> dict[str, Any]:
    if function.__name__ == "<lambda>" and _live.get() is None:
        raise ValueError(
            "A config holds no code, so it cannot hold a Python lambda. Use a named function, and "
            "decorate it with `saving.register_keras_serializable()`."
        )
    family = _family_of(function.__module__) if is_built_in(function) else None
    name = get_registered_name(function)
    return {
        "module": f"keras.{family}" if family else "builtins",
        "class_name": "function",
        "config": name,
        "registered_name": name if family else "function",
    }


def _serialize_instance(item: Any) -> dict[str, Any]:
    cls = type(item)
    family = _family_of(cls.__module__) if is_built_in(cls) else None
    module = getattr(cls, "_keras_module", f"keras.{family}") if family else None
    is_public = module is not None and ".src." not in module
    entry = {
        "module": module,
        "class_name": cls.__name__,
        "config": serialize_keras_object(item.get_config()),
        "registered_name": None if is_public else get_registered_name(cls),
    }
    build_config = item.get_build_config() if hasattr(item, "get_build_config") else None
    if build_config is not None:
        entry["build_config"] = serialize_keras_object(build_config)
    return entry


def deserialize_keras_object(config: Any, custom_objects: CustomObjects = None) -> Any:
    """The inverse of `serialize_keras_object`."""
    with custom_object_scope(custom_objects):
        return _deserialize(config, _FAMILIES)


_PLAIN_READERS: dict[str, Callable[[Any], Any]] = {
    "__numpy__": lambda config: np.array(config["value"], dtype=config["dtype"]),
    "__tensor__": lambda config: np.array(config["value"], dtype=config["dtype"]),
    "__tuple__": lambda config: tuple(_deserialize(config["value"], _FAMILIES)),
    "__slice__": lambda config: slice(config["start"], config["stop"], config["step"]),
    "__ellipsis__": lambda config: Ellipsis,
    "DTypePolicy": lambda config: config["name"],
    "FloatDTypePolicy": lambda config: config["name"],
    "Policy": lambda config: config["name"],
}


def _deserialize(config: Any, families: tuple[str, ...]) -> Any:
    if isinstance(config, list | tuple):
        return type(config)(_deserialize(each, families) for each in config)
    if not isinstance(config, dict):
        return config
    if "class_name" not in config or "config" not in config:
        return {key: _deserialize(each, families) for key, each in config.items()}
    name, options = config["class_name"], config["config"]
    if name in _PLAIN_READERS:
        return _PLAIN_READERS[name](options)
    if name == "__lambda__":
        raise ValueError("The config holds a Python lambda's code, which cnnkit never runs.")
    family = _family_of(config.get("module"))
    if family and families == _FAMILIES:
        families = (family,)
    if name == "function":
        return _look_up(options, families)

    registered_name = config.get("registered_name")
    if registered_name and ">" in registered_name:
        # A user's class must never turn into the built-in one that shares its name.
        families = ()
    shared, identity = _shared.get(), config.get("shared_object_id")
    if shared is not None and identity in shared:
        return shared[identity]
    made = _look_up(name, families, registered_name).from_config(_read_plain_values(options))
    if config.get("build_config") and hasattr(made, "build_from_config"):
        made.build_from_config(_read_plain_values(config["build_config"]))
    if shared is not None and identity is not None:
        shared[identity] = made
    return made


def _read_plain_values(options: Any) -> Any:
    """Decodes tuples and arrays. As in Keras, nested objects are left to `from_config`."""
    if not isinstance(options, dict):
        raise ValueError(f"Expected an object's config to be a dict, but got {options!r}.")
    return {
        key: _deserialize(each, _FAMILIES)
        if isinstance(each, dict) and each.get("class_name") in _PLAIN_READERS
        else each
        for key, each in options.items()
    }


def resolve(identifier: Any, family: str, custom_objects: CustomObjects = None) -> Any:
    """The object of `family` (such as "initializers") that a name, config or class stands for.

    None, functions and instances come back as they are.
    """
    families = ("layers", "models") if family in ("layers", "models") else (family,)
    with custom_object_scope(custom_objects):
        if isinstance(identifier, str):
            identifier = _look_up(identifier, families)
        elif isinstance(identifier, dict) and "class_name" in identifier:
            identifier = _deserialize({"config": {}, **identifier}, families)
    if inspect.isclass(identifier):
        return identifier()
    if identifier is None or callable(identifier) or hasattr(identifier, "get_config"):
        return identifier
    raise ValueError(
        f"Expected one of cnnkit's {family} as a name, config or object, but got {identifier!r}."
    )

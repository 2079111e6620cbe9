"""Objects whose config is the arguments of their constructor."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from cnnkit.serialization import serialize_keras_object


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

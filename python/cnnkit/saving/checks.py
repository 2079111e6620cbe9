"""Finding out, before a file is written, that a user's classes could not be made from it."""

import inspect
from collections.abc import Mapping
from typing import Any

from cnnkit._warnings import warn
from cnnkit.layers.layer import COMMON_KEYS, Layer
from cnnkit.network import Network, graph_config, graph_of
from cnnkit.serialization import is_built_in


def check_names(definitions: Mapping[str, set[Any]]) -> None:
    """Warns of classes or functions that share a name. They may yet be copies of one another."""
    if shared := [name for name, each in definitions.items() if len(each) > 1]:
        warn(
            f"Several classes or functions are named {shared[0]!r}, and `load_model` will take one "
            "for all. If they differ, give each its own name with `register_keras_serializable`."
        )


def check_constructor(layer: Layer, entry: dict[str, Any]) -> None:
    """Raises if the layer's constructor would not accept its config."""
    cls, options = type(layer), entry["config"]
    if is_built_in(cls.__init__) or not is_built_in(cls.from_config):
        return
    if isinstance(layer, Network) and layer.is_sequential and not cls._records_arguments():
        return
    signature = inspect.signature(cls.__init__)
    names = options.keys() - (COMMON_KEYS - signature.parameters.keys())
    if graph_of(layer) and graph_config.holds_graph(options):
        names = names - graph_config.GRAPH_KEYS | {"inputs", "outputs"}
    try:
        signature.bind(layer, **dict.fromkeys(names))
    except TypeError as error:
        raise ValueError(
            f"{cls.__name__} could not be made again from its config ({error}). Have its "
            "`get_config` give its constructor's arguments, or define `from_config`."
        ) from error

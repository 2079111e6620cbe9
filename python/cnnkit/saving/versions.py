"""Configs from any version of Keras, as cnnkit can read them."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from cnnkit import layers
from cnnkit._warnings import warn
from cnnkit.layers.noise import RandomLayer
from cnnkit.network import op_config
from cnnkit.saving import keras2
from cnnkit.serialization import get_registered_object, serialize_keras_object

Entry = dict[str, Any]

_OTHER_DTYPES = re.compile(r"mixed_float16|b?float16|float64|u?int\d+|bool")


def numbers(version: str | None) -> keras2.Version:
    """ "2.4.0-tf" gives (2, 4, 0), and None gives ()."""
    return tuple(map(int, re.findall(r"\d+", str(version))[:3]))


def refuse_newer(version: str | None) -> None:
    """Raises for a Keras whose files cnnkit cannot know."""
    if numbers(version) >= (4,):
        raise ValueError(f"It comes from Keras {version}, and cnnkit reads 2.0 to 3.x.")


def upgrade(entry: Entry, version: str | None = None) -> Entry:
    """A model's config, from any version of Keras, as cnnkit would write it."""
    if "cnnkit_version" in entry:
        return entry
    version = version or entry.get("keras_version")
    refuse_newer(version)
    if keras2.is_old(layer_entries(entry), numbers(version)):
        entry = keras2.upgrade(entry)
    elif numbers(version) < (3, 16):
        _upgrade_random_layers(entry)
    if numbers(version) >= (3,):
        _name_operations(entry)
    _respell_calls(entry)
    _use_float32(entry)
    return entry


def inner_entries(entry: Mapping[str, Any]) -> list[Entry]:
    """The entries of a graph's or a stack's layers, in the config of any version."""
    options = entry.get("config")
    inner = options.get("layers") if isinstance(options, dict) else options
    return [
        each
        for each in (inner if isinstance(inner, list) else ())
        if isinstance(each, dict)
        and isinstance(each.get("class_name"), str)
        and isinstance(each.get("config"), dict | list)
    ]


def layer_entries(entry: Entry) -> list[Entry]:
    """A model's entry and those of the layers inside it at any depth, outermost first."""
    return [entry, *(found for each in inner_entries(entry) for found in layer_entries(each))]


def _name_operations(model: Entry) -> None:
    """Keras 3's `.h5` files do not say which entries are ops. Only layers can be frozen."""
    for entry in layer_entries(model):
        operation = op_config.operation_named(entry["class_name"])
        if (
            operation
            and "module" not in entry
            and "inbound_nodes" in entry
            and "trainable" not in entry["config"]
            and not get_registered_object(entry["class_name"])
        ):
            entry["module"] = operation.keras_module


def _respell_calls(model: Entry) -> None:
    """Two of Keras's ops read their arguments otherwise than cnnkit's functions."""
    for entry in filter(op_config.is_operation, layer_entries(model)):
        for call in entry["inbound_nodes"]:
            args = call["args"]
            if entry["class_name"] == "BatchNorm":
                call["kwargs"].update(zip(("offset", "scale"), args[3:], strict=False))
                del args[3:]
            key = args[1] if entry["class_name"] == "GetItem" else None
            # It stands for `x[0, 1]`, and not for `x[[0, 1]]`.
            if isinstance(key, list) and all(isinstance(each, int) for each in key):
                key.append(serialize_keras_object(Ellipsis))


def _use_float32(model: Entry) -> None:
    """The weights of a layer with another dtype are the same numbers."""
    found = set()
    for entry in layer_entries(model):
        dtype = entry["config"].get("dtype")
        name = dtype.get("config", {}).get("name") if isinstance(dtype, dict) else dtype
        is_layer = entry["class_name"] != "InputLayer" and not op_config.is_operation(entry)
        if is_layer and _OTHER_DTYPES.fullmatch(str(name)):
            entry["config"]["dtype"] = "float32"
            found.update([name] if "float" in name else [])
    if found:
        warn(
            f"The model was saved with the dtype {' and '.join(sorted(found))}, and will compute "
            "in float32."
        )


def upgrade_compile_config(config: Entry) -> Entry:
    """The arguments of `compile`, from any version of Keras."""
    optimizer = config.get("optimizer")
    # Only float16 needs the optimizer that scales the loss.
    if isinstance(optimizer, dict) and "LossScaleOptimizer" in optimizer.get("class_name", ""):
        config = config | {"optimizer": optimizer["config"]["inner_optimizer"]}
    return keras2.upgrade_compile_config(config)


def _upgrade_random_layers(model: Entry) -> None:
    """Before 3.16, Keras stored a layer's default for `training` in each call, and overrode it."""
    calls = []
    for entry in layer_entries(model):
        kind = getattr(layers, str(entry.get("class_name")), None)
        if isinstance(kind, type) and issubclass(kind, RandomLayer):
            default = inspect.signature(kind.call).parameters["training"].default
            calls += [(call["kwargs"], default) for call in entry.get("inbound_nodes", ())]
            if kind is layers.RandomRotation:
                # An option that it never used.
                entry["config"].pop("value_range", None)
    # JSON names no version, but if one call lacks the default, the others have it by choice.
    if all("training" in keywords for keywords, _ in calls):
        for keywords, default in calls:
            if keywords["training"] is default:
                del keywords["training"]

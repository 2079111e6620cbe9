"""Configs from any version of Keras, and from cnnkit 0.1, as today's cnnkit reads them."""

import inspect
import re
from typing import Any

from cnnkit import _tree, layers
from cnnkit._sharing import dicts_in
from cnnkit._warnings import warn
from cnnkit.layers.noise import RandomLayer
from cnnkit.network import graph_config, op_config
from cnnkit.saving import keras2
from cnnkit.saving.dialect import Dialect, Version
from cnnkit.saving.entries import Entry, is_object, is_registered, layer_entries
from cnnkit.serialization import get_registered_object, serialize_keras_object

_COMPILE_HINTS = ("run_eagerly", "steps_per_execution", "jit_compile")
_CHOSEN_ACCURACIES = ("binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy")
_OTHER_DTYPES = re.compile(r"mixed_float16|b?float16|float64|u?int\d+|bool")
#: The ops that only move the elements of their operand, or pick by it.
_WITHOUT_ARITHMETIC = re.compile(
    "GetItem|Reshape|Squeeze|ExpandDims|Transpose|Take.*|OneHot|Cast|.*Like"
)


def numbers(version: str | None) -> Version:
    """ "2.4.0-tf" gives (2, 4, 0), and None gives ()."""
    return tuple(map(int, re.findall(r"\d+", str(version))[:3]))


def refuse_newer(version: str | None) -> None:
    """Raises for a Keras whose files cnnkit cannot know."""
    if numbers(version) >= (4,):
        raise ValueError(f"It comes from Keras {version}, and cnnkit reads 2.0 to 3.x.")


def dialect(version: str | None, is_listed: bool = False) -> Dialect:
    """The habits of the Keras that wrote a file."""
    return keras2.dialect(numbers(version), is_listed) or Dialect(numbers(version), is_listed)


def upgrade(entry: Entry, version: str | None = None) -> Entry:
    """A model's config, from any version of Keras, as cnnkit would write it."""
    if "cnnkit_version" in entry:
        return without_dtypes(entry) if numbers(entry["cnnkit_version"]) < (0, 2) else entry
    version = version or entry.get("keras_version")
    refuse_newer(version)
    if upgraded := dialect(version).upgraded(entry):
        entry = upgraded
    elif numbers(version) < (3, 16):
        _upgrade_random_layers(entry)
    if numbers(version) >= (3,):
        _name_operations(entry)
    _respell_calls(entry)
    _use_float32(entry)
    return entry


def without_dtypes(model: Entry) -> Entry:
    """The config of a model from cnnkit 0.1, which read and computed all numbers as float32."""
    for entry in layer_entries(model):
        if entry["class_name"] == "InputLayer":
            entry["config"]["dtype"] = "float32"
        elif graph_config.holds_graph(entry["config"]):
            _compute_in_floats(entry["config"], is_inner=entry is not model)
    return model


def _compute_in_floats(graph: Entry, is_inner: bool) -> None:
    """Marks the ops, since casts between them would change the order of the layers' weights."""
    users = [
        each
        for each in graph["layers"]
        if not (op_config.is_operation(each) and _WITHOUT_ARITHMETIC.fullmatch(each["class_name"]))
    ]
    in_calls, ends = graph_config.histories(graph | {"layers": users})
    used = {name for name, *_ in in_calls + ends * is_inner}
    for entry in filter(op_config.is_operation, graph["layers"]):
        entry["gives_floats"] = entry["name"] in used
        if entry["name"] in used and "int" in str(entry["config"].get("dtype")):
            # A cast dropped the fraction, and never wrapped.
            entry["config"]["dtype"] = "int64"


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


def upgrade_compile_config(config: Entry, version: str | None) -> Entry:
    """The arguments of `compile`, from any version of Keras. A user's own keys stay."""
    config = {name: each for name, each in config.items() if name not in _COMPILE_HINTS}
    optimizer = config.get("optimizer")
    # Only float16 needs the optimizer that scales the loss.
    if isinstance(optimizer, dict) and "LossScaleOptimizer" in optimizer.get("class_name", ""):
        config["optimizer"] = optimizer["config"]["inner_optimizer"]
    if str(optimizer).lower() == "adadelta":
        # A name stands for Keras's defaults, and cnnkit's rate is another.
        config["optimizer"] = {"class_name": "Adadelta", "config": {"learning_rate": 0.001}}
    dialect(version).upgrade_compile_config(config)
    for entry in filter(is_object, dicts_in(config)):
        if not is_registered(entry) and not entry["class_name"].endswith("Wrapper"):
            entry["config"].pop("fn", None)
    for name in config.keys() & {"metrics", "weighted_metrics"}:
        config[name] = _tree.map_structure(_metric, config[name], is_object)
    return config


def _metric(item: Any) -> Any:
    """A metric that was given by name may be stored as the function that Keras chose for it."""
    if not is_object(item) or item["class_name"] != "MeanMetricWrapper":
        return item
    options = item["config"]
    if not isinstance(options["fn"], str) or options.keys() - {"name", "dtype", "fn"}:
        return item
    if options["fn"] in _CHOSEN_ACCURACIES and not options["name"].endswith(options["fn"]):
        return "accuracy"
    return options["name"] if options["name"] in ("mae", "mse", "mape", "msle") else options["fn"]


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

"""All that differs between versions of Keras, from 2.0 on. Older configs are rewritten as 3's."""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

from cnnkit import _tree, layers, ops, optimizers
from cnnkit.layers.convolution import Conv, ConvTranspose
from cnnkit.layers.noise import RandomLayer
from cnnkit.ops.operation import OPERATIONS
from cnnkit.ops.recording import record
from cnnkit.ops.weight import Weight
from cnnkit.serialization import constructor_arguments, get_registered_object

Entry = dict[str, Any]

_MODELS = ("Functional", "Model", "Sequential")
_KERAS_1_KEYS = {"W_regularizer", "border_mode", "dim_ordering", "nb_filter"}
# Options that later versions dropped, with the value at which each does nothing.
_DROPPED: dict[str, dict[str, Any]] = {
    "BatchNormalization": {"virtual_batch_size": None, "adjustment": None, "fused": None},
    "Nadam": {"schedule_decay": 0.004},
    **{f"Conv{rank}DTranspose": {"groups": 1} for rank in (1, 2, 3)},
}
_CHOSEN_ACCURACIES = ("binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy")
# TensorFlow's operators between layers, as Keras 3's ops.
_TF_OPERATORS = {
    "__operators__.add": "Add",
    "math.add": "Add",
    "math.subtract": "Subtract",
    "math.multiply": "Multiply",
    "math.truediv": "Divide",
    "math.divide": "Divide",
}


def _numbers(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", str(version))[:3]))


def refuse_newer(version: str | None) -> None:
    """Raises for a Keras whose files cnnkit cannot know."""
    if _numbers(version) >= (4,):
        raise ValueError(f"It comes from Keras {version}, and cnnkit reads 2.0 to 3.x.")


def refuse_keras_1(version: str | None) -> None:
    """Raises for an HDF5 file from before Keras 2, which is when files began to name theirs."""
    if _numbers(version) < (2,):
        raise ValueError(
            "It comes from Keras 1, whose files seldom say how their kernels are ordered and "
            "flipped, so loading could silently go wrong. Open it in Keras 2 and save it again."
        )


def layer_name(name: str) -> str:
    """Keras 2 allowed slashes in names."""
    return name.replace("/", "_")


def pairs_slots(version: str | None, config: Mapping[str, Any] | None) -> bool:
    """Whether the stored optimizer is of the kind that came with Keras 2.11."""
    if version is None or _numbers(version) >= (3,):
        return True
    optimizer = ((config or {}).get("compile_config") or {}).get("optimizer")
    return isinstance(optimizer, dict) and "use_ema" in optimizer["config"]


def slot_owners(
    version: str | None, weights: list[Weight], paths: Mapping[Weight, str]
) -> list[Weight]:
    """The trainable weights in the optimizer's order. Up to 2.0.5, Keras sorted them by name."""
    if version is None or _numbers(version) >= (2, 0, 6):
        return weights
    return sorted(weights, key=lambda weight: paths[weight].split("/", 2)[-1])


def undo_theano(model: Any, arrays: dict[str, Any], paths: Mapping[Weight, str]) -> None:
    """Flips the kernels in `arrays`, since Theano convolves where others correlate."""
    for layer in model._flatten_layers():
        if getattr(layer, "padding", None) == "same" and not _pads_like_theano(layer):
            raise ValueError(
                f"It comes from Theano, whose padding='same' places the windows of {layer.name!r} "
                "differently from TensorFlow's and cnnkit's."
            )
        # Keras itself made up for the flip in depthwise and separable layers.
        if isinstance(layer, Conv | ConvTranspose) and layer.kernel in paths:
            array = arrays[paths[layer.kernel]]
            arrays[paths[layer.kernel]] = array[(slice(None, None, -1),) * (array.ndim - 2)]


def _pads_like_theano(layer: Any) -> bool:
    if not hasattr(layer, "kernel_size"):
        return not hasattr(layer, "pool_size")
    windows = zip(layer.kernel_size, layer.strides, strict=True)
    return all(size == 1 or (size % 2 and stride == 1) for size, stride in windows)


def upgrade(entry: Entry, version: str | None = None) -> Entry:
    """A model's config, from any version of Keras, as Keras 3 would write it."""
    version = version or entry.get("keras_version")
    refuse_newer(version)
    keys = {key for each in _dicts(entry) for key in each}
    if keys & _KERAS_1_KEYS or (version and _numbers(version) < (2,)):
        refuse_keras_1("1")
    is_old = _numbers(version) < (3,) if version else "batch_input_shape" in keys
    if is_old:
        entry = _layer(_plain(entry))
    elif "cnnkit_version" not in entry and _numbers(version) < (3, 16):
        _upgrade_random_layers(entry)
    if entry.get("compile_config"):
        entry["compile_config"] = _compile_config(entry["compile_config"])
    return entry


def _upgrade_random_layers(model: Entry) -> None:
    """Before 3.16, Keras stored a layer's default for `training` in each call, and overrode it."""
    calls = []
    for entry in _dicts(model):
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


def _dicts(item: Any) -> Iterator[Entry]:
    if isinstance(item, dict):
        yield item
    if isinstance(item, dict | list):
        for each in item.values() if isinstance(item, dict) else item:
            yield from _dicts(each)


def _plain(item: Any) -> Any:
    """A copy without Keras 2's encodings of tuples and arrays, or its marks on shared options."""
    if isinstance(item, list):
        return [_plain(each) for each in item]
    if not isinstance(item, dict):
        return item
    if item.get("class_name") in ("__tuple__", "TensorShape") and "items" in item:
        return _plain(item["items"])
    if item.keys() == {"type", "value"}:
        return item["value"]
    copy = {key: _plain(each) for key, each in item.items()}
    options = copy.get("config")
    if isinstance(options, dict) and "shared_object_id" in options:
        copy["shared_object_id"] = options.pop("shared_object_id")
    return copy


def _drop_neutral(entry: Entry) -> None:
    for option, neutral in _DROPPED.get(entry["class_name"], {}).items():
        value = entry["config"].get(option, neutral)
        if value == neutral or (isinstance(value, float) and abs(value - neutral) < 1e-8):
            entry["config"].pop(option, None)


def _layer(entry: Entry) -> Entry:
    kind = entry["class_name"]
    if isinstance(entry["config"], list):
        entry["config"] = {"layers": entry["config"]}
    options = entry["config"]
    for named in (entry, options):
        if named.get("name"):
            named["name"] = layer_name(named["name"])
    if "layers" in options and (kind in _MODELS or "input_layers" in options):
        options["layers"] = [_layer(each) for each in options["layers"]]
        if "input_layers" in options:
            entry["class_name"] = "Functional" if kind in _MODELS else kind
            _upgrade_calls(options)
    elif kind == "TFOpLambda" and options["function"] in _TF_OPERATORS:
        operation = _TF_OPERATORS[options["function"]]
        entry.update(class_name=operation, module=OPERATIONS[operation].keras_module)
        entry["config"] = {"name": options["name"]}
    elif kind in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"):
        raise ValueError(
            f"Layer {options['name']!r} is a {kind}: a TensorFlow function, which cnnkit lacks. "
            "Build the model in Python with `ops`, and use `load_weights`."
        )
    elif kind in layers.__all__ and not get_registered_object(kind):
        _upgrade_options(entry)
    return entry


def _upgrade_options(entry: Entry) -> None:
    kind, options = entry["class_name"], entry["config"]
    _drop_neutral(entry)
    if "data_format" in constructor_arguments(getattr(layers, kind)):
        # Before a layer had the option it was channels last, whatever the global setting.
        options.setdefault("data_format", "channels_last")
    if kind == "BatchNormalization" and len(_tree.flatten(options.get("axis"))) == 1:
        options["axis"] = _tree.flatten(options.get("axis", -1))[0]
    if kind.startswith(("Separable", "Depthwise")):
        # Inherited from the convolution class, and never used.
        for option in ("kernel_initializer", "kernel_regularizer", "kernel_constraint"):
            options.pop(option, None)
    # Which of TensorFlow's generators a random layer drew from.
    options.pop("rng_type", None)
    for option, value in options.items():
        if option.endswith("_initializer") and isinstance(value, dict):
            value["config"].pop("dtype", None)
    if options.get("activation") == "hard_sigmoid":
        graph = record(lambda x: ops.clip(0.2 * x + 0.5, 0, 1), (None,))
        function = {"class_name": "__op_graph__", "config": {"inference": graph}}
        options["activation"] = {"class_name": "Lambda", "config": {"function": function}}
    if kind == "Lambda":
        if options.pop("function_type", None) == "function":
            options["function"] = {"class_name": "function", "config": options["function"]}
        for option in ("module", "output_shape", "output_shape_type", "output_shape_module"):
            options.pop(option, None)


def _is_reference(item: Any) -> bool:
    """Whether `item` is [layer, call, output], with keyword arguments at the end or without."""
    is_short = isinstance(item, list) and len(item) in (3, 4)
    return is_short and isinstance(item[0], str) and isinstance(item[1], int)


def _upgrade_calls(graph: Entry) -> None:
    """Keras 2 lists a call's tensors, each with a copy of the call's keyword arguments."""
    entries = graph["layers"]
    histories: list[list[Any]] = []

    def history(reference: Any) -> list[Any]:
        histories.append([layer_name(reference[0]), reference[1], reference[2]])
        return histories[-1]

    def argument(item: Any) -> Any:
        if not _is_reference(item):
            return item
        if item[0] == "_CONSTANT_VALUE":
            return item[2]
        return {"class_name": "__keras_tensor__", "config": {"keras_history": history(item)}}

    def call(entry: Entry, node: Any) -> Entry:
        last = _tree.flatten(node, _is_reference)[-1]
        keywords = _tree.map_structure(argument, last[3] if last[3:] else {}, _is_reference)
        inputs = _tree.map_structure(argument, node, _is_reference)
        inputs = inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs
        if str(entry.get("module")).startswith("keras.src.ops."):
            return {"args": [inputs, keywords["y"]], "kwargs": {}}
        return {"args": [inputs], "kwargs": keywords}

    for entry in entries:
        entry["inbound_nodes"] = [call(entry, node) for node in entry["inbound_nodes"]]
    between_layers = len(histories)
    for side in ("input_layers", "output_layers"):
        graph[side] = _tree.map_structure(history, graph[side], _is_reference)

    # Some releases count a nested model's own graph as its call 0, which nothing then refers to.
    kinds = {entry["name"]: entry["class_name"] for entry in entries}
    from_zero = {name for name, index, _ in histories if index == 0}
    for place, each in enumerate(histories):
        each[1] -= each[0] not in from_zero
        each[1] += place >= between_layers and kinds.get(each[0]) == "Functional"


def _is_object(item: Any) -> bool:
    return isinstance(item, dict) and "class_name" in item and isinstance(item.get("config"), dict)


def _compile_config(config: Entry) -> Entry:
    for entry in filter(_is_object, _dicts(config)):
        kind, options = entry["class_name"].removeprefix("Custom>"), entry["config"]
        if get_registered_object(entry.get("registered_name") or entry["class_name"]):
            continue
        if kind in optimizers.__all__:
            entry.update(class_name=kind, registered_name=None)
            if not options.get("use_ema"):
                options.pop("ema_overwrite_frequency", None)
        if not kind.endswith("Wrapper"):
            options.pop("fn", None)
        _drop_neutral(entry)
    upgraded = {name: config.get(name) for name in ("optimizer", "loss", "loss_weights")}
    for name in ("metrics", "weighted_metrics"):
        upgraded[name] = _tree.map_structure(_metric, config.get(name), _is_object)
    return upgraded


def _metric(item: Any) -> Any:
    """Keras 2 stores a metric that was given by name as the function that it chose for it."""
    if not _is_object(item) or item["class_name"] != "MeanMetricWrapper":
        return item
    options = item["config"]
    if not isinstance(options["fn"], str) or options.keys() - {"name", "dtype", "fn"}:
        return item
    if options["fn"] in _CHOSEN_ACCURACIES and not options["name"].endswith(options["fn"]):
        return "accuracy"
    return options["name"] if options["name"] in ("mae", "mse", "mape", "msle") else options["fn"]

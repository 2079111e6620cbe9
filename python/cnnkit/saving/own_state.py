"""What Keras's files lack, but a run needs in order to go on as if it had never stopped."""

import contextlib
from collections.abc import Mapping
from typing import Any

from cnnkit import _tree
from cnnkit._arguments import check_integer, check_number
from cnnkit.layers.container import all_layers, direct_weights, held, hidden_weights
from cnnkit.layers.layer import Layer
from cnnkit.network import Network
from cnnkit.ops.dependencies import structure_changed
from cnnkit.ops.weight import Weight
from cnnkit.random import SeedGenerator
from cnnkit.serialization import (
    build_from,
    deserialize_argument,
    is_built_in,
    serialize_keras_object,
)


def describe_layers(keys: Mapping[Layer, str], paths: Mapping[Weight, str]) -> dict[str, Any]:
    """The JSON-ready state of layers, given their keys and their weights' paths."""
    return {
        "layers": {
            key: {
                "seeds": [[each.seed, each._drawn] for each in held(layer, SeedGenerator)],
                "policy": layer.dtype_policy.name,
                "trainable": layer.trainable,
                "trainable_weights": [weight.trainable for weight in direct_weights(layer)],
                "notes": layer._get_notes(),
            }
            for layer, key in keys.items()
        },
        # By the path of the layer's first weight, so that they follow it into any model.
        "hidden_weights": {
            paths[direct_weights(layer)[0]]: [weight.numpy().tolist() for weight in hidden]
            for layer in keys
            if (hidden := hidden_weights(layer))
        },
    }


def describe_builds(keys: Mapping[Layer, str]) -> dict[str, Any]:
    """How each layer was built, if a user's class might not build all of its own again."""
    if all(is_built_in(type(layer)) for layer in keys):
        return {}
    return {
        key: serialize_keras_object(layer.get_build_config())
        for layer, key in keys.items()
        if layer.built and direct_weights(layer)
    }


def build_the_rest(state: Mapping[str, Any], keys: Mapping[Layer, str]) -> None:
    """Builds the layers that only training, or a method other than `call`, had reached."""
    for layer, key in keys.items():
        if not layer.built and (build_config := state.get("builds", {}).get(key)):
            build_from(layer, build_config)


def describe_compile_calls(keys: Mapping[Layer, str]) -> dict[str, Any]:
    """The arguments of each `compile` of a user's, where a config can hold them."""
    calls = {}
    for model, key in keys.items():
        if not isinstance(model, Network) or (call := model.own_compile_call) is None:
            continue
        if not is_built_in(model.compile_from_config):
            continue
        arguments = {"args": list(call.args), "kwargs": call.keywords}
        leaves = _tree.flatten(arguments)
        # A layer would be made anew, after the weights have been handed out.
        if not any(isinstance(each, Layer) for each in leaves):
            # One optimizer may be given for two purposes.
            firsts = [[each is leaf for each in leaves].index(True) for leaf in leaves]
            with contextlib.suppress(ValueError, TypeError, NotImplementedError):
                calls[key] = serialize_keras_object(arguments) | {"firsts": firsts}
    return calls


def repeat_compile_call(model: Network, call: Mapping[str, Any]) -> None:
    """Makes one of the calls of `describe_compile_calls`."""
    arguments = deserialize_argument({name: call[name] for name in ("args", "kwargs")})
    leaves = _tree.flatten(arguments)
    arguments = _tree.pack_as(arguments, [leaves[place] for place in call["firsts"]])
    model.compile(*arguments["args"], **arguments["kwargs"])


def hidden_values(
    state: Mapping[str, Any], model: Network, paths: Mapping[Weight, str]
) -> list[tuple[Weight, float]]:
    """The stored value of each hidden weight whose layer is being loaded."""
    pairs: list[tuple[Weight, float]] = []
    for layer in all_layers(model):
        hidden = hidden_weights(layer)
        values = hidden and state["hidden_weights"].get(paths.get(direct_weights(layer)[0]))
        if values:
            pairs += zip(hidden, [check_number(each, "state") for each in values], strict=True)
    return pairs


def trainable_flags(state: Mapping[str, Any], keys: Mapping[Layer, str]) -> dict[Weight, bool]:
    """Whether each weight was trainable, for the layers that the file has."""
    flags: dict[Weight, bool] = {}
    for layer, key in keys.items():
        stored = state["layers"].get(key, {}).get("trainable_weights", ())
        flags.update(zip(direct_weights(layer), stored, strict=False))
    return flags


def restore_seeds(state: Mapping[str, Any], keys: Mapping[Layer, str]) -> None:
    """Gives each layer its random state back."""
    for layer, key in keys.items():
        stored = state["layers"].get(key, {"seeds": ()})
        for generator, numbers in zip(held(layer, SeedGenerator), stored["seeds"], strict=False):
            generator.seed, generator._drawn = (check_integer(each, "seed", 0) for each in numbers)
        structure_changed(layer)


def restore_layers(state: Mapping[str, Any], keys: Mapping[Layer, str]) -> None:
    """Gives each layer its dtype policy back, and freezes what was frozen."""
    for layer, key in keys.items():
        # A user's class may have gained a layer without weights since the file was saved.
        stored = state["layers"].get(key)
        if stored is None:
            continue
        # No config holds the policy of a layer that a subclass makes for itself.
        layer.dtype_policy = stored.get("policy", layer.dtype_policy)
        layer._set_notes(stored.get("notes", {}))
        layer._trainable = bool(stored["trainable"])
        for weight, flag in zip(direct_weights(layer), stored["trainable_weights"], strict=True):
            weight.trainable = flag
        structure_changed(layer)

"""A model to the contents of a file."""

from typing import Any

from cnnkit import _sharing
from cnnkit.layers.layer import Layer
from cnnkit.network import Network
from cnnkit.saving import (
    checks,
    keyed_layout,
    layer_hooks,
    listed_layout,
    optimizer_state,
    own_state,
    resuming,
)
from cnnkit.saving.containers import Contents
from cnnkit.saving.hdf5 import Tree, join
from cnnkit.saving.pairing import KEYED_GROUP
from cnnkit.serialization import (
    serialize_keras_object,
)


def whole(model: Network, *, listed: bool, with_optimizer: bool) -> Contents:
    """All of a model, in the layout of `.h5` files if `listed`, else in Keras 3's."""

    def review(layer: Layer, entry: dict[str, Any]) -> None:
        checks.check_constructor(layer, entry)
        if not with_optimizer or not isinstance(layer, Network):
            return
        try:
            if compile_config := serialize_keras_object(layer.get_compile_config()):
                entry["compile_config"] = compile_config
        except (ValueError, TypeError, NotImplementedError) as error:
            # How an inner model was once trained must not keep the outer one from being saved.
            if layer is model:
                raise ValueError(
                    f"{error} With `include_optimizer=False` it is saved uncompiled."
                ) from error

    scope = _sharing.Writing(review)
    config = _sharing.written(lambda: serialize_keras_object(model), scope)
    checks.check_names(scope.definitions)
    keys = keyed_layout.layer_keys(model)
    contents = _capture(model, keys, "model_weights" if listed else None, with_optimizer)
    contents.config, contents.assets = config, layer_hooks.saved_assets(keys)
    contents.state = {**(contents.state or {}), "builds": own_state.describe_builds(keys)}
    if with_optimizer and (calls := own_state.describe_compile_calls(keys)):
        contents.state["compile_calls"] = calls
    return contents


def weights(model: Network, listed: bool) -> Contents:
    """The weights and, in Keras 3's layout, the optimizer."""
    return _capture(model, keyed_layout.layer_keys(model), "" if listed else None, not listed)


def progress(model: Network) -> Contents:
    """All that `loading.restore` needs."""
    contents = weights(model, listed=False)
    contents.assets = layer_hooks.saved_assets(keyed_layout.layer_keys(model))
    return contents


def _capture(
    model: Network, keys: keyed_layout.Keys, group: str | None, with_optimizer: bool
) -> Contents:
    """`group` is the one that lists the layers, or None for Keras 3's layout."""
    tree, top = Tree(), "" if group is None else KEYED_GROUP
    # As in Keras, an .h5 file of weights alone has only the weights.
    stores = {} if group == "" else layer_hooks.saved_variables(keys)
    if group is None:
        paths = keyed_layout.write(tree, keys, stores)
    else:
        paths = listed_layout.write(tree, model, group)
        if group:
            own = {
                layer: keys[layer]
                for layer in keys
                if layer in stores or layer_hooks.reads_store(layer)
            }
            keyed_layout.write(tree, {layer: join(top, key) for layer, key in own.items()}, stores)
    state = own_state.describe_layers(keys, paths)
    records = {"": state}
    for layer, key in keys.items():
        if isinstance(layer, Network) and (not key or (with_optimizer and _has_trained(layer))):
            if key:
                records[key] = state.setdefault("inner_models", {}).setdefault(key, {})
            records[key]["training"] = layer.training_state.get_config()
    for held in resuming.optimizers_of(keys) if with_optimizer else ():
        if held.is_compiled_in and held.model_key not in records:
            continue
        arrays = optimizer_state.to_arrays(held.optimizer, held.weights(paths))
        if group is not None and held.key == "optimizer":
            listed_layout.write_optimizer(tree, arrays)
        else:
            keyed_layout.write_numbered(tree, join(top, held.key), arrays)
        description = resuming.describe(held, paths, tree)
        if held.is_compiled_in:
            records[held.model_key]["optimizer"] = description
        else:
            state.setdefault("held_optimizers", {})[held.key] = description
    return Contents(tree, None, state)


def _has_trained(model: Network) -> bool:
    return any(each.iterations for each in model.held_optimizers().values())

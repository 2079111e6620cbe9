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
    for layer, key in keys.items():
        if not isinstance(layer, Network):
            continue
        optimizer = layer.optimizer if with_optimizer else None
        if key and not (optimizer and optimizer.iterations):
            continue
        record = state.setdefault("inner_models", {}).setdefault(key, {}) if key else state
        record["training"] = layer.training_state.get_config()
        if optimizer:
            arrays = optimizer_state.to_arrays(optimizer, layer.trainable_weights)
            if group is None or key:
                keyed_layout.write_numbered(tree, join(top, key, "optimizer"), arrays)
            else:
                listed_layout.write_optimizer(tree, arrays)
            record["optimizer"] = resuming.describe(layer, key, paths, tree)
    return Contents(tree, None, state)

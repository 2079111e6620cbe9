"""A model to the contents of a file, and back."""

from typing import Any

from cnnkit import _sharing
from cnnkit._warnings import warn
from cnnkit.models.model import Model
from cnnkit.ops.scope import not_tracing
from cnnkit.ops.weight import element_budget
from cnnkit.saving import (
    checks,
    keras2,
    keyed_layout,
    layer_hooks,
    listed_layout,
    optimizer_state,
    own_state,
    resuming,
    shared_layers,
    versions,
)
from cnnkit.saving.containers import Contents
from cnnkit.saving.hdf5 import Tree, join
from cnnkit.saving.pairing import KEYED_GROUP, Pairing
from cnnkit.serialization import (
    is_built_in,
    is_entry,
    is_users_entry,
    knows_custom_objects,
    resolve,
    serialize_keras_object,
)

# Enough that a file which is only a little short gets the message that names each layer.
_SPARE_ELEMENTS = 1 << 22
# A user's class may build a whole pretrained net, and keep only a part.
_SPARE_FOR_CUSTOM_OBJECTS = 1 << 28


def whole(model: Any, *, listed: bool, with_optimizer: bool) -> Contents:
    """All of a model, in the layout of `.h5` files if `listed`, else in Keras 3's."""

    def review(layer: Any, entry: dict[str, Any]) -> None:
        checks.check_constructor(layer, entry)
        if not with_optimizer or not isinstance(layer, Model):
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


def weights(model: Any, listed: bool) -> Contents:
    """The weights and, in Keras 3's layout, the optimizer."""
    return _capture(model, keyed_layout.layer_keys(model), "" if listed else None, not listed)


def progress(model: Any) -> Contents:
    """All that `restore` needs."""
    contents = weights(model, listed=False)
    contents.assets = layer_hooks.saved_assets(keyed_layout.layer_keys(model))
    return contents


def _capture(
    model: Any, keys: keyed_layout.Keys, group: str | None, with_optimizer: bool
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
    state["has_stores"] = group != ""
    for layer, key in keys.items():
        if not isinstance(layer, Model):
            continue
        optimizer = layer.optimizer if with_optimizer else None
        if key and not (optimizer and optimizer.iterations):
            continue
        record = state.setdefault("inner_models", {}).setdefault(key, {}) if key else state
        record["training"] = layer._training_state.get_config()
        if optimizer:
            arrays = optimizer_state.to_arrays(optimizer, layer.trainable_weights)
            if group is None or key:
                keyed_layout.write_numbered(tree, join(top, key, "optimizer"), arrays)
            else:
                listed_layout.write_optimizer(tree, arrays)
            record["optimizer"] = resuming.describe(layer, key, paths, tree)
    return Contents(tree, None, state)


def rebuild(contents: Contents, compile: bool) -> Any:
    """A new model from a whole-model file."""
    config = _usable_config(contents)
    spare = _SPARE_FOR_CUSTOM_OBJECTS if knows_custom_objects() else _SPARE_ELEMENTS
    with not_tracing(), element_budget(contents.tree.elements + spare):
        with _sharing.reading(_sharing.Reading()) as made:
            model = resolve(config, "models")
        pairing = Pairing(contents, model, config)
        own_state.build_the_rest(contents.state or {}, pairing.keys)
        stores = pairing.stores()
        for layer, store in stores.items():
            layer.load_own_variables(store)
    if not all(is_built_in(type(layer)) for layer in pairing.keys):
        pairing.find_keys()
    # A subclassed model makes its own layers, whose automatic names differ each time.
    match = pairing.match(stores, by_name=pairing.group is not None and is_built_in(type(model)))
    if match.unnamed:
        match = pairing.match(stores)
    if match.problems:
        hint = "" if model.built else " Build the model in Python, and use `load_weights`."
        raise ValueError(f"Its weights do not fit its architecture. {match.report()}{hint}")
    if match.surplus:
        warn(f"Left some weights unused. {match.report()}")
    pairing.assign(match)
    _load_assets(pairing)
    for layer, entry in made.entries.items():
        if compile and entry.get("compile_config") and isinstance(layer, Model):
            _compile(layer, entry["compile_config"], layer is model, contents)
    _resume(pairing, compile)
    return model


def _usable_config(contents: Contents) -> Any:
    is_listed = listed_layout.weights_group(contents.tree) is not None
    if is_listed and versions.numbers(contents.keras_version) < (2,):
        keras2.refuse_keras_1()
    if contents.config is None:
        raise ValueError(
            "It holds no architecture. If it is a file of weights, build the model in Python or "
            "with `models.model_from_json`, and use `load_weights`."
        )
    if contents.state:
        return contents.config
    config = versions.upgrade(contents.config, contents.keras_version)
    if not is_listed and versions.numbers(contents.keras_version) >= (3,):
        shared_layers.mark_twins(config, keyed_layout.Stored(contents.tree).names.values())
    return config


def _compile(model: Any, config: dict[str, Any], is_outermost: bool, contents: Contents) -> None:
    config = config if contents.state else versions.upgrade_compile_config(config)
    try:
        model.compile_from_config(config)
    except (ValueError, TypeError, NotImplementedError) as error:
        names_users = any(
            is_entry(each) and is_users_entry(each) for each in _sharing.dicts_in(config)
        )
        if is_outermost and (contents.state or names_users):
            raise ValueError(
                f"It cannot be compiled as it was: {error} To load it anyway, pass `compile=False`."
            ) from error
        # Keras would load it, and it can still predict.
        warn(
            f"{model.name!r} is loaded uncompiled, so call `compile` before `fit` or `evaluate`. "
            f"{error}"
        )


def _load_assets(pairing: Pairing) -> None:
    expected = (pairing.contents.state or {}).get("assets", ())
    layer_hooks.load_assets(pairing.contents.assets, pairing.keys, expected)


def load_weights(contents: Contents, model: Any, skip_mismatch: bool, by_name: bool) -> None:
    """Changes the weights of an existing model: all that are asked for, or none."""
    pairing = Pairing(contents, model)
    stores = pairing.stores() if pairing.group is None else {}
    match = pairing.match(stores, by_name)

    def refuse_misfit() -> None:
        if match.unnamed and not match.paths and match.is_whole:
            raise ValueError(
                f"It names none of the layers of {model.name!r}. To match them by order, leave "
                "out `by_name`."
            )
        if not match.is_whole and not (skip_mismatch and (match.paths or stores)):
            hint = (
                "" if skip_mismatch else " To load the layers that fit, pass `skip_mismatch=True`."
            )
            raise ValueError(f"It does not fit {model.name!r}. {match.report()}{hint}")

    refuse_misfit()
    is_whole = match.is_whole and not match.unnamed
    stored_columns = contents.state["training"]["columns"] if contents.state and is_whole else {}
    columns = {key: list(each) for key, each in stored_columns.items()}
    # As in Keras, an optimizer that has taken steps goes back with the weights. A new one stays.
    states = {
        each: resuming.stored_state(pairing, each)
        for each in _with_optimizers(pairing)
        if is_whole and pairing.group is None and each.optimizer.iterations
    }
    with layer_hooks.undoing_on_error(stores):
        match.problems += filter(None, map(layer_hooks.load_variables, stores, stores.values()))
        refuse_misfit()
    pairing.assign(match)
    for each, state in states.items():
        if state:
            state.assign_to(each.optimizer)
    if columns:
        model._training_state.columns = columns
    if not match.is_whole or match.unnamed:
        unnamed = f" The file has no layers named {match.unnamed}." if match.unnamed else ""
        warn(f"Skipped some weights. {match.report(None)}{unnamed}")


def restore(contents: Contents, model: Any) -> None:
    """Puts an existing model back as it was: weights, optimizer and random state."""
    pairing = Pairing(contents, model)
    stores = pairing.stores()
    match = pairing.match(stores)
    if not match.is_whole:
        raise ValueError(f"It does not fit {model.name!r}. {match.report()}")
    if resuming.stored_state(pairing, model) is None:
        raise ValueError(f"{model.name!r} has another optimizer now.")
    trainable = model.trainable_weights
    with layer_hooks.undoing_on_error(stores):
        for layer, store in stores.items():
            layer.load_own_variables(store)
    pairing.assign(match)
    _load_assets(pairing)
    _resume(pairing, with_optimizers=True)
    if set(model.trainable_weights) != set(trainable):
        warn(
            f"The backup had other layers of {model.name!r} frozen, and the fit goes on with "
            "those. If it is from another stage of training, give each stage a `backup_dir`."
        )


def _with_optimizers(pairing: Pairing) -> list[Any]:
    return [each for each in pairing.keys if isinstance(each, Model) and each.optimizer]


def _resume(pairing: Pairing, with_optimizers: bool) -> None:
    """Restores all that further training depends on, apart from the weights."""
    own, arrays = pairing.contents.state, pairing.contents.tree.arrays
    if own:
        own_state.restore_layers(own, pairing.keys)
        for layer in pairing.keys:
            if isinstance(layer, Model) and (record := resuming.own_record(pairing, layer)):
                layer._training_state.restore(record["training"])
    for model in _with_optimizers(pairing) if with_optimizers else ():
        if state := resuming.stored_state(pairing, model):
            state.assign_to(model.optimizer)
            if own:
                resuming.restore_options(pairing, model)
        elif any(arrays[path].ndim for path in resuming.stored_paths(pairing, model)):
            warn(
                f"The stored optimizer state does not fit the optimizer or the trainable weights "
                f"of {model.name!r}, so the optimizer starts afresh. The weights are loaded."
            )

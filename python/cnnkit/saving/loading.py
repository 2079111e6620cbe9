"""The contents of a file to a new model, or into an existing one."""

from typing import Any

from cnnkit import _sharing
from cnnkit._warnings import warn
from cnnkit.models.model import Model
from cnnkit.ops.scope import not_tracing
from cnnkit.ops.weight import element_budget
from cnnkit.saving import (
    keras2,
    keyed_layout,
    layer_hooks,
    listed_layout,
    own_state,
    resuming,
    shared_layers,
    versions,
)
from cnnkit.saving.containers import Contents
from cnnkit.saving.pairing import Pairing
from cnnkit.serialization import (
    is_built_in,
    is_entry,
    is_users_entry,
    knows_custom_objects,
    resolve,
)

# Enough that a file which is only a little short gets the message that names each layer.
_SPARE_ELEMENTS = 1 << 22
# A user's class may build a whole pretrained net, and keep only a part.
_SPARE_FOR_CUSTOM_OBJECTS = 1 << 28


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

"""A model to the contents of a file, and back."""

import warnings
from typing import Any

from cnnkit.models.model import Model
from cnnkit.ops.scope import not_tracing
from cnnkit.ops.weight import Weight, element_budget
from cnnkit.saving import keyed_layout, listed_layout, optimizer_state, own_state, versions
from cnnkit.saving.containers import Contents
from cnnkit.saving.hdf5 import Tree
from cnnkit.saving.matching import Match
from cnnkit.serialization import is_built_in, knows_custom_objects, resolve, serialize_keras_object

# Enough that a file which is only a little short gets the message that names each layer.
_SPARE_ELEMENTS = 1 << 22
# A user's class may build a whole pretrained net, and keep only a part.
_SPARE_FOR_CUSTOM_OBJECTS = 1 << 28


def capture(model: Any, *, listed: bool, with_config: bool, with_optimizer: bool) -> Contents:
    """The model as it is now, in the layout of `.h5` files if `listed`, else in Keras 3's."""
    tree, is_model = Tree(), isinstance(model, Model)
    config = serialize_keras_object(model) if with_config else None
    if listed:
        paths = listed_layout.write(tree, model, "model_weights" if with_config else "")
    else:
        paths = keyed_layout.write(tree, model)
    state = own_state.describe_layers(keyed_layout.layer_keys(model), paths)
    if is_model:
        state["training"] = model._training_state.get_config()
    if is_model and with_optimizer and model.compiled:
        if config:
            config["compile_config"] = model.get_compile_config()
        if model.optimizer is not None:
            arrays = optimizer_state.to_arrays(model.optimizer, model.trainable_weights)
            (listed_layout if listed else keyed_layout).write_optimizer(tree, arrays)
            state["optimizer"] = own_state.describe_optimizer(model, paths, tree)
    return Contents(tree, config, state)


def rebuild(contents: Contents, compile: bool) -> Any:
    """A new model from a whole-model file."""
    if contents.config is None:
        _listing_group(contents)
        raise ValueError(
            "It holds no architecture. If it is a file of weights, build the model in Python or "
            "with `models.model_from_json`, and use `load_weights`."
        )
    config = contents.config
    if contents.state is None:
        _listing_group(contents)
        config = versions.upgrade(
            config if compile else config | {"compile_config": None}, contents.keras_version
        )
    stored = sum(array.size for array in contents.tree.arrays.values())
    spare = _SPARE_FOR_CUSTOM_OBJECTS if knows_custom_objects() else _SPARE_ELEMENTS
    with not_tracing(), element_budget(stored + spare):
        model = resolve(config, "models")
    keys = keyed_layout.layer_keys(model, config)
    # A subclassed model makes its own layers, whose automatic names differ each time.
    by_name = _listing_group(contents) is not None and is_built_in(type(model))
    match = _match(contents, model, keys, by_name)
    if match.problems:
        raise ValueError(f"Its weights do not fit its architecture. {match.report()}")
    _assign(contents, model, match)
    if compile and config.get("compile_config"):
        try:
            model.compile_from_config(config["compile_config"])
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"It cannot be compiled as it was: {error} To load it anyway, pass `compile=False`."
            ) from error
    _resume(contents, model, keys, match)
    return model


def load_weights(contents: Contents, model: Any, skip_mismatch: bool, by_name: bool) -> None:
    """Changes the weights of an existing model: all that are asked for, or none."""
    keys = keyed_layout.layer_keys(model)
    match = _match(contents, model, keys, by_name)
    if match.problems and not (skip_mismatch and match.paths):
        hint = "" if skip_mismatch else " To load the layers that fit, pass `skip_mismatch=True`."
        raise ValueError(f"It does not fit {model.name!r}. {match.report()}{hint}")
    columns = None
    if contents.state and not match.problems:
        columns = {key: list(each) for key, each in contents.state["training"]["columns"].items()}
    # As in Keras, an optimizer that has taken steps goes back with the weights. A new one stays.
    state = None
    is_keyed = _listing_group(contents) is None
    if is_keyed and not match.problems and model.optimizer and model.optimizer.iterations:
        state = _optimizer_state(contents, model, keys, match)
    _assign(contents, model, match)
    if state:
        state.assign_to(model.optimizer)
    if columns:
        model._training_state.columns = columns
    if match.problems:
        warnings.warn(f"Skipped some weights. {' '.join(match.problems)}", stacklevel=4)


def restore(contents: Contents, model: Any) -> None:
    """Puts an existing model back as it was: weights, optimizer and random state."""
    keys = keyed_layout.layer_keys(model)
    match = _match(contents, model, keys, by_name=False)
    if match.problems:
        raise ValueError(f"It does not fit {model.name!r}. {match.report()}")
    if _optimizer_state(contents, model, keys, match) is None:
        raise ValueError(f"{model.name!r} has another optimizer now, or other layers frozen.")
    _assign(contents, model, match)
    _resume(contents, model, keys, match)


def _listing_group(contents: Contents) -> str | None:
    group = listed_layout.weights_group(contents.tree)
    if group is not None:
        versions.refuse_keras_1(contents.keras_version)
    return group


def _match(contents: Contents, model: Any, keys: dict[Any, str], by_name: bool) -> Match:
    tree, group = contents.tree, _listing_group(contents)
    if group is None:
        if by_name:
            raise ValueError("`by_name` needs an .h5 file: Keras 3's files key layers by class.")
        return keyed_layout.match(tree, keys)
    match = listed_layout.match(tree, model, group, by_name)
    if (tree.attributes[group] | tree.attributes[""]).get("backend") == "theano":
        versions.undo_theano(model, match.arrays, match.paths)
    return match


def _assign(contents: Contents, model: Any, match: Match) -> None:
    hidden = own_state.hidden_weights(contents.state, model, match.paths) if contents.state else []
    for weight, path in match.paths.items():
        weight.assign(match.arrays[path])
    # Last, since assigning a layer's statistics resets them.
    for weight, value in hidden:
        weight.assign(value)


def _optimizer_arrays(contents: Contents) -> list[Any]:
    layout = keyed_layout if _listing_group(contents) is None else listed_layout
    return layout.optimizer_arrays(contents.tree)


def _optimizer_state(
    contents: Contents, model: Any, keys: dict[Any, str], match: Match
) -> optimizer_state.OptimizerState | None:
    optimizer, version = model.optimizer, contents.keras_version
    if contents.state and contents.state.get("optimizer", {}).get("rule") != optimizer._rule:
        return None
    arrays = _optimizer_arrays(contents)
    weights: list[Weight] = model.trainable_weights
    if contents.state is None and model._graph:
        order = [weight for layer in keys for weight in layer._direct_weights()]
        trainable = set(weights)
        weights = [weight for weight in dict.fromkeys(order) if weight in trainable]
    weights = versions.slot_owners(version, weights, match.paths)
    paired = versions.pairs_slots(version, contents.config)
    return optimizer_state.from_arrays(optimizer, weights, arrays, paired) if arrays else None


def _resume(contents: Contents, model: Any, keys: dict[Any, str], match: Match) -> None:
    """Restores all that further training depends on, apart from the weights."""
    own = contents.state
    if own:
        own_state.restore_layers(own, keys)
        if isinstance(model, Model):
            model._training_state.restore(own["training"])
    if not isinstance(model, Model) or model.optimizer is None:
        return
    state = _optimizer_state(contents, model, keys, match)
    if state:
        state.assign_to(model.optimizer)
        model.optimizer._built_for.update(model.trainable_weights)
        if own:
            own_state.restore_optimizer(
                own["optimizer"], model.optimizer, match.paths, contents.tree
            )
    elif own:
        raise ValueError(
            "Its optimizer's state is damaged. To load the rest, pass `compile=False`."
        )
    elif any(array.ndim for array in _optimizer_arrays(contents)):
        warnings.warn(
            "The stored optimizer state does not fit the trainable weights, so the optimizer "
            "starts afresh. The model's weights are loaded.",
            stacklevel=4,
        )

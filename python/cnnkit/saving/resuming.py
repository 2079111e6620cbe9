"""The optimizers of a model and of the models inside it, to and from a file."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from cnnkit._arguments import check_number
from cnnkit.layers.container import all_layers
from cnnkit.network import Network
from cnnkit.ops.weight import Weight
from cnnkit.optimizers import Optimizer
from cnnkit.saving import listed_layout, matching, optimizer_state, own_state
from cnnkit.saving.hdf5 import Tree, join
from cnnkit.saving.optimizer_state import OptimizerState
from cnnkit.saving.pairing import Pairing

_FROZEN_SLOT = "cnnkit/frozen_slots/{}/{}"


def _frozen_slot(key: str, place: int, index: int) -> str:
    return _FROZEN_SLOT.format(join(key, str(place)), index)


def describe(model: Network, key: str, paths: Mapping[Weight, str], tree: Tree) -> dict[str, Any]:
    """The optimizer's JSON-ready state. The slots of frozen weights go in `tree`."""
    optimizer, trainable = model.optimizer, set(model.trainable_weights)
    frozen = [each for each in paths if each in optimizer._built_for and each not in trainable]
    for place, weight in enumerate(frozen):
        for index, slot in enumerate(optimizer.engine.slots(weight.variable)):
            tree.arrays[_frozen_slot(key, place, index)] = slot.numpy()
    return {
        "rule": optimizer._rule,
        "learning_rate": optimizer.engine.learning_rate,
        "trainable": [paths[each] for each in model.trainable_weights],
        "frozen": [paths[each] for each in frozen],
        "undecayed": [paths[each] for each in optimizer._undecayed_weights if each in paths],
        "undecayed_patterns": optimizer._undecayed_patterns,
    }


def own_record(pairing: Pairing, model: Network) -> dict[str, Any]:
    """What one of cnnkit's files has on the training of this model, which may be an inner one."""
    state, key = pairing.contents.state or {}, pairing.keys[model]
    return dict(state.get("inner_models", {}).get(key, {}) if key else state)


def stored_paths(pairing: Pairing, model: Network) -> list[str]:
    """Where the arrays of a model's optimizer are."""
    key, stored = pairing.keys[model], pairing.stored
    if pairing.group is not None and not key:
        return listed_layout.optimizer_paths(stored.tree)
    unscaled = stored.numbered(join(key, "optimizer/inner_optimizer"))
    return unscaled or stored.numbered(join(key, "optimizer"))


def stored_state(pairing: Pairing, model: Network) -> OptimizerState | None:
    """The file's state for the model's optimizer, or None if it has none that fits."""
    paths, arrays = stored_paths(pairing, model), pairing.contents.tree.arrays
    if not paths:
        return None
    read = _own_state if pairing.contents.state else _keras_state
    return read(pairing, model, {path: matching.numbers(arrays, path) for path in paths})


def _own_state(pairing: Pairing, model: Network, arrays: dict[str, Any]) -> OptimizerState | None:
    optimizer, stored = model.optimizer, own_record(pairing, model).get("optimizer", {})
    if stored.get("rule") != optimizer._rule:
        return None
    weights = {path: weight for weight, path in pairing.paths.items()}
    if not weights.keys() >= {*stored.get("trainable", ()), *stored["frozen"]}:
        return None
    owners = (
        [weights[path] for path in stored["trainable"]]
        if "trainable" in stored
        else _trainable_then(pairing, model)
    )
    state = optimizer_state.from_arrays(optimizer, owners, list(arrays.values()), paired=True)
    if state is None:
        return None
    for place, path in enumerate(stored["frozen"]):
        for index, slot in enumerate(optimizer.engine.slots(weights[path].variable)):
            array = pairing.contents.tree.arrays[_frozen_slot(pairing.keys[model], place, index)]
            state.slots.append((slot, array))
        state.weights.append(weights[path])
    return state


def _trainable_then(pairing: Pairing, model: Network) -> list[Weight]:
    """The weights that were trainable when the file was saved, as far as it tells."""
    entries = {} if pairing.is_rebuilt else pairing.entries
    flags = {
        weight: entries[key]["config"].get("trainable", True)
        for layer, key in pairing.keys.items()
        if key in entries
        for weight in layer._learned
    }
    if pairing.contents.state:
        flags |= own_state.trainable_flags(pairing.contents.state, pairing.keys)
    return [each for each in model.weights if flags.get(each, each.trainable) and model.trainable]


def _keras_state(pairing: Pairing, model: Network, arrays: dict[str, Any]) -> OptimizerState | None:
    optimizer, paired = model.optimizer, pairing.dialect.pairs_slots(pairing.contents.config)
    if pairing.group is not None:
        named = listed_layout.slot_owners(pairing.contents.tree, pairing.group, pairing.paths)
        if named and all(path in named or not array.ndim for path, array in arrays.items()):
            return _named_state(optimizer, arrays, named, paired)
    order = pairing.weight_order(model)
    trainable = set(_trainable_then(pairing, model))
    learned = {weight for layer in all_layers(model) for weight in layer._learned}
    # The second suits a model that was frozen after its training.
    for chosen in (trainable, learned):
        owners = [weight for weight in order if weight in chosen]
        owners = pairing.dialect.slot_owners(owners, pairing.paths)
        if state := optimizer_state.from_arrays(optimizer, owners, list(arrays.values()), paired):
            return state
    return None


def _named_state(
    optimizer: Optimizer, arrays: dict[str, Any], owners: Mapping[str, Weight], paired: bool
) -> OptimizerState | None:
    rows, head, tail = defaultdict[Weight, list[Any]](list), list[Any](), list[Any]()
    for path, array in arrays.items():
        (rows[owners[path]] if path in owners else tail if rows else head).append(array)
    slots = optimizer_state.in_stored_order(optimizer._rule, list(rows.values()), paired)
    return optimizer_state.from_arrays(optimizer, list(rows), [*head, *slots, *tail], paired)


def restore_options(pairing: Pairing, model: Network) -> None:
    """Gives the optimizer back what only cnnkit's files have of it."""
    stored, optimizer = own_record(pairing, model)["optimizer"], model.optimizer
    weights = {path: weight for weight, path in pairing.paths.items()}
    optimizer.engine.learning_rate = check_number(stored["learning_rate"], "learning_rate", 0)
    optimizer.exclude_from_weight_decay(
        [weights[path] for path in stored["undecayed"]], stored["undecayed_patterns"]
    )

"""A model set beside the contents of a file, in either layout."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from cnnkit._warnings import warn
from cnnkit.network import Network
from cnnkit.ops.weight import Weight
from cnnkit.saving import keras2, keyed_layout, layer_hooks, listed_layout, own_state, versions
from cnnkit.saving.containers import Contents
from cnnkit.saving.matching import Match

#: Where an `.h5` file keeps, in Keras 3's layout, what its own layout has no place for.
KEYED_GROUP = "cnnkit/keyed"


class Pairing:
    """Knows which part of the file belongs to each layer and weight.

    Args:
        config: The config that the model was just made from, if it was.
    """

    def __init__(self, contents: Contents, model: Any, config: Any = None) -> None:
        self.contents, self.model, self._own_config = contents, model, config
        #: The group that lists the layers, or None in Keras 3's layout.
        self.group = listed_layout.weights_group(contents.tree)
        self.stored = keyed_layout.Stored(contents.tree, KEYED_GROUP * (self.group is not None))
        self.version = versions.numbers(contents.keras_version)
        self.paths: dict[Weight, str] = {}
        self.find_keys()

    @property
    def is_rebuilt(self) -> bool:
        """Whether the model was made from the file."""
        return self._own_config is not None

    @property
    def is_keras_2(self) -> bool:
        """Whether the file says that it is from before Keras 3."""
        return () < self.version < (3,)

    @functools.cached_property
    def entries(self) -> dict[str | None, Any]:
        """The entries of the file's config by key, if it has a config."""
        config = self._own_config or self.contents.config
        return keyed_layout.keyed_entries(config) if config else {}

    def find_keys(self) -> None:
        """Sets `keys`. A model that has gained layers since needs this again."""
        walks = keyed_layout.KERAS_2_WALKS if self.is_keras_2 else keyed_layout.WALKS
        self.keys = self._fitting_keys(walks) or self._keys(walks[0])
        # Before Keras 3.6, nothing in a file of weights told which Keras wrote it.
        if self.group is None and not self.version and not any(self.stored.names.values()):
            older = self._fitting_keys(keyed_layout.KERAS_2_WALKS)
            moved = [
                each.name
                for each, key in (older or {}).items()
                if key != self.keys.get(each) and each._direct_weights()
            ]
            if moved and self.stored.holds(self.keys):
                warn(
                    f"The file is read as Keras 2's. If Keras 3.0 to 3.5 wrote it, {moved} have "
                    "each other's weights: load it in Keras 3, and save it again."
                )
            self.keys = older or self.keys

    def _keys(self, walk: keyed_layout.Walk) -> keyed_layout.Keys:
        return keyed_layout.layer_keys(self.model, self._own_config, self.stored.names, walk)

    def _fitting_keys(self, walks: Sequence[keyed_layout.Walk]) -> keyed_layout.Keys | None:
        state = self.contents.state

        def fit(keys: keyed_layout.Keys) -> bool:
            if state:
                return bool(state["layers"].keys() == set(keys.values()))
            return self.group is not None or self.stored.holds(keys)

        return next(filter(fit, map(self._keys, walks)), None)

    def weight_order(self, layer: Any) -> list[Weight]:
        """A layer's weights in the order of the file's writer. Keras 2 had a model's own last."""
        weights, seen = list[Weight](), set[Any]()

        def visit(each: Any) -> None:
            seen.add(each)
            comes_last = self.is_keras_2 and isinstance(each, Network)
            weights.extend(() if comes_last else each._direct_weights())
            for inner in self._inside(each):
                if inner not in seen:
                    visit(inner)
            weights.extend(each._direct_weights() if comes_last else ())

        visit(layer)
        return list(dict.fromkeys(weights))

    def _inside(self, layer: Any) -> list[Any]:
        inner = keras2.layers_inside(layer) if self.is_keras_2 else layer._sublayers()
        # Versions of Keras differ on the order of a graph's layers.
        entry = self.entries.get(self.keys.get(layer), {}) if self.is_rebuilt else {}
        names = [each["config"].get("name") for each in versions.inner_entries(entry)]
        places = {name: place for place, name in enumerate(names)}
        return sorted(inner, key=lambda each: places.get(each.name, len(places)))

    def stores(self) -> dict[Any, dict[str, Any]]:
        """The store of each layer that reads its own."""
        version = self.contents.format_version
        is_written = version >= 2 if version else self.group is None
        return layer_hooks.stored_variables(self.stored, self.keys) if is_written else {}

    def match(self, stores: Mapping[Any, Any], by_name: bool = False) -> Match:
        """Pairs the weights that no layer reads for itself with arrays, and sets `paths`."""
        tree, self.paths = self.contents.tree, {}
        if self.group is None:
            if by_name:
                raise ValueError(
                    "`by_name` needs an .h5 file: Keras 3's files key layers by class."
                )
            match = keyed_layout.match(self.stored, self.keys, stores)
            for layer, key in self.keys.items():
                if layer in stores or match.paths.keys() >= set(layer._direct_weights()):
                    self.paths.update(keyed_layout.weight_paths(layer, key))
            return match
        writer = listed_layout.Writer(
            self.contents.config,
            self.is_rebuilt,
            self.is_keras_2,
            self.weight_order,
            self._orders_in_format_1(),
        )
        match = listed_layout.match(tree, self.model, self.group, by_name, writer)
        if self.version < (2,):
            keras2.check_unversioned(tree.arrays, listed_layout.weight_paths(tree, self.group))
        if (tree.attributes[self.group] | tree.attributes[""]).get("backend") == "theano":
            keras2.undo_theano(self.model, match.arrays, match.paths)
        self.paths = match.paths
        return match

    def _orders_in_format_1(self) -> dict[Any, list[Weight]]:
        """Those `.h5` files do not give the plain order, but they say what was frozen."""
        state = self.contents.state if self.contents.format_version == 1 else None
        if not state or state["layers"].keys() != set(self.keys.values()):
            return {}
        flags = own_state.trainable_flags(state, self.keys)
        return {
            layer: sorted(
                layer.weights,
                key=lambda each: not (flags.get(each) and state["layers"][key]["trainable"]),
            )
            for layer, key in self.keys.items()
        }

    def assign(self, match: Match) -> None:
        """Gives the weights their arrays."""
        state = self.contents.state
        hidden = own_state.hidden_weights(state, self.model, self.paths) if state else []
        for weight, path in match.paths.items():
            weight.assign(match.arrays[path])
        # Last, since assigning a layer's statistics resets them.
        for weight, value in hidden:
            weight.assign(value)

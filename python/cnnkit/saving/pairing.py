"""A model set beside the contents of a file, in either layout."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from cnnkit.layers.container import direct_weights
from cnnkit.layers.layer import Layer
from cnnkit.network import Network
from cnnkit.ops.weight import Weight
from cnnkit.saving import keyed_layout, layer_hooks, listed_layout, own_state, versions
from cnnkit.saving.containers import Contents
from cnnkit.saving.entries import inner_entries
from cnnkit.saving.matching import Match

#: Where an `.h5` file keeps, in Keras 3's layout, what its own layout has no place for.
KEYED_GROUP = "cnnkit/keyed"


class Pairing:
    """Knows which part of the file belongs to each layer and weight.

    Args:
        config: The config that the model was just made from, if it was.
    """

    def __init__(self, contents: Contents, model: Network, config: Any = None) -> None:
        self.contents, self.model, self._own_config = contents, model, config
        #: The group that lists the layers, or None in Keras 3's layout.
        self.group = listed_layout.weights_group(contents.tree)
        is_listed = self.group is not None
        self.dialect = versions.dialect(contents.keras_version, is_listed)
        self.stored = keyed_layout.Stored(contents.tree, KEYED_GROUP * is_listed, self.dialect.key)
        self.paths: dict[Weight, str] = {}
        self.find_keys()

    @property
    def is_rebuilt(self) -> bool:
        """Whether the model was made from the file."""
        return self._own_config is not None

    @functools.cached_property
    def entries(self) -> dict[str | None, Any]:
        """The entries of the file's config by key, if it has a config."""
        config = self._own_config or self.contents.config
        return keyed_layout.keyed_entries(config) if config else {}

    def find_keys(self) -> None:
        """Sets `keys`. A model that has gained layers since needs this again."""
        keys = self._fitting_keys(self.dialect.walks) or self._keys(self.dialect.walks[0])
        self.keys = self.dialect.reconsidered(keys, self.stored, self._fitting_keys)

    def _keys(self, walk: keyed_layout.Walk) -> keyed_layout.Keys:
        return keyed_layout.layer_keys(self.model, self._own_config, self.stored.names, walk)

    def _fitting_keys(self, walks: Sequence[keyed_layout.Walk]) -> keyed_layout.Keys | None:
        state = self.contents.state

        def fit(keys: keyed_layout.Keys) -> bool:
            if state:
                return bool(state["layers"].keys() == set(keys.values()))
            return self.group is not None or self.stored.holds(keys)

        return next(filter(fit, map(self._keys, walks)), None)

    def weight_order(self, layer: Layer) -> list[Weight]:
        """A layer's weights in the order of the file's writer."""
        weights, seen = list[Weight](), set[Layer]()

        def visit(each: Layer) -> None:
            seen.add(each)
            comes_last = self.dialect.lists_own_weights_last(each)
            weights.extend(() if comes_last else direct_weights(each))
            for inner in self._inside(each):
                if inner not in seen:
                    visit(inner)
            weights.extend(direct_weights(each) if comes_last else ())

        visit(layer)
        return list(dict.fromkeys(weights))

    def _inside(self, layer: Layer) -> list[Layer]:
        inner = self.dialect.walks[0].in_order(layer, layer._sublayers())
        # Versions of Keras differ on the order of a graph's layers.
        entry = self.entries.get(self.keys.get(layer), {}) if self.is_rebuilt else {}
        names = [each["config"].get("name") for each in inner_entries(entry)]
        places = {name: place for place, name in enumerate(names)}
        return sorted(inner, key=lambda each: places.get(each.name, len(places)))

    def stores(self) -> dict[Any, dict[str, Any]]:
        """The store of each layer that reads its own."""
        version = self.contents.format_version
        is_written = version >= 2 if version else self.group is None
        return layer_hooks.stored_variables(self.stored, self.keys) if is_written else {}

    def match(self, stores: Mapping[Layer, Any], by_name: bool = False) -> Match:
        """Pairs the weights that no layer reads for itself with arrays, and sets `paths`."""
        tree, self.paths = self.contents.tree, {}
        if self.group is None:
            if by_name:
                raise ValueError(
                    "`by_name` needs an .h5 file: Keras 3's files key layers by class."
                )
            match = keyed_layout.match(self.stored, self.keys, stores)
            for layer, key in self.keys.items():
                if layer in stores or match.paths.keys() >= set(direct_weights(layer)):
                    self.paths.update(keyed_layout.weight_paths(layer, key))
            return match
        writer = listed_layout.Writer(
            self.contents.config,
            self.is_rebuilt,
            self.dialect,
            self.weight_order,
            self._orders_in_format_1(),
        )
        match = listed_layout.match(tree, self.model, self.group, by_name, writer)
        stored_paths = listed_layout.weight_paths(tree, self.group)
        backend = (tree.attributes[self.group] | tree.attributes[""]).get("backend")
        self.dialect.mend_kernels(self.model, match.arrays, match.paths, stored_paths, backend)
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
        hidden = own_state.hidden_values(state, self.model, self.paths) if state else []
        for weight, path in match.paths.items():
            weight.assign(match.arrays[path])
        # Last, since assigning a layer's statistics resets them.
        for weight, value in hidden:
            weight.assign(value)

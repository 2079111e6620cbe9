"""The columns of the DataFrames that a model has been fitted on."""

from collections.abc import Mapping, Sequence
from typing import Any

from cnnkit.data import frames
from cnnkit.data.structure import map_leaves
from cnnkit.layers.container import all_layers
from cnnkit.network import Network


class Columns:
    """Matches one call's frames to the model's. Those of a first fit set the order for the rest."""

    def __init__(self, model: Network) -> None:
        self._model = model
        self._known: dict[str, list[str]] = dict(model.training_state.columns)

    def copy(self) -> "Columns":
        """One with the same columns, whose new ones stay its own."""
        twin = Columns(self._model)
        twin._known = dict(self._known)
        return twin

    def remember(self) -> None:
        """Has the model keep what is new, once it has accepted the data for training."""
        state = self._model.training_state
        new = [names for key, names in self._known.items() if key not in state.columns]
        state.columns = dict(self._known)
        # A layer may also serve another model, or be adapted later.
        for names in new:
            for layer in all_layers(self._model):
                layer._note_columns(names)

    def without_pandas(self, structure: Any, argument: str, names: Sequence[str]) -> Any:
        """The structure with arrays for its pandas objects.

        Args:
            names: The model's input or output names, which make dicts and lists agree.
        """
        is_named = isinstance(structure, Mapping) and set(structure) <= set(names)
        places = [names.index(key) for key in sorted(structure)] if is_named else []
        visited = 0

        def convert(leaf: Any) -> Any:
            nonlocal visited
            place = places[visited] if visited < len(places) else visited
            visited += 1
            if not frames.is_pandas(leaf):
                return leaf
            if argument != "sample_weight":
                leaf = self._matched(leaf, argument, f"{argument}{place}", is_named)
            return frames.table_values(leaf, argument)

        return map_leaves(convert, structure)

    def _matched(self, frame: Any, argument: str, key: str, is_named: bool) -> Any:
        names, known = frames.column_names(frame), self._known.get(key)
        if names is None or names == known:
            return frame
        if known is None or frames.are_numbers(known):
            layers = all_layers(self._model) if argument == "x" else ()
            orders = (order for layer in layers for order in layer._column_orders)
            frame = frames.in_known_order(frame, orders)
            self._known[key] = frames.column_names(frame) or names
            return frame
        given, wanted = set(names), set(known)
        if wanted <= given:
            if len(wanted) < len(known) or sum(name in wanted for name in names) > len(known):
                raise ValueError(
                    f"`{argument}` has repeated column names, so they cannot be matched."
                )
            return frames.with_columns(frame, names, known)
        if is_named and any(given == set(order) for order in self._known.values()):
            return frames.in_known_order(frame, self._known.values())
        missing = [name for name in known if name not in given]
        problem = f"`{argument}` lacks the column(s) {missing}, on which the model was fitted."
        # A window that has slid, or a column that was renamed, leaves the others in their order.
        is_shuffled = [name for name in names if name in wanted] != [n for n in known if n in given]
        if is_shuffled or len(names) != len(known):
            raise ValueError(f"{problem} Give it those columns, under the same names.")
        advice = "Its columns go by position. If that is meant, pass `.to_numpy()`."
        self._model.warn_once(key, f"{problem} {advice}")
        return frame

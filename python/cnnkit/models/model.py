"""Models: layers that can be trained."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import cnnkit
from cnnkit import _tree, ops
from cnnkit._arguments import suggestion
from cnnkit._configurable import parameter_names
from cnnkit.data.frames import is_pandas
from cnnkit.data.structure import check_order, is_nested_like, leaves, only_needed
from cnnkit.layers import calling
from cnnkit.layers.input_layer import Input
from cnnkit.layers.layer import Layer
from cnnkit.models import graph_config
from cnnkit.models.direct_call import DirectCalls
from cnnkit.models.graph import Graph
from cnnkit.models.trace import Trace
from cnnkit.ops.operation import is_graph_tensor
from cnnkit.ops.scope import current_scope, not_tracing, tracing
from cnnkit.ops.tensor import Array, Tensor, to_tensor
from cnnkit.serialization import custom_object_scope, is_built_in, serialize_keras_object
from cnnkit.training import Trainer
from cnnkit.training.arguments import needed_inputs
from cnnkit.training.columns import Columns


class Model(Trainer, Layer):
    """A layer with `compile`, `fit`, `evaluate` and `predict`.

    `Model(inputs, outputs)` holds the layers that lead from `Input` tensors to others; each side
    is a tensor, a list or a dict. Or subclass it, with layers made in `__init__` for `call`.
    """

    #: What the model runs. A subclassed model has none, nor has a Sequential that is not built.
    _graph: Graph | None = None
    #: For a subclassed model, a record of its calls that gives its layers an `output`.
    _exposed: Graph | None = None
    #: The nests that a subclassed model last took and gave. Only their form matters.
    _input_nest: Any = None
    _output_nest: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        is_functional = cls is Model and (args or "inputs" in kwargs or "outputs" in kwargs)
        return super().__new__(Functional if is_functional else cls, *args, **kwargs)

    def __init__(
        self, inputs: Any = None, outputs: Any = None, name: str | None = None, **kwargs: Any
    ) -> None:
        Layer.__init__(self, name=name, **kwargs)
        Trainer.__init__(self)
        self._direct_calls = DirectCalls()
        if inputs is not None or outputs is not None:
            with not_tracing():
                self._graph = Graph.between(inputs, outputs)
            self._finish_build({"input_shape": None})
            if not self.trainable:
                self.trainable = False

    def _is_structure(self, name: str, value: Any) -> bool:
        # `fit` sets attributes too, such as `history`, and its own programs must outlive that.
        if name in ("stop_training", "stop_evaluating", "stop_predicting"):
            return False
        is_part = isinstance(value, Layer | Tensor) or name == "activity_regularizer"
        return is_part or (super()._is_structure(name, value) and isinstance(value, int | float))

    def _get_notes(self) -> dict[str, Any]:
        return super()._get_notes() | self._freezing.get_notes()

    def _set_notes(self, notes: Mapping[str, Any]) -> None:
        super()._set_notes(notes)
        self._freezing.set_notes(notes)

    def _rounds_products(self) -> bool:
        # A Functional config holds no policy for the ops that stand between its layers.
        return self._graph is None and super()._rounds_products()

    def _sublayers(self) -> list[Any]:
        held = super()._sublayers()
        return list(dict.fromkeys(self._graph.layers + held)) if self._graph else held

    @property
    def layers(self) -> list[Any]:
        """The layers directly inside this model."""
        return self._sublayers()

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """The layer with this name, or at this index of `layers`."""
        layers = self.layers
        if (name is None) == (index is None):
            raise ValueError("`get_layer` needs exactly one of `name` and `index`.")
        if index is not None:
            if not -len(layers) <= index < len(layers):
                raise ValueError(f"{self.name!r} has {len(layers)} layers, but `index` is {index}.")
            return layers[index]
        by_name = {layer.name: layer for layer in layers}
        if name not in by_name:
            raise ValueError(
                f"{self.name!r} has no layer {name!r}.{suggestion(str(name), by_name)} "
                f"Its layers are {list(by_name)}."
            )
        return by_name[name]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Applies the model. Arrays go through as one batch, and give arrays."""
        if not args and "inputs" in kwargs and self._graph:
            args = (kwargs.pop("inputs"),)
        if args and type(args[0]) is not np.ndarray:
            args = (self._without_frames(args[0]), *args[1:])
        runs_graph = self._graph and is_built_in(type(self).call)
        if runs_graph and len(args) == 1 and kwargs.keys() <= {"training"} and not current_scope():
            arrays = self._flatten_inputs(calling.data_as_arrays(args[0]))
            is_batch = all(isinstance(each, np.ndarray) and each.ndim for each in arrays)
            if is_batch and len({len(each) for each in arrays}) == 1:
                if not len(arrays[0]):
                    return self._no_outputs(args[0])
                return self._direct_calls.run(self, arrays, kwargs.get("training"))
        return super().__call__(*args, **kwargs)

    def _without_frames(self, inputs: Any) -> Any:
        names = []
        # A `call` of the user's own may take other inputs than its graph does.
        if not self._graph or is_built_in(type(self).call):
            inputs, names = needed_inputs(self, inputs), self.input_names if self._graph else []
        if not any(map(is_pandas, leaves(inputs))):
            return inputs
        return Columns(self).without_pandas(inputs, "x", names)

    def _no_outputs(self, inputs: Any) -> Any:
        outputs = Trainer.predict_on_batch(self, inputs)
        return _tree.map_structure(lambda array: array.view(Array), outputs)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Runs the graph. A subclassed model overrides this."""
        if self._graph is None:
            return super().call(inputs)
        given = zip(self._flatten_inputs(inputs), self._graph.inputs, strict=True)
        return _unwrapped(self._graph.run([_fitted(*pair) for pair in given]))

    def _flatten_inputs(self, inputs: Any) -> list[Any]:
        """The leaves of an array, list or dict of inputs, in the order that `_trace` takes."""
        if self._graph is None:
            self._input_nest = _tree.map_structure(lambda _: 0, inputs, _tree.is_numbers)
            return _tree.flatten(inputs, _tree.is_numbers)
        if type(inputs) is np.ndarray and len(self._graph.inputs) == 1:
            return [inputs]
        names, declared = self.input_names, self._graph.input_nest
        inputs = only_needed(inputs, declared, names)
        check_order(inputs, declared, f"The input of {self.name!r}")
        if isinstance(inputs, Mapping) and not is_nested_like(inputs, declared):
            if set(inputs) != set(names):
                keys = list(declared) if isinstance(declared, dict) else names
                raise ValueError(f"{self.name!r} has the inputs {keys}, but got {list(inputs)}.")
            return [inputs[name] for name in names]
        flat = _tree.flatten(inputs, _tree.is_numbers)
        if len(flat) != len(names):
            raise ValueError(
                f"{self.name!r} takes {len(names)} input(s), {names}, but got {len(flat)}."
            )
        return flat

    def _trace(self, inputs: Sequence[Tensor], training: bool | None) -> Trace:
        """Runs every `call` on new tensors, building the model first if need be."""
        nest = self._graph.input_nest if self._graph else self._input_nest
        if nest is None or len(_tree.flatten(nest)) != len(inputs):
            nest = 0 if len(inputs) == 1 else [0] * len(inputs)
        with tracing(training) as scope:
            outputs = self(_tree.pack_as(nest, inputs))
            flat = [to_tensor(each) for each in _tree.flatten(outputs)]
            losses = [penalty for _, penalty in scope.penalties] + self._weight_penalties()
        self._input_nest = _tree.map_structure(lambda _: 0, nest)
        self._output_nest = _tree.map_structure(lambda _: 0, outputs)
        if self._exposed and len(self._exposed.inputs) == len(inputs):
            for exposed, tensor in zip(self._exposed.inputs, inputs, strict=True):
                scope.results[id(exposed)] = [tensor]
        return Trace(flat, losses, scope)

    def _pack_outputs(self, flat: Sequence[Any]) -> Any:
        """Flat outputs in the model's own form. As in Keras, a list of one is unwrapped."""
        nest = self._output_nest
        if nest is None and self._graph:
            nest = self._graph.output_nest
        return _unwrapped(_tree.pack_as(nest, flat))

    @property
    def input_names(self) -> list[str]:
        """The name of each input: its key in a dict, else that of its `Input`."""
        return _names(self._graph.input_nest if self._graph else self._input_nest, "input")

    @property
    def output_names(self) -> list[str]:
        """The name of each output: its key in a dict, else that of the layer that gives it."""
        return _names(self._graph.output_nest if self._graph else self._output_nest, "output")

    def _expose_graph(self) -> None:
        shapes = (self._build_shapes or {}).get("input_shape")
        if self._graph or self._exposed or shapes is None:
            return
        inputs = _tree.map_structure(lambda shape: Input(shape[1:]), shapes, _tree.is_shape)
        takes_mode = "training" in parameter_names(type(self).call)
        self._exposing = True
        try:
            with not_tracing():
                outputs = self.call(inputs, **({"training": None} if takes_mode else {}))
        finally:
            self._exposing = False
        self._exposed = Graph(inputs, outputs)

    def _shown_graph(self) -> Graph:
        self._expose_graph()
        graph = self._graph or self._exposed
        if graph is None:
            raise AttributeError(
                f"{self.name!r} has no inputs or outputs until it is built. Give it an Input, or "
                "call it, its `build` or its `fit`."
            )
        return graph

    @property
    def inputs(self) -> list[Tensor]:
        """The input tensors, flat."""
        return list(self._shown_graph().inputs)

    @property
    def outputs(self) -> list[Tensor]:
        """The output tensors, flat."""
        return list(self._shown_graph().outputs)

    @property
    def input(self) -> Any:
        """The input tensor, or their list or dict."""
        return _unwrapped(self._shown_graph().input_nest)

    @property
    def output(self) -> Any:
        """The output tensor, or their list or dict."""
        return _unwrapped(self._shown_graph().output_nest)

    @property
    def input_shape(self) -> Any:
        """The shape of `input`."""
        return calling.shapes_of(self.input)

    @property
    def output_shape(self) -> Any:
        """The shape of `output`."""
        return calling.shapes_of(self.output)

    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Prints a table of the layers, with their output shapes and weight counts.

        Args:
            line_length: The table's width.
            positions: Where each column ends, as shares of the width.
            print_fn: Takes the text, in place of the terminal.
            expand_nested: Whether to list the layers of models inside.
            show_trainable: Whether to add a column that says which layers are frozen.
            layer_range: Patterns for the names of the first and last layers to show.
        """
        from cnnkit.models.summary import print_summary

        print_summary(
            self, line_length, positions, print_fn, expand_nested, show_trainable, layer_range
        )

    def get_config(self) -> dict[str, Any]:
        """The architecture in Keras 3's format, without weights."""
        if self._graph and self._was_given_its_graph():
            head = {"name": self.name, "trainable": self.trainable}
            return head | graph_config.own_options(self) | graph_config.write(self._graph)
        return super().get_config()

    def _was_given_its_graph(self) -> bool:
        """False for a subclass that makes its own layers, and is rebuilt by making it again."""
        return any(map(is_graph_tensor, _tree.flatten(self._constructor_call)))

    @classmethod
    def _argument_names(cls) -> tuple[str, ...]:
        return ()

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Any:
        """Makes a model, with new weights, from the result of `get_config`."""
        with custom_object_scope(custom_objects):
            if not graph_config.holds_graph(config):
                return super().from_config(config)
            inputs, outputs = graph_config.read(config)
            model = cls(inputs=inputs, outputs=outputs, **graph_config.read_options(cls, config))
        model.name = config.get("name") or model.name
        # Each layer's own config says whether it is frozen.
        model._trainable = bool(config.get("trainable", True))
        return model

    def to_json(self, **kwargs: Any) -> str:
        """The architecture as text for `model_from_json`. The arguments go to `json.dumps`."""
        return json.dumps(
            serialize_keras_object(self) | {"cnnkit_version": cnnkit.__version__}, **kwargs
        )

    def save(
        self, filepath: Any, overwrite: bool = True, zipped: bool | None = None, **options: Any
    ) -> None:
        """Writes the whole model to a `.keras` or `.h5` file. See `saving.save_model`."""
        cnnkit.saving.save_model(self, filepath, overwrite, zipped, **options)

    def save_weights(self, filepath: Any, overwrite: bool = True) -> None:
        """Writes the weights to a `.weights.h5` or `.h5` file. See `saving.save_weights`."""
        cnnkit.saving.save_weights(self, filepath, overwrite)

    def load_weights(
        self, filepath: Any, skip_mismatch: bool = False, *, by_name: bool = False
    ) -> None:
        """Reads the weights from a file. See `saving.load_weights`."""
        cnnkit.saving.load_weights(self, filepath, skip_mismatch, by_name=by_name)

    def export(
        self,
        filepath: Any,
        format: str | None = None,
        verbose: bool | None = None,
        input_signature: Any = None,
    ) -> None:
        """Writes the op graph and weights for ONNX Runtime, or for cnnkit's C++ library.

        Args:
            format: "onnx" or "cnnkit". By default, the file's ending.
            verbose: Whether to print the inputs and outputs.
            input_signature: A shape or `InputSpec` for each input, in place of the model's own.
        """
        from cnnkit.export import export_model

        export_model(self, filepath, format, verbose, input_signature)


class Functional(Model):
    """The class of `Model(inputs, outputs)`."""

    _keras_module = "keras.src.models.functional"


def _unwrapped(nest: Any) -> Any:
    return nest[0] if isinstance(nest, list | tuple) and len(nest) == 1 else nest


def _names(nest: Any, stem: str) -> list[str]:
    flat = _tree.flatten(nest)
    if isinstance(nest, dict) and len(nest) == len(flat):
        return sorted(nest)
    names = [getattr(leaf, "name", f"{stem}_{place}") for place, leaf in enumerate(flat, start=1)]
    # One layer may give several outputs.
    seen: Counter[str] = Counter()
    for place, name in enumerate(names):
        names[place] = f"{name}_{seen[name]}" if seen[name] else name
        seen[name] += 1
    return names


def _fitted(given: Any, declared: Any) -> Any:
    """A model's input, checked. As in Keras, a last axis of extent 1 is added or dropped."""
    tensor, shape = to_tensor(given), declared.shape
    if tensor.ndim == len(shape) + 1 and tensor.shape[-1] == 1:
        tensor = ops.squeeze(tensor, -1)
    elif tensor.ndim == len(shape) - 1 and shape[-1] == 1:
        tensor = ops.expand_dims(tensor, -1)
    if tensor.ndim != len(shape) or any(
        None not in extents and extents[0] != extents[1]
        for extents in zip(tensor.shape[1:], shape[1:], strict=True)
    ):
        is_one_sample = tensor.ndim == len(shape) - 1 and given.shape[1:] == shape[2:]
        hint = " For a single sample, add the batch axis: `x[None]`." if is_one_sample else ""
        raise ValueError(
            f"Input {declared.name!r} expects shape {shape}, but got {given.shape}.{hint}"
        )
    return tensor

"""Symbolic tensors, and their passage to and from the engine."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnkit import _core, _tree, ops
from cnnkit.ops.scope import REHEARSED_ROWS, current_scope

if TYPE_CHECKING:
    from cnnkit.ops.operation import Node

Shape = tuple[int | None, ...]

_PRODUCTS = ("dense", "conv", "conv_transpose")
_CHANGING_OPS = ("input", "variable", "dropout", "random_uniform")


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return getattr(ops, name)(*((other, self) if reflected else (self, other)))

    return method


class Tensor:
    """A value that the engine will compute later. It has a shape and operators, but no numbers.

    The engine holds every tensor as float32; `dtype` says what the numbers stand for.
    """

    # Makes `array * tensor` reach __rmul__.
    __array_priority__ = 100

    #: The call that made this tensor, if it is part of a Functional graph.
    node: "Node | None" = None

    def __init__(self, value: _core.Value, dtype: str = "float32") -> None:
        self._value = value
        self.dtype = dtype

    @property
    def value(self) -> _core.Value:
        """The engine's node."""
        return self._value

    def _read(self) -> "Tensor":
        """This tensor as an operand, whose `value` is the engine's node."""
        return self

    @property
    def shape(self) -> Shape:
        """The extents, with None for those that only the data fixes."""
        return self._value.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def name(self) -> str:
        """The name of the layer or op that made this tensor."""
        return self.node.operation.name if self.node else self._value.op

    def numpy(self) -> Any:
        """The numbers of a tensor that is computed from constants alone."""
        return self._known_values()

    def _known_values(self) -> Any:
        if any(each.op in _CHANGING_OPS for each in _core.topological_order([self._read().value])):
            raise TypeError(
                f"A symbolic tensor (shape {self.shape}) has no value yet: layers and losses are "
                "traced once and run later by the engine. Use `ops.where` or `ops.cond` in place "
                "of a Python `if`, and `cnnkit.ops` in place of NumPy or `math`."
            )
        return np.asarray(evaluate(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._known_values(), dtype=dtype)

    def __bool__(self) -> bool:
        return bool(self._known_values())

    def __float__(self) -> float:
        return float(self._known_values().item())

    def __int__(self) -> int:
        return int(self._known_values().item())

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(
                f"A tensor of shape {self.shape} has no fixed length. Use `ops.shape(x)[0]`."
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return ops.get_item(self, key)

    def __repr__(self) -> str:
        return f"<Tensor shape={self.shape}, dtype={self.dtype}, name={self.name}>"

    def __neg__(self) -> Any:
        return ops.negative(self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return ops.absolute(self)

    def __invert__(self) -> Any:
        return ops.logical_not(self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("true_divide"), _operator("true_divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __xor__ = __rxor__ = _operator("logical_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__


class Array(np.ndarray[Any, Any]):
    """The result of a call on arrays: a NumPy array that also has a Keras tensor's `numpy()`."""

    def numpy(self) -> Any:
        """The same numbers as a plain array."""
        return np.asarray(self)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if plain.ndim == 0 else plain

    def __repr__(self) -> str:
        return repr(self.numpy())


def to_tensor(x: Any) -> Tensor:
    """`x` if it is a tensor, a weight as it now stands, and anything else as a constant."""
    if isinstance(x, Tensor):
        return x._read()
    if isinstance(x, list | tuple) and any(isinstance(each, Tensor) for each in _tree.flatten(x)):
        return to_tensor(ops.stack(list(x)))
    array = np.asarray(x)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"Expected a tensor or an array of real numbers, but got {x!r:.80}.")
    dtype = {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int32")
    return Tensor(_core.constant(array.astype(np.float32, copy=False)), dtype)


def placeholder(shape: Sequence[int | None], name: str = "input") -> Tensor:
    """A tensor that stands for data."""
    return Tensor(_core.input(shape, name))


def apply(op: str, *inputs: Any, **attributes: Any) -> Tensor:
    """Adds one of the engine's ops to the graph. Attributes that are None are left out.

    A product follows the dtype policy of the layer that is being called, unless given `bfloat16`.
    """
    scope = current_scope()
    if op in _PRODUCTS and scope and scope.layers and scope.layers[-1]._rounds_products():
        attributes.setdefault("bfloat16", 1)
    operands = [to_tensor(each) for each in inputs]
    given = {name: each for name, each in attributes.items() if each is not None}
    result = Tensor(_core.apply(op, [each.value for each in operands], **given))
    if scope and scope.rehearsal and result.shape.count(REHEARSED_ROWS) > 1:
        # Code that means to pair all rows gives its operands one rank first.
        scope.crossings += len({each.ndim for each in operands if REHEARSED_ROWS in each.shape}) > 1
    return result


def with_dtype(x: Tensor, dtype: str) -> Tensor:
    """The same numbers, taken to stand for `dtype`."""
    return Tensor(x._read().value, dtype)


def to_result(values: Any, tensor: Tensor) -> Array:
    """The engine's float32 `values` for `tensor`, as users get them."""
    return values.astype(tensor.dtype, copy=False).view(Array)


def evaluate(nest: Any) -> Any:
    """`nest` with each tensor computed. None of them may depend on a placeholder."""
    tensors = [leaf._read() for leaf in _tree.flatten(nest) if isinstance(leaf, Tensor)]
    arrays = iter(_core.evaluate([tensor.value for tensor in tensors]) if tensors else ())
    return _tree.map_structure(
        lambda leaf: to_result(next(arrays), leaf) if isinstance(leaf, Tensor) else leaf, nest
    )

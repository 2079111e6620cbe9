"""Random tensors. In a trace they are drawn afresh at each step."""

from typing import Any

from cnnkit import _core, ops
from cnnkit._arguments import check_float, check_number, check_seed
from cnnkit._configurable import Configurable
from cnnkit._seeds import current_source, derive_seed, draw_seed
from cnnkit.ops.operation import operation
from cnnkit.ops.scope import current_scope
from cnnkit.ops.tensor import Tensor, apply, to_tensor

__all__ = ["SeedGenerator", "dropout", "normal", "randint", "uniform"]


class SeedGenerator(Configurable):
    """A repeatable stream of seeds. Without `seed`, it starts from the global seed."""

    def __init__(self, seed: int | None = None) -> None:
        given = check_seed(seed)
        #: The 32 bits from which the whole stream follows.
        self.seed = draw_seed() if given is None else given % 2**32
        self._drawn = 0
        self._is_seeded = given is not None
        self._home = self._surroundings()

    def next(self) -> int:
        """The seed for one random op.

        Each trace starts the stream again, since the engine varies the numbers by step.
        """
        scope = current_scope()
        if scope:
            scope.record.seeds_drawn[self] += 1
            if not scope.record.needs_new_seeds:
                return derive_seed(self.seed, scope.record.seeds_drawn[self])
        if self._home == self._surroundings():
            self._drawn += 1
            return derive_seed(self.seed, self._drawn)
        source = current_source()
        start = source.worker if self._is_seeded else source.path
        return derive_seed(self.seed, start + self._drawn + source.visit(self))

    def _surroundings(self) -> int | bytes:
        """Where these change, the stream branches.

        Each worker needs numbers of its own. Without a `seed`, a new global seed counts too.
        """
        source = current_source()
        return source.worker if self._is_seeded else source.identity


Seed = int | SeedGenerator | None


def _op_seed(seed: Seed) -> int:
    scope = current_scope()
    if seed is None and scope and scope.layers:
        seed = scope.layers[-1]._seed_generator
    elif seed is None and scope and scope.step and not scope.step.needs_new_seeds:
        if scope.step.seeds is None:
            scope.step.seeds = SeedGenerator(current_source().standing_seed())
        return scope.step.seeds.next()
    return (seed if isinstance(seed, SeedGenerator) else SeedGenerator(seed)).next()


def _draw(op: str, shape: Any, dtype: Any, seed: Seed) -> Tensor:
    check_float(dtype)
    values = apply(op, ops.zeros(shape), seed=_op_seed(seed))
    if isinstance(seed, int) and None not in values.shape:
        # As in Keras, a plain integer gives the same numbers every time.
        return to_tensor(_core.evaluate([values.value])[0])
    return values


@operation(module="random")
def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Any:
    """Draws from a normal distribution."""
    return _draw("random_normal", shape, dtype, seed) * stddev + mean


@operation(module="random")
def uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Any:
    """Draws evenly from [minval, maxval)."""
    return _draw("random_uniform", shape, dtype, seed) * (maxval - minval) + minval


@operation(module="random")
def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Seed = None) -> Any:
    """Draws whole numbers evenly from [minval, maxval)."""
    drawn = ops.floor(uniform(shape, minval, maxval, seed=seed))
    # Rounding can reach the open end.
    return ops.cast(ops.minimum(drawn, maxval - 1), dtype)


@operation(module="random")
def dropout(inputs: Any, rate: float, noise_shape: Any = None, seed: Seed = None) -> Any:
    """Zeroes a share `rate` of the elements, and scales the rest to keep the mean.

    Axes where `noise_shape` is 1 share one choice. None in it stands for the input's extent.
    """
    x, rate = to_tensor(inputs), check_number(rate, "rate", 0, 1)
    if rate in (0, 1):
        return ops.zeros_like(x) if rate else x
    if noise_shape is None:
        return apply("dropout", x, rate=rate, seed=_op_seed(seed))
    if len(noise_shape) > x.ndim:
        raise ValueError(f"`noise_shape` {noise_shape} has more axes than the input, {x.shape}.")
    extents = ops.shape(x)[x.ndim - len(noise_shape) :]
    mask_shape = [
        extent if given is None else given
        for extent, given in zip(extents, noise_shape, strict=True)
    ]
    scales = dropout(ops.ones(mask_shape), rate, seed=seed)
    return ops.where(scales, x * scales, 0)

"""Gather and scatter, and the op with several results that splits."""

import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import assert_close, integers, normal, op, pick, placeholder, seeds, total


def as_operands(rng, arrays, share_rows):
    """Each array as a constant or, if it has the rows of the first that may, as an input."""
    values, inputs, given = [], [], []
    for array, may in zip(arrays, share_rows, strict=True):
        dtype = array.dtype.name
        if may and array.ndim and len(array) == len([*given, array][0]) and pick(rng, 0, 1, 1):
            inputs.append(_core.input([None, *array.shape[1:]], dtype=dtype))
            given.append(array)
            values.append(inputs[-1])
        else:
            values.append(_core.constant(array, dtype))
    return values, lambda outputs: _core.Program(inputs, outputs).run(given)[0]


@pytest.mark.usefixtures("each_team")
def test_gather_and_scatter_in_every_arrangement():
    for rng in seeds(80):
        shape = [pick(rng, 1, 5, 10), *integers(rng, 1, 6, rng.integers(4))]
        axis = int(rng.integers(len(shape)))
        batch_axes = int(rng.integers(axis + 1))
        picks = [*shape[:batch_axes], *[pick(rng, 10, 3), 2][: rng.integers(3)]]
        indices = np.asarray(rng.integers(-shape[axis], shape[axis], picks), pick(rng, "i4", "i8"))
        table = pick(rng, normal(rng, *shape), rng.integers(2**62, size=shape))
        options = {"axis": axis, "batch_axes": batch_axes}
        picked = reference.gather(table, indices, **options)
        (x, at), run = as_operands(rng, [table, indices], [True, True])
        np.testing.assert_array_equal(run([op("gather", x, at, **options)])[0], picked, strict=True)

        (updates, at), run = as_operands(rng, [picked, indices], [True, True])
        (found,) = run([op("scatter", updates, at, size=shape[axis], **options)])
        # Both add in the order of the indices, so even floats agree to the last bit.
        expected = reference.scatter(picked, indices, size=shape[axis], **options)
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.usefixtures("each_team")
def test_a_lookup_trains_its_table(rng):
    table, ids, upstream = normal(rng, 50, 9), rng.integers(50, size=(20, 7)), normal(rng, 20, 7, 9)
    variable, optimizer = _core.Variable(table), _core.Optimizer("sgd", learning_rate=1)
    inputs = [_core.input([None, 7], dtype="int32"), placeholder(upstream)]
    loss = total(op("multiply", op("gather", variable, inputs[0], axis=0), inputs[1]))
    _core.Program(inputs, loss=loss, variables=[variable], optimizer=optimizer).run(
        [ids, upstream], 15
    )
    expected = np.float64(table)
    np.subtract.at(expected, ids, upstream)
    assert_close(variable.numpy(), expected)


def test_the_gradient_of_scatter_gathers(rng):
    updates, weights = _core.constant(normal(rng, 4, 3)), normal(rng, 5, 3)
    ids = np.array([4, 0, 4, -2])
    loss = total(op("multiply", op("scatter", updates, ids, size=5, axis=0), weights))
    np.testing.assert_array_equal(_core.evaluate(_core.gradients(loss, [updates]))[0], weights[ids])


@pytest.mark.usefixtures("each_team")
@pytest.mark.parametrize("index", [5, -6, 2**40])
@pytest.mark.parametrize("name", ["gather", "scatter"])
def test_an_index_out_of_range_raises_and_undoes_its_step(name, index):
    ids, steps = _core.input([None], dtype="int64"), _core.Variable(np.zeros(()))
    if name == "gather":
        found = op("gather", np.arange(5), ids, axis=0)
    else:
        found = op("scatter", ids, ids, size=5, axis=0)
    program = _core.Program(
        [ids], totals=[total(found)], assignments=[(steps, op("add", steps, 1))]
    )
    with pytest.raises(ValueError, match=f"index {index} is out of range for an axis of extent 5"):
        program.run([np.array([0, 1, 2, index, 3, 4])], 2)
    assert steps.numpy() == 1


def test_a_bad_index_among_fixed_weights_raises_each_time():
    x = _core.input([None])
    program = _core.Program([x], [op("add", x, op("gather", np.arange(3), 3, axis=0))])
    for _ in range(2):
        with pytest.raises(ValueError, match="out of range"):
            program.run([np.zeros(2)])


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("gather", [(3, 4), (2,)], {"axis": 2}, "out of range"),
        ("gather", [(3, 4), (2, 1)], {"axis": 1, "batch_axes": 1}, "batch axes"),
        ("gather", [(3, 4), (3, 1)], {"axis": 0, "batch_axes": 1}, "batch axes"),
        ("scatter", [(3, 4), (2,)], {"axis": 0, "size": 5}, "differ"),
        ("scatter", [(3,), (3, 2)], {"axis": 0, "size": 5}, "do not match"),
        ("scatter", [(3,), (3,)], {"axis": 0, "size": 0}, "positive"),
        ("split", [(3, 4)], {"axis": 1, "sizes": [1, 2]}, "differ"),
    ],
)
def test_bad_shapes(name, shapes, options, message):
    with pytest.raises(ValueError, match=message):
        op(name, *map(np.zeros, shapes), **options)


def test_split_has_several_results_and_one_gradient(rng):
    array = normal(rng, 4, 6)
    x = placeholder(array)
    split = op("split", x, sizes=[1, 3, 2], axis=-1)
    first, _, last = split.results
    loss = op("add", total(op("square", first)), total(last))
    part, slope = _core.Program([x], [last, op("gradient", loss, x)]).run([array])[0]
    np.testing.assert_array_equal(part, array[:, 4:])
    np.testing.assert_array_equal(
        slope, np.hstack([2 * array[:, :1], np.tile([0, 0, 0, 1, 1], (4, 1))])
    )
    for misuse in (lambda: op("relu", split), lambda: _core.Program([x], [split])):
        with pytest.raises(ValueError, match="several results"):
            misuse()

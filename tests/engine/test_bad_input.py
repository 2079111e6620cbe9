"""Mistakes raise ValueError with their cause. A crash would end the whole test run."""

import numpy as np
import pytest

from cnnkit import _core
from engine.harness import compute, op, total

IMAGE, KERNEL, MATRIX = (2, 5, 5, 4), (3, 3, 4, 6), (2, 4)


@pytest.mark.parametrize(
    ("name", "shapes", "attributes", "message"),
    [
        ("convolve", [IMAGE], {}, "no op named"),
        ("conv_input_gradient", [IMAGE, KERNEL], {}, "no op named"),
        ("conv", [IMAGE], {}, "cannot take 1 inputs"),
        ("conv", [IMAGE, KERNEL], {"stride": [1, 1]}, "no option 'stride'"),
        ("conv", [IMAGE, KERNEL], {"strides": [0, 1]}, "strides"),
        ("conv", [IMAGE, KERNEL], {"strides": 2}, "list of whole numbers"),
        ("conv", [IMAGE, KERNEL], {"dilations": [3, 3]}, "larger than the input"),
        ("conv", [IMAGE, KERNEL], {"padding": "full"}, "padding must be"),
        ("conv", [IMAGE, KERNEL], {"groups": 4}, "groups"),
        ("conv", [IMAGE, (3, 3, 5, 6)], {}, "channels"),
        ("conv", [MATRIX, KERNEL], {}, "4 axes"),
        ("conv_transpose", [IMAGE, (3, 3, 6, 4)], {"output_padding": [1, 1]}, "output_padding"),
        ("max_pool", [IMAGE], {}, "'window' is missing"),
        ("max_pool", [IMAGE], {"window": [6, 2]}, "larger than the input"),
        ("dense", [MATRIX, (5, 3)], {}, "4 and 5"),
        ("add", [MATRIX, (3,)], {}, "cannot be broadcast"),
        ("reshape", [MATRIX], {"shape": [0, 3]}, "cannot reshape"),
        ("transpose", [MATRIX], {"axes": [0, 0]}, "no permutation"),
        ("slice", [MATRIX], {"axis": 1, "start": 4}, "leaves nothing"),
        ("sum", [MATRIX], {"axes": [2]}, "out of range"),
        ("sum", [MATRIX], {"axes": [1, -1]}, "twice"),
        ("pad", [MATRIX], {"before": [0, -1], "after": [0, 0]}, "at least 0"),
        ("concatenate", [MATRIX, IMAGE], {"axis": 1}, "cannot concatenate"),
        ("dropout", [MATRIX], {"rate": 1, "seed": 0}, "rate"),
        ("resample", [IMAGE, (3, 6)], {}, "maps"),
        ("resize", [IMAGE], {"size": [0, 4]}, "size"),
        ("with_update", [MATRIX, (3,), (3,)], {}, "only a variable"),
    ],
)
def test_bad_ops(name, shapes, attributes, message):
    first, *others = (np.ones(shape) for shape in shapes)
    with pytest.raises(ValueError, match=message):
        compute(lambda op, x: op(name, x, *others, **attributes), first)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([np.ones((3, 4))], {}, "expected 2 arrays"),
        ([np.ones((3, 5)), np.ones(3)], {}, r"'x' expects the shape \(None, 4\)"),
        ([np.ones(()), np.ones(3)], {}, "expects the shape"),
        ([np.ones((3, 4)), np.ones(2)], {}, "same number of rows"),
        ([np.ones((0, 4)), np.ones(0)], {}, "no rows"),
        ([np.ones((3, 4), complex), np.ones(3)], {}, "real numbers"),
        ([np.ones((3, 4), object), np.ones(3)], {}, "real numbers"),
        ([np.ones((3, 4)), np.ones(3)], {"batch_size": -1}, "batch_size"),
        ([np.ones((3, 4)), np.ones(3)], {"order": np.array([3])}, "row 3 of 3"),
        ([np.ones((3, 4)), np.ones(3)], {"batch_size": 1, "rates": np.ones(2)}, "rates"),
        ([np.ones((3, 4)), np.ones(3)], {"rates": np.array([np.nan])}, "learning rate"),
        *(
            ([np.ones((10, 4)), np.array([0] * 9 + [label])], {}, "row 9 has the label")
            for label in (4, -1, 0.5, np.nan)
        ),
    ],
)
def test_bad_arrays(cpu, arrays, options, message):
    cpu.threads(2)
    x, labels = _core.input([None, 4], "x"), _core.input([None])
    program = _core.Program([x, labels], [op("add", x, op("one_hot", labels, classes=4))])
    with pytest.raises(ValueError, match=message):
        program.run(arrays, **options)
    assert program.run([np.ones((1, 4)), np.array([2])])[0][0].tolist() == [[1, 1, 2, 1]]


def test_bad_programs():
    x, arrays = _core.input([None, 4]), [np.ones((8, 4))]
    weight, optimizer = _core.Variable(np.ones(4)), _core.Optimizer("sgd")
    y = op("multiply", x, weight)
    training = {"variables": [weight], "optimizer": optimizer}
    for options, message in [
        ({"outputs": [_core.input([None], "stray")]}, "'stray'"),
        ({"outputs": [total(x)]}, "no batch axis"),
        ({"outputs": [op("sum", x, axes=[0])]}, "no batch axis"),
        (training, "needs a loss"),
        ({**training, "loss": y}, "one number"),
        (
            {**training, "loss": total(y), "constraints": [(weight, total(op("abs", weight)))]},
            "shape",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            _core.Program([x], **options).run(arrays, batch_size=4)
    np.testing.assert_array_equal(weight.numpy(), 1)


def test_an_empty_axis_is_refused():
    x = _core.input([None, None])
    with pytest.raises(ValueError, match="empty"):
        _core.Program([x], [op("relu", x)]).run([np.ones((2, 0))])


def test_too_much_memory_is_refused():
    with pytest.raises(MemoryError, match="batch_size"):
        compute(lambda op, x: op("repeat", x, repeats=[1, 2**22, 2**22]), np.ones((2, 1, 1)))


def test_bad_settings():
    for call, argument in [
        (_core.set_num_threads, -1),
        (_core.set_instruction_set, "mmx"),
        (_core.Optimizer, "adamant"),
        (lambda name: _core.set_optimization(name, True), "magic"),
        (lambda beta: _core.Optimizer("adam", beta_1=beta), 1.5),
    ]:
        with pytest.raises(ValueError, match=str(argument)):
            call(argument)

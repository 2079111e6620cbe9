"""Dtypes of constants and weights, and of the graphs that a Lambda's config holds."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cnnkit import Variable, ops
from cnnkit.ops import lazy
from cnnkit.ops.recording import record, replay
from cnnkit.ops.tensor import to_operands, to_tensor


@pytest.mark.parametrize(
    ("dtype", "number", "expected"),
    [
        ("uint8", 2, "uint8"),
        ("uint8", -1, "int32"),
        ("int64", 2, "int64"),
        ("int32", 0.5, "float32"),
        ("int32", np.int64(2), "int64"),
        ("bfloat16", 0.5, "bfloat16"),
        ("bool", 1, "int32"),
    ],
)
def test_only_pythons_numbers_take_the_dtype_beside_them(dtype, number, expected):
    assert to_operands(to_tensor([1], dtype), number)[1].dtype == expected


def test_a_weight_holds_whole_numbers_exactly():
    count = Variable("ones", (), "int64")
    count.assign_add(2**53)
    lazy.run(count.assign_add, 2)
    assert count.dtype == "int64" and int(count) == 2**53 + 3
    assert [Variable(each).dtype for each in (1, 1.0, [True])] == ["int32", "float32", "bool"]


def test_a_recorded_graph_keeps_dtypes_and_ops_with_several_results():
    def function(x):
        left, right = ops.split(x, 2, axis=1)
        return [left + (2**40 + 1), right > 1]

    graph = json.loads(json.dumps(record(function, (None, 2), "int64")))
    total, is_large = lazy.run(replay, graph, np.array([[1, 2]]))
    assert total.tolist() == [[2**40 + 2]] and is_large.dtype == bool and is_large.all()


def test_in_a_graph_without_dtypes_every_value_is_float32():
    nodes = [
        {"op": "constant", "values": 1.0},
        {"op": "less", "inputs": [1, 0], "attributes": {}},
        {"op": "subtract", "inputs": [2, 0], "attributes": {}},
        {"op": "argmax", "inputs": [0], "attributes": {}},
    ]
    graph = {"inputs": 1, "nodes": nodes, "outputs": [2, 3, 4]}
    outputs = lazy.run(replay, graph, np.array([[1, 3]], np.uint8))
    for found, expected in zip(outputs, ([[0, 1]], [[-1, -2]], [1]), strict=True):
        assert_array_equal(found, np.float32(expected), strict=True)

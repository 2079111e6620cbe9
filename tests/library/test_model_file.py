"""What the C++ loader makes of the graphs that Python writes."""

import struct
import zlib

import numpy as np
import pytest

import cnnkit
from cnnkit import _core, layers
from cnnkit.training.programs import arrays_of, traced, values_of
from layer_cases import CASES, random_weights


def encoded(model, x, training=False):
    inputs, trace = traced(model, x, training)
    names = [f"output_{index}" for index in range(len(trace.outputs))]
    variables = [weight.variable for weight in model.trainable_weights]
    return _core.encode_model(values_of(inputs), values_of(trace.outputs), names, variables)


@pytest.mark.parametrize(
    "layer", [lambda: layers.SpatialDropout1D(0.5), lambda: layers.Lambda(lambda x: x % 2)]
)
def test_plain_layers_store_no_op_that_the_first_release_lacks(layer):
    model = cnnkit.Sequential([cnnkit.Input((2, 3)), layer()])
    _, outputs, _, _ = _core.decode_model(encoded(model, np.ones((1, 2, 3)), training=True))
    assert not {each.op for each in _core.topological_order(outputs)} & {"weigh", "logistic_loss"}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_layer_predicts_the_same_after_loading(case, rng):
    model = case.build(cnnkit)
    model.set_weights(random_weights(model, rng))
    x = case.sample(rng)
    inputs, outputs, _, _ = _core.decode_model(encoded(model, x))
    predicted, _ = _core.Program(inputs, outputs).run(arrays_of(model, x))
    np.testing.assert_array_equal(predicted[0], model.predict(x, verbose=0))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_layer_in_training_is_written_back_unchanged(case, rng):
    data = encoded(case.build(cnnkit), case.sample(rng), training=True)
    assert _core.encode_model(*_core.decode_model(data)) == data


def test_a_shared_layer_is_stored_once_and_a_frozen_one_stays_frozen():
    shared, frozen = layers.Dense(4, use_bias=False), layers.Dense(2, trainable=False)
    x = cnnkit.Input((4,))
    model = cnnkit.Model(x, frozen(shared(shared(x))))
    _, outputs, _, trainable = _core.decode_model(encoded(model, np.ones((1, 4))))
    stored = [value.variable for value in _core.topological_order(outputs) if value.variable]
    assert sorted(variable.shape for variable in stored) == [(2,), (4, 2), (4, 4)]
    assert [variable.shape for variable in trainable] == [(4, 4)]


@pytest.mark.parametrize("name_length", range(8))
def test_the_header_is_as_documented(name_length):
    x = _core.input([None, 3], "x" * name_length)
    data = _core.encode_model([x], [_core.apply("relu", [x])], ["y"], [])
    body = data[24:]
    assert struct.unpack("<8sIIQ", data[:24]) == (b"\x89CNNKIT\n", 2, zlib.crc32(body), len(body))

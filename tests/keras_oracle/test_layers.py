"""Each layer against Keras on TensorFlow, from the same weights."""

import json

import numpy as np
import pytest

import cnnkit
from layer_cases import CASES, random_weights


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)


def assign(model, weights):
    model.set_weights(weights)
    for layer in model.layers:
        # Keras's Normalization reads its weights only when told to.
        getattr(layer, "finalize_state", lambda: None)()


def train_three_steps(library, model, x, y, **options):
    """Gives each weight's change. The last batch is short."""
    before = model.get_weights()
    model.compile(library.optimizers.SGD(0.1), "mse", **options)
    batches = [slice(0, 4), slice(4, 8), slice(8, 10)]
    for rows in batches:
        model.train_on_batch(
            [each[rows] for each in x] if isinstance(x, list) else x[rows], y[rows]
        )
    return [new - old for new, old in zip(model.get_weights(), before, strict=True)]


def assert_within(ours, theirs, path="config"):
    """Whatever our config says, Keras's says too. It has more keys, for options that we lack."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours.keys() - {"build_config", "shared_object_id", "cnnkit_version"}:
            assert key in theirs, f"{path}.{key}"
            assert_within(ours[key], theirs[key], f"{path}.{key}")
    elif isinstance(ours, list) and isinstance(theirs, list):
        assert len(ours) == len(theirs), path
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_within(*pair, f"{path}[{index}]")
    else:
        assert ours == (pytest.approx(theirs) if isinstance(theirs, float) else theirs), path


@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer_matches_keras(keras, case, rng):
    keras.backend.clear_session(free_memory=False)
    ours, theirs = case.build(cnnkit), case.build(keras)
    assert ours.output_shape == theirs.output_shape
    weights = random_weights(theirs, rng)
    assign(ours, weights)
    assign(theirs, weights)
    x = case.sample(rng)
    expected = np.asarray(theirs(x))
    assert relative_error(ours.predict(x, batch_size=4, verbose=0), expected) < 1e-4

    if case.is_portable:
        assert_within(json.loads(ours.to_json()), json.loads(theirs.to_json()))
        for source, library in ((ours, keras), (theirs, cnnkit)):
            copy = library.models.model_from_json(source.to_json())
            assign(copy, weights)
            assert relative_error(np.asarray(copy(x)), expected) < 1e-4

    if not case.is_random:
        y = rng.normal(size=expected.shape).astype("float32")
        changes = train_three_steps(cnnkit, ours, x, y)
        expected_changes = train_three_steps(keras, theirs, x, y, run_eagerly=True)
        for weight, *pair in zip(ours.weights, changes, expected_changes, strict=True):
            assert relative_error(*pair) < 1e-3, weight.path

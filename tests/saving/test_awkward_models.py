"""Whatever the names and nesting, each weight and each of its moments comes back to its place."""

import copy
import pickle

import pytest

import cnnkit
from awkward_models import assert_same_results, awkward, freeze_some, own_classes, scramble, train
from cnnkit.models import clone_model, load_model, model_from_json

CLASSES = own_classes(cnnkit)
each_seed = pytest.mark.parametrize("seed", range(24))
pytestmark = pytest.mark.filterwarnings("error")


def trained(seed):
    model, x = awkward(cnnkit, seed)
    scramble(model, seed)
    freeze_some(model, seed)
    train(model, x)
    return model, x


@each_seed
def test_whole_models(seed, tmp_path):
    model, x = trained(seed)
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    for name in ("a.keras", "a.h5", "folder"):
        model.save(tmp_path / name, zipped=name != "folder")
        copies.append(load_model(tmp_path / name, CLASSES))
    train(model, x)
    for each in copies:
        train(each, x)
        assert_same_results(each, model, x, atol=1e-6)


@each_seed
def test_architectures(seed):
    model, x = trained(seed)
    for each in (clone_model(model), model_from_json(model.to_json(), CLASSES)):
        assert not set(each.weights) & set(model.weights)
        each.set_weights(model.get_weights())
        assert_same_results(each, model, x)


@each_seed
def test_weights_into_a_model_with_other_names_and_other_layers_frozen(seed, tmp_path):
    model, x = trained(seed)
    for name in ("a.weights.h5", "a.h5", "whole.keras", "whole.h5"):
        (model.save if "whole" in name else model.save_weights)(tmp_path / name)
        fresh, _ = awkward(cnnkit, seed)
        freeze_some(fresh, seed + 1)
        fresh.load_weights(tmp_path / name)
        assert_same_results(fresh, model, x)


@each_seed
def test_moments_into_a_model_with_other_layers_frozen(seed, tmp_path):
    model, x = trained(seed)
    model.save_weights(tmp_path / "a.weights.h5")
    other, _ = awkward(cnnkit, seed)
    freeze_some(other, seed + 1)
    train(other, x)
    other.load_weights(tmp_path / "a.weights.h5")
    for ours, theirs in zip(other.weights, model.weights, strict=True):
        if theirs.trainable:
            found, expected = (
                [slot.numpy().tolist() for slot in each.optimizer.engine.slots(weight.variable)]
                for each, weight in ((other, ours), (model, theirs))
            )
            assert found == expected

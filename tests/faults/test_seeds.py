"""A seed makes a rerun repeat, and nothing else does."""

import multiprocessing
import sys

import numpy as np
import pytest

import cnnkit
from cnnkit import data, initializers, layers, random
from cnnkit.utils import set_random_seed
from fault_helpers import in_child, run_script

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

ONES = np.ones((2, 32), "float32")


def always_noisy(seed=None):
    inputs = cnnkit.Input(ONES.shape[1:])
    model = cnnkit.Model(inputs, layers.GaussianNoise(1, seed=seed)(inputs, training=True))
    model.compile("sgd", "mse")
    return model


def ways_to_draw():
    model, layer, generator = always_noisy(), layers.GaussianNoise(1), random.SeedGenerator()
    batches = data.batch([(row, row) for row in ONES], 1)
    noisy_batches = batches.map(lambda x, y: (layer(x, training=True), y))
    return {
        "call": lambda: model(ONES),
        "predict": lambda: model.predict(ONES, 1, verbose=0),
        "predict_on_batch": lambda: model.predict_on_batch(ONES),
        "evaluate": lambda: model.evaluate(ONES, ONES, verbose=0),
        "test_on_batch": lambda: model.test_on_batch(ONES, ONES),
        "layer": lambda: layer(ONES, training=True),
        "stream": lambda: model.predict(noisy_batches, verbose=0),
        "generator": lambda: random.uniform((8,), seed=generator),
        "function": lambda: random.normal((8,)),
        "initializer": lambda: initializers.HeNormal()((4, 4)),
        "shuffle": lambda: list(data.shuffle(range(30), 30)),
    }


def key(values):
    return np.asarray(values).tobytes()


every_way = pytest.mark.parametrize("way", list(ways_to_draw()))


@every_way
@pytest.mark.parametrize("made_anew", [True, False])
def test_a_rerun_repeats_while_calls_and_seeds_differ(way, made_anew):
    earlier = ways_to_draw()

    def run(seed):
        set_random_seed(seed)
        draw = (ways_to_draw() if made_anew else earlier)[way]
        return [key(draw()) for _ in range(3)]

    first, other, again = run(5), run(6), run(5)
    assert first == again
    assert len({*first, *other}) == 6


@every_way
def test_forked_children_differ_and_repeat(way):
    def run():
        set_random_seed(5)
        draw = ways_to_draw()[way]
        children = [in_child(lambda: [in_child(draw), draw(), in_child(draw)]) for _ in range(2)]
        return [key(each) for each in (*children[0], *children[1], draw())]

    first = run()
    assert len(set(first)) == 7
    assert run() == first


@every_way
def test_a_fork_leaves_the_draws_of_the_parent_and_a_seeded_child(way):
    def run(between=lambda: None):
        set_random_seed(5)
        draw = ways_to_draw()[way]
        between()
        return key(draw())

    assert in_child(run) == run()
    if way != "stream":  # Passes and forks are numbered together.
        assert run(lambda: in_child(int)) == run()


def test_a_seed_of_its_own_is_not_moved_by_the_global_one():
    def draws(between):
        generator = random.SeedGenerator(3)
        return [generator.next(), between(), generator.next()]

    expected = draws(lambda: None)
    assert draws(lambda: set_random_seed(9)) == in_child(lambda: draws(lambda: None)) == expected


def test_spawned_workers_differ_on_copies_of_one_model():
    model, results = always_noisy(), set()
    for _ in range(2):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results.add(key(pool.apply(model.predict_on_batch, [ONES])))
    assert len(results) == 2


def test_the_seed_of_a_layer_is_enough_from_one_process_to_the_next():
    script = """
        import numpy as np, cnnkit
        inputs = cnnkit.Input((8,))
        model = cnnkit.Model(inputs, cnnkit.layers.GaussianNoise(1, seed=1)(inputs, training=True))
        print(model(np.ones((1, 8))), model.predict_on_batch(np.ones((1, 8))))
    """
    assert run_script(script) == run_script(script)


def test_pytorch_is_seeded_if_it_has_been_imported(monkeypatch):
    torch = pytest.importorskip("torch")

    def order(seed):
        set_random_seed(seed)
        return [int(each) for each in torch.utils.data.DataLoader(range(20), shuffle=True)]

    assert order(1) == order(1) != order(2**70)
    monkeypatch.delitem(sys.modules, "torch")
    set_random_seed(1)
    assert "torch" not in sys.modules

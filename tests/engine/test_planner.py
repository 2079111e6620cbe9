"""Whatever the planner does, and on any number of threads, the result is the same."""

import numpy as np
import pytest

from cnnkit import _core
from engine.harness import assert_close, check, compute, differentiate, normal, op, pick, seeds
from engine.random_graphs import Network, assert_same_training

ROWS_AND_BATCH_SIZES = [(1, 1), (3, 2), (5, 5), (10, 10), (23, 20)]


def cases(count):
    for rng in seeds(count):
        yield rng, int(rng.integers(2**32)), *pick(rng, *ROWS_AND_BATCH_SIZES)


def plain_training(cpu, seed, rows, batch_size):
    cpu.threads(1)
    cpu.optimize([])
    return Network(seed).train(rows, batch_size)


def test_planned_step_matches_the_unoptimized_one(cpu):
    names = _core.optimizations()
    for rng, *case in cases(120):
        _core.set_instruction_set(pick(rng, *_core.instruction_sets()))
        expected = plain_training(cpu, *case)
        for chosen in (names, [name for name in names if rng.random() < 0.7]):
            cpu.optimize(chosen)
            cpu.threads(pick(rng, 1, 2, 5))
            _core.set_optimization("fewer_threads", "fewer_threads" in chosen and chosen != names)
            assert_same_training(Network(case[0]).train(*case[1:]), expected)


@pytest.mark.parametrize("name", _core.optimizations())
def test_each_optimization_on_and_off(cpu, name):
    for _, *case in cases(8):
        expected = plain_training(cpu, *case)
        for chosen in ([name], set(_core.optimizations()) - {name}):
            cpu.optimize(chosen)
            assert_same_training(Network(case[0]).train(*case[1:]), expected)


@pytest.mark.parametrize("rows", [1, 7, 60])
def test_many_more_threads_than_cores(cpu, rows):
    for _, seed, *_ in cases(3):
        expected = plain_training(cpu, seed, rows, 0)
        cpu.optimize(_core.optimizations())
        cpu.threads(64)
        assert_same_training(Network(seed).train(rows), expected)


def test_threads_that_take_their_rows_a_few_at_a_time(cpu):
    for rng, seed, *_ in cases(10):
        expected = plain_training(cpu, seed, 281, 0)
        cpu.optimize(_core.optimizations())
        cpu.threads(pick(rng, 1, 2))
        assert_same_training(Network(seed).train(281), expected)


@pytest.mark.usefixtures("each_team")
def test_runs_repeat_bit_for_bit():
    for _, seed, *_ in cases(8):
        assert_same_training(Network(seed).train(47, 10), Network(seed).train(47, 10), tolerance=0)


def test_prediction_and_saliency_match_the_unoptimized_ones(cpu):
    def predict(seed, rows, batch_size):
        network = Network(seed)
        saliency = op("gradient", network.loss, network.input)
        arrays = [network.batch(rows)]
        return {
            name: _core.Program([network.input], values).run(arrays, batch_size)[0]
            for name, values in {"outputs": network.outputs, "saliency": [saliency]}.items()
        }

    for rng, *case in cases(40):
        cpu.threads(1)
        cpu.optimize([])
        expected = predict(*case)
        cpu.threads(pick(rng, 1, 2, 5))
        cpu.optimize(_core.optimizations())
        assert_same_training(predict(*case), expected)


@pytest.mark.usefixtures("each_team")
@pytest.mark.parametrize("rows", [1, 10])
def test_a_whole_network_against_the_reference(rng, rows):
    def network(op, x, first, bias, second, gamma, beta, head):
        y = op("max_pool", op("relu", op("add", op("conv", x, first), bias)), window=[2, 2])
        branch = op("conv", op("pad", y, before=[0, 1, 1, 0], after=[0, 1, 1, 0]), second)
        branch = op("normalize_batch", branch, gamma, beta, op("moments", branch), epsilon=1e-3)
        y = op("add", y, op("conv", op("tanh", branch), second, padding="same"))
        return op("log_softmax", op("dense", op("reshape", y, shape=[0, -1]), head))

    shapes = [(3, 3, 2, 9), (9,), (3, 3, 9, 9), (9,), (9,), (4 * 3 * 9, 5)]
    check(network, [normal(rng, rows, 10, 9, 2)], [normal(rng, *shape) / 4 for shape in shapes])


@pytest.mark.usefixtures("each_team")
def test_sums_after_an_op_that_mixes_rows(rng):
    def network(op, x, kernel, scale):
        y = op("conv", op("slice", x, axis=0, step=-1), kernel, groups=4)
        return op("normalize_batch", y, scale, scale, op("moments", y), epsilon=1e-3)

    check(network, [normal(rng, 10, 30, 4)], [normal(rng, 3, 1, 4), normal(rng, 4)])


def test_channels_first_needs_no_inner_transposes(cpu, rng):
    def network(op, x, kernel, bias):
        for _ in range(2):
            x = op("conv", op("transpose", x, axes=[0, 2, 1]), kernel)
            x = op("tanh", op("add", op("transpose", x, axes=[0, 2, 1]), bias))
        return x

    operands = [normal(rng, 4, 3, 9)], [normal(rng, 2, 3, 3), normal(rng, 3, 1)]
    check(network, *operands)
    x = _core.input([None, 3, 9])
    plan = _core.Program([x], [network(op, x, *operands[1])]).describe(operands[0])
    cpu.expect(plan, "direct_conv")
    cpu.expect_count(plan, r"transpose \(4,", 2)


def test_gradient_through_transposed_dropout_uses_the_same_mask(rng):
    def drop(op, x):
        return op("dropout", op("transpose", x, axes=[0, 2, 1]), rate=0.5, seed=1)

    upstream = normal(rng, 4, 7, 5)
    result = differentiate(drop, [np.ones((4, 5, 7))], [], upstream, trains=False)
    assert_close(result.gradients[0], (result.output * upstream).swapaxes(1, 2))


def test_frozen_layers_have_no_backward_pass(cpu, rng):
    x = _core.input([None, 8, 8, 3])
    head = _core.Variable(normal(rng, 4, 2))
    features = op("relu", op("conv", x, _core.Variable(normal(rng, 3, 3, 3, 4))))
    loss = op("mean", op("dense", features, head), axes=[0, 1, 2, 3])
    program = _core.Program([x], loss=loss, variables=[head], optimizer=_core.Optimizer("sgd"))
    plan = program.describe([normal(rng, 8, 8, 8, 3)])
    cpu.expect(plan, "when weights change", "dense_kernel_gradient")
    cpu.expect_count(plan, "gradient", 1)


def test_control_ops(rng):
    x = normal(rng, 3, 4)

    def slope(op, x):
        return op("gradient", op("multiply", x, op("stop_gradient", op("exp", x))), x)

    assert_close(compute(slope, x), np.exp(x))
    assert not compute(lambda op, x: op("gradient", op("floor", x), x), x).any()
    either = op("if_training", 1, 2)
    for training, expected in ((True, 1), (False, 2)):
        assert _core.Program([], [either], training=training).run([])[0] == [expected]


def test_wide_layers_and_those_with_many_weights_take_their_own_numbers_of_rows(cpu, rng):
    def net(op, x, first, second):
        x = op("tanh", op("conv", x, first))
        x = op("average_pool", x, window=[4, 4], strides=[4, 4])
        return op("tanh", op("conv", x, second))

    cpu.threads(1)
    weights = [normal(rng, 3, 3, 1, 128) / 3, normal(rng, 3, 3, 128, 128) / 30]
    plan = check(net, [normal(rng, 16, 26, 26, 1)], weights)
    cpu.expect_count(plan, "depth first", 3)


@pytest.mark.parametrize(
    ("name", "slope", "commutes"),
    [
        ("relu6", [], True),
        ("elu", [], True),
        ("silu", [], False),
        ("leaky_relu", [0.2], True),
        ("leaky_relu", [-0.2], False),
    ],
)
def test_a_max_pool_goes_ahead_of_increasing_activations(cpu, rng, name, slope, commutes):
    def network(op, x):
        return op("max_pool", op(name, x, *slope), window=[2, 2])

    plan = check(network, [4 * normal(rng, 3, 6, 8, 5)])
    cpu.expect_count(plan, rf"{name}\S* \(3, 6, 8, 5\)", 0 if commutes else 2)


@pytest.mark.parametrize("trains", [False, True])
def test_a_max_pool_goes_ahead_of_a_scale_of_either_sign(cpu, trains):
    for rng in seeds(16):
        activation, groups = pick(rng, "relu", "elu", "tanh"), pick(rng, 1, 6)
        pool = pick(rng, {"window": [2, 2]}, {"window": [3, 3], "padding": "same"})

        def network(op, x, kernel, bias, mean, scale, name=activation, groups=groups, pool=pool):
            y = op(name, op("add", op("conv", x, kernel, groups=groups), bias))
            return op("max_pool", op("multiply", op("subtract", y, mean), scale), **pool)

        weights = [normal(rng, 3, 3, 6 // groups, 6) / 4, *normal(rng, 3, 6)]
        plan = check(network, [normal(rng, 3, 9, 10, 6)], weights, trains)
        cpu.expect_count(plan, r"subtract\S* \(3, 7, 8, 6\)", 0)

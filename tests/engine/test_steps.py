"""A step as a graph: phases, the gate at its end, and what a tape records."""

import functools

import numpy as np
import pytest

from cnnkit import _core
from engine.harness import assert_close, normal, op, pick, placeholder, seeds, total
from engine.random_graphs import Network, assert_same_training
from engine.test_ranks import on_ranks

RULES = [("adam", {"clipnorm": 0.5}), ("nadam", {"weight_decay": 0.1}), ("sgd", {"momentum": 0.9})]


class Duel:
    """Two weights with an optimizer each. The critic moves twice, and then the maker."""

    def __init__(self, rule="adam", **options):
        rng = np.random.default_rng(0)
        self.maker, self.critic = (_core.Variable(normal(rng, 20, 20) / 4) for _ in range(2))
        self.optimizers = {
            weight.id: _core.Optimizer(rule, learning_rate=0.02, **options)
            for weight in (self.maker, self.critic)
        }
        self.x, self.scale = _core.input([None, 20]), _core.input([None, 1])
        self.order = [self.critic, self.critic, self.maker]

    def loss(self, weight, values):
        made = op("tanh", op("dense", self.x, values[self.maker.id]))
        score = op("square", op("dense", made, values[self.critic.id]))
        return op(
            "mean",
            op("multiply", score, self.scale) if weight is self.maker else score,
            axes=[0, 1],
        )

    def starts(self):
        return {weight.id: _core.read(weight) for weight in self.order}

    def one_graph(self, communicator=None):
        values, updates, losses = self.starts(), [], []
        for weight in self.order:
            losses.append(self.loss(weight, values))
            current = [values[weight.id]]
            gradients = _core.gradients(losses[-1], current)
            updates.append(
                _core.apply_gradients(self.optimizers[weight.id], [weight], current, gradients)
            )
            (values[weight.id],) = updates[-1].results
        inputs = [self.x, self.scale]
        return _core.Program(
            inputs, totals=losses, updates=updates, finite=losses, communicator=communicator
        )

    def phase_by_phase(self, arrays, batch_size, rates):
        rates = iter(rates)
        for start in range(0, len(arrays[0]), batch_size):
            for weight in self.order:
                step = {"variables": [weight], "optimizer": self.optimizers[weight.id]}
                program = _core.Program(
                    [self.x, self.scale], loss=self.loss(weight, self.starts()), **step
                )
                rate = np.float32([next(rates)]) if weight is self.critic else None
                program.run([array[start : start + batch_size] for array in arrays], rates=rate)

    def state(self):
        found = []
        for weight in (self.maker, self.critic):
            optimizer = self.optimizers[weight.id]
            found += [each.numpy() for each in (weight, *optimizer.slots(weight))]
            found.append(np.array([optimizer.iterations, optimizer.momentum_product]))
        return found


@pytest.fixture
def data(rng):
    return [normal(rng, 26, 20), np.ones((26, 1), np.float32)]


@pytest.mark.usefixtures("each_team")
@pytest.mark.parametrize(("rule", "options"), RULES)
def test_later_phases_see_what_earlier_ones_changed(data, rule, options):
    together, apart = Duel(rule, **options), Duel(rule, **options)
    rates = np.linspace(0.01, 0.03, 6, dtype=np.float32)
    schedules = [(together.optimizers[together.critic.id], rates)]
    together.one_graph().run(data, 10, schedules=schedules)
    apart.phase_by_phase(data, 10, rates)
    for actual, expected in zip(together.state(), apart.state(), strict=True):
        assert_close(actual, expected)
    assert together.optimizers[together.critic.id].iterations == 6


@pytest.mark.usefixtures("each_team")
@pytest.mark.parametrize("spoilt", [0, 1], ids=["every phase", "the last phase"])
def test_a_step_that_is_not_finite_changes_nothing(data, spoilt):
    stopped, short = Duel("nadam"), Duel("nadam")
    short.one_graph().run([array[:10] for array in data], 10)
    data[spoilt][13] = np.nan
    with pytest.raises(_core.NonFiniteError, match="Row 13"):
        stopped.one_graph().run(data, 10)
    for actual, expected in zip(stopped.state(), short.state(), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("cause", ["no epsilon", "overflow"])
def test_new_weights_that_are_not_finite_change_nothing(cause):
    weight = _core.Variable(np.ones(2))
    optimizer = _core.Optimizer("adam" if cause == "no epsilon" else "sgd", learning_rate=10)
    slope = _core.constant(np.float32([0, 1e38]))
    update = _core.apply_gradients(optimizer, [weight], [_core.read(weight)], [slope])
    program = _core.Program([], update.results if cause == "overflow" else [], updates=[update])
    if cause == "no epsilon":
        program.run([])
        optimizer.copy_options(_core.Optimizer("adam", epsilon=0))
    before = weight.numpy()
    with pytest.raises(_core.NonFiniteError):
        program.run([])
    np.testing.assert_array_equal(weight.numpy(), before)


def test_phases_on_ranks_match_one_process(data):
    def train(communicator):
        duel = Duel()
        return [*duel.one_graph(communicator).run(data, 12)[1], *duel.state()]

    for found in on_ranks(3, train):
        for actual, expected in zip(found, train(None), strict=True):
            assert_close(actual, expected)


def test_whole_sums_are_exact_over_ranks():
    numbers = np.array([2**53 + 1, -5, 2**60 + 3, -(2**61) - 1, 77])

    def add(communicator):
        x, held = _core.input([None], dtype="int64"), _core.Variable(np.zeros(()), dtype="int64")
        _core.Program([x], assignments=[(held, total(x))], communicator=communicator).run([numbers])
        return held.numpy().item()

    assert on_ranks(3, add) == [sum(numbers.tolist())] * 3


def test_ranks_refuse_a_shape_that_is_made_of_their_own_rows():
    def halve(communicator):
        x = _core.input([None])
        ones = op("broadcast", 1, op("slice", x, axis=0, stop=1, parts=2))
        return _core.Program([x], totals=[total(ones)], communicator=communicator).run([np.ones(8)])

    with pytest.raises(ValueError, match="cannot be shared among ranks"):
        on_ranks(2, halve)


@pytest.mark.parametrize("case", ["an extent", "a slice of joined batches"])
def test_what_depends_on_the_number_of_rows_holds_for_that_number_only(case):
    x = _core.input([None, 1])
    if case == "an extent":
        y, expected = op("multiply", x, op("extent", op("transpose", x, axes=[1, 0]), axis=1)), 9
    else:
        y, expected = op("slice", op("concatenate", x, x, axis=0), axis=0, stop=4), 4
    program = _core.Program([x], [y])
    program.run([np.ones((4, 1))])
    assert program.run([np.ones((3, 1))])[0][0].sum() == expected
    with pytest.raises(ValueError, match="cannot be shared among ranks"):
        on_ranks(
            2, lambda group: _core.Program([x], [y], communicator=group).run([np.ones((8, 1))])
        )


def test_only_an_update_that_nothing_reads_works_in_place(cpu, data):
    plan = Duel().one_graph().describe(data)
    cpu.expect_count(plan, r"  update\b", 2)
    cpu.expect_count(plan, "  update_in_place", 1)


@pytest.mark.usefixtures("each_team")
def test_assignments_all_read_the_start_of_the_step(rng):
    first, second = normal(rng, 3000), normal(rng, 3000)
    a, b = _core.Variable(first), _core.Variable(second)
    swap = _core.Program([], [_core.read(a)], assignments=[(a, _core.read(b)), (b, _core.read(a))])
    np.testing.assert_array_equal(swap.run([])[0][0], first)
    np.testing.assert_array_equal([a.numpy(), b.numpy()], [second, first])


def test_an_assignment_may_follow_or_precede_an_update():
    weight, sgd = _core.Variable(np.float32([4, 8])), _core.Optimizer("sgd", learning_rate=1)
    update = _core.apply_gradients(
        sgd, [weight], [op("multiply", weight, 0.5)], [_core.read(weight)]
    )
    _core.Program([], updates=[update]).run([])
    assert weight.numpy().tolist() == [-2, -4]
    _core.Program(
        [], updates=[update], assignments=[(weight, op("square", update.results[0]))]
    ).run([])
    assert weight.numpy().tolist() == [1, 4]
    with pytest.raises(ValueError, match="not among its earlier updates"):
        _core.Program([], update.results).run([])
    with pytest.raises(ValueError, match="listed twice"):
        _core.Program([], updates=[update, update])


def test_no_path_gives_no_gradient():
    x, other = _core.input([None]), _core.input([None])
    for cut in ("stop_gradient", "floor"):
        assert _core.gradients(op(cut, x), [x]) == [None]
    assert _core.gradients(op("cast", op("cast", x, dtype="int32"), dtype="float32"), [x]) == [None]
    assert _core.gradients(op("broadcast", other, x), [x]) == [None]


def test_gradients_pass_only_through_what_was_recorded():
    x = _core.input([None])
    outer_start = _core.clock()
    before = op("square", x)
    start = _core.clock()
    y = op("multiply", before, x)
    recorded = [(start, _core.clock())]
    assert _core.gradients(before, [x], recorded) == [None]
    (inner,) = _core.gradients(y, [x], recorded)
    (outer,) = _core.gradients(inner, [x], [(outer_start, _core.clock())])
    assert _core.Program([x], [y, inner, outer]).run([np.float32([3])])[0] == [27, 9, 6]


def test_a_gradient_of_ops_that_were_not_recorded_is_a_constant():
    x = _core.input([None])
    y = op("square", x)
    start = _core.clock()
    z = op("multiply", *_core.gradients(y, [x]), x)
    (slope,) = _core.gradients(z, [x], [(start, _core.clock())])
    assert _core.Program([x], [z, slope]).run([np.float32([3])])[0] == [18, 6]


def test_a_result_is_one_source_however_often_it_is_asked_for():
    x = _core.input([None, 2])
    parts = op("split", x, sizes=[1, 1], axis=1)
    y = op("multiply", parts.results[0], op("result", parts, index=0))
    slopes = _core.gradients(y, parts.results[:1])
    assert _core.Program([x], slopes).run([np.float32([[3, 5]])])[0] == [6]


def test_a_result_of_a_macro_can_be_picked():
    tracked = op("normalize_and_track", [[1], [3]], 1, 0, [0], [1], 0, momentum=0.5)
    assert _core.evaluate([op("result", tracked, index=1)]) == [2]
    with pytest.raises(ValueError, match="has no result 4"):
        op("result", tracked, index=4)


def test_a_source_is_not_confused_with_the_side_that_it_takes():
    x = _core.input([None])
    either = op("if_training", op("square", x), x)
    slopes = _core.gradients(op("add", either, x), [either])
    assert _core.Program([x], slopes).run([np.float32([3])])[0] == [1]


def test_a_gradient_reaches_a_value_that_the_planner_would_fold_away(rng):
    images, kernel = normal(rng, 2, 4, 4, 1), np.ones((3, 3, 1, 1), np.float32)
    x = placeholder(images)
    padded = op("pad", x, before=[0, 1, 1, 0], after=[0, 1, 1, 0])
    slope = op("gradient", op("conv", padded, kernel), padded)
    line = np.convolve(np.ones(4), np.ones(3))
    assert_close(_core.Program([x], [slope]).run([images])[0][0][0, ..., 0], np.outer(line, line))


class TestStackedBatches:
    """Batches joined end to end give the same results whether or not they keep their rows."""

    @staticmethod
    def results(arrays, keeps_rows, communicator=None):
        rng = np.random.default_rng(1)
        real, fake = inputs = [placeholder(array) for array in arrays]
        kernel = _core.Variable(normal(rng, 3, 3, 2, 4))

        def joined(*parts):
            # Reversing the rows twice hides them from the planner.
            for _ in range(0 if keeps_rows else 2):
                parts = [op("slice", part, axis=0, step=-1) for part in parts]
            return op("concatenate", *parts, axis=0)

        both = joined(real, op("tanh", fake))
        hidden = op("dropout", op("conv", both, kernel), rate=0.3, seed=5)
        hidden = op(
            "normalize_batch", hidden, np.ones(4), np.zeros(4), op("moments", hidden), epsilon=1e-3
        )
        scores = op("mean", op("square", hidden), axes=[1, 2, 3])
        labels = joined(*(op("broadcast", label, real, shape=[-1]) for label in (1, 0)))
        noisy = op("add", labels, op("random_uniform", labels, seed=6))
        loss = op("mean", op("square", op("subtract", scores, noisy)), axes=[0])
        of_kernel, of_fake, of_both = _core.gradients(loss, [_core.read(kernel), fake, both])
        outputs = [loss, of_kernel, op("mean", op("square", of_fake), axes=[0])]
        outputs.append(op("mean", op("square", of_both), axes=[0]))
        outputs.append(total(op("slice", scores, axis=0, start=1, parts=2)))
        if communicator is None:
            rows = len(arrays[0])
            outputs += [scores, of_both, *op("split", scores, sizes=[rows, rows], axis=0).results]
            outputs += [op("slice", scores, axis=0, start=1, stop=rows + 1)]
            outputs += [op("reshape", hidden, shape=[rows, -1])]
        program = _core.Program(inputs, outputs, communicator=communicator)
        return program.run(arrays)[0], program.describe(arrays)

    @pytest.mark.usefixtures("each_team")
    @pytest.mark.parametrize("rows", [1, 10])
    def test_against_the_true_order(self, rng, rows):
        arrays = [normal(rng, rows, 5, 6, 2) for _ in range(2)]
        for pair in zip(*(self.results(arrays, keeps)[0] for keeps in (True, False)), strict=True):
            assert_close(*pair, 1e-4)

    def test_on_ranks(self, rng):
        arrays = [normal(rng, 7, 5, 6, 2) for _ in range(2)]
        for found, _ in on_ranks(3, lambda group: self.results(arrays, True, group)):
            for pair in zip(found, self.results(arrays, False)[0][:5], strict=True):
                assert_close(*pair, 1e-4)


class Critic(Network):
    def dropout(self, x):
        # Right after a transpose, the draws would depend on the plan.
        return super().dropout(op("identity", x))


def test_random_critics_with_a_gradient_penalty(cpu):
    """On joined batches and on ranks, against the plainest plan of the true order."""

    def train(seed, communicator=None, keeps_rows=True):
        def joined(x):
            for _ in range(0 if keeps_rows else 2):
                x = op("slice", x, axis=0, step=-1)
            return op("concatenate", x, op("sin", x), axis=0)

        critic = Critic(seed, shareable=True, start=joined)
        critic.outputs = [op("gradient", critic.loss, critic.input)]
        critic.loss = op("add", critic.loss, total(op("square", *critic.outputs)))
        return {**critic.train(7, 5, communicator), "outputs": []}

    for rng in seeds(12):
        seed = rng.integers(2**32)
        cpu.optimize([])
        expected = train(seed, keeps_rows=False)
        cpu.optimize(_core.optimizations())
        cpu.threads(pick(rng, 1, 2))
        for found in on_ranks(2, functools.partial(train, seed)):
            assert_same_training(found, expected, 1e-3)


class TestPlanCache:
    def test_constants_are_data_and_all_else_is_structure(self, rng):
        cache, weight = _core.PlanCache(2), _core.Variable(normal(rng, 3))
        for rows, factor, name in [
            (4, 2, "add"),
            (4, 2, "add"),
            (4, 3, "add"),
            (5, 2, "maximum"),
        ] * 2:
            x, kernel = normal(rng, rows, 7), normal(rng, 7, 3)
            weight.assign(normal(rng, 3))
            (found,) = cache.run([op(name, op("multiply", op("dense", x, kernel), factor), weight)])
            assert_close(found, getattr(np, name)(np.float64(x) @ kernel * factor, weight.numpy()))

    def test_draws_do_not_depend_on_what_else_is_computed(self, rng):
        turned = op("transpose", normal(rng, 2, 5, 6), axes=[0, 2, 1])
        dropped = op("dropout", turned, rate=0.5, seed=1)
        cache = _core.PlanCache(2)
        beside = cache.run([dropped, op("dense", dropped, normal(rng, 5, 100))])
        np.testing.assert_array_equal(beside[0], cache.run([dropped])[0])

    def test_each_variable_and_optimizer_has_its_own_plan(self):
        cache = _core.PlanCache(8)
        weights = [_core.Variable(np.zeros(2)) for _ in range(2)]
        optimizers = [_core.Optimizer("sgd", learning_rate=rate) for rate in (1, 10)]
        for weight, optimizer in [(0, 0), (1, 0), (1, 1), (0, 0)]:
            target = weights[weight]
            gradient = _core.constant(np.float32([1, 2]))
            update = _core.apply_gradients(
                optimizers[optimizer], [target], [_core.read(target)], [gradient]
            )
            cache.run([], [update])
            cache.forget(weights[1].id)
        assert [weight.numpy().tolist() for weight in weights] == [[-2, -4], [-11, -22]]

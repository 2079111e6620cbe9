"""The meaning of GradientTape, on arrays and in a traced function alike."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cnnkit
from cnnkit import GradientTape, Variable, layers, ops, optimizers

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]], np.float32)


@pytest.fixture(params=["arrays", "traced"])
def run(request):
    """Calls a function on X, one way or the other."""
    wrap = cnnkit.function if request.param == "traced" else lambda body: body
    return lambda body: wrap(body)(ops.convert_to_tensor(X))


def test_gradients_come_in_the_nest_of_their_sources(run):
    w, b = Variable([1.0, 2.0, 3.0]), Variable(0.5)

    def body(x):
        with GradientTape() as tape:
            tape.watch(x)
            y = x**2 * w + b
        return tape.gradient(y, {"x": x, "weights": [w, (b,)]})

    found = run(body)
    assert_allclose(found["x"], 2 * X * [1, 2, 3])
    assert_allclose(found["weights"][0], (X**2).sum(0))
    assert float(found["weights"][1][0]) == 6


def test_what_is_unwatched_or_unused_has_no_gradient(run):
    used, unused, frozen = Variable(2.0), Variable([1.0, 1.0]), Variable(3.0, trainable=False)

    def body(x):
        with GradientTape(persistent=True) as tape:
            of_data = ops.exp(x)
            of_weight = used * x
            y = of_data * of_weight * frozen
        assert [each.name for each in tape.watched_variables()] == [used.name]
        zeros = tape.gradient(y, [x, unused], unconnected_gradients="zero")
        return tape.gradient(y, [x, of_data, unused, frozen, of_weight]), zeros

    found, zeros = run(body)
    assert all(each is None for each in found[:4])
    assert_allclose(found[4], 3 * np.exp(X), rtol=1e-6)
    assert_array_equal(zeros[0], np.zeros_like(X))
    assert_array_equal(zeros[1], [0, 0])


def test_weights_can_be_watched_by_hand(run):
    a, b = Variable(2.0), Variable(3.0, trainable=False)

    def body(x):
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(b)
            y = a * b
        return tape.gradient(y, [a, b])

    of_a, of_b = run(body)
    assert of_a is None and float(of_b) == 2


def test_only_recorded_ops_pass_gradients(run):
    w = Variable(3.0)

    def body(x):
        before = w * w
        with GradientTape(persistent=True) as tape:
            with tape.stop_recording():
                paused = w * w * w
            y = w * (before + paused)
        return tape.gradient(y, w), tape.gradient(y * 2, w)

    inside, after = run(body)
    assert float(inside) == 9 + 27 and after is None


def test_reset_forgets_and_a_second_block_goes_on(run):
    w = Variable(3.0)

    def body(x):
        tape = GradientTape()
        with tape:
            forgotten = w * w
            tape.reset()
            y = w * forgotten
        with tape:
            y = y * w
        return tape.gradient(y, w)

    assert float(run(body)) == 2 * 3 * 9


def test_a_tape_answers_once_unless_persistent(run):
    w = Variable(3.0)

    def body(x):
        with GradientTape() as tape:
            y = w * w
        tape.gradient(y, w)
        tape.gradient(y, w)

    with pytest.raises(RuntimeError, match="persistent=True"):
        run(body)


def test_targets_are_summed_with_their_output_gradients(run):
    def body(x):
        with GradientTape(persistent=True) as tape:
            tape.watch(x)
            square, total = x * x, ops.sum(x)
        return (
            tape.gradient([square, total], x),
            tape.gradient([square, total], x, output_gradients=[X, None]),
            tape.gradient(square, x, output_gradients=square),
            tape.gradient(square, x, output_gradients=X.tolist()),
        )

    expected = 2 * X + 1, 2 * X**2 + 1, 2 * X**3, 2 * X**2
    for found, wanted in zip(run(body), expected, strict=True):
        assert_allclose(found, wanted)


def test_nested_tapes_give_second_derivatives(run):
    w = Variable(2.0)

    def body(x):
        with GradientTape() as outer:
            with GradientTape() as inner:
                inner.watch(x)
                y = w * x**3
            slope = inner.gradient(y, x)
            penalty = ops.sum(slope**2)
        return outer.gradient(penalty, w)

    assert_allclose(run(body), (2 * 2 * 9 * X**4).sum(), rtol=1e-6)


def test_jacobians(run):
    kernel = np.arange(6, dtype=np.float32).reshape(3, 2)

    def body(x):
        with GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = ops.matmul(x * x, kernel)
            total = ops.sum(y)
        return tape.jacobian(y, x), tape.batch_jacobian(y, x), tape.jacobian(total, [x])

    whole, by_row, (of_scalar,) = run(body)
    expected = 2 * X[:, None, :] * kernel.T
    assert_allclose(by_row, expected)
    assert_allclose(whole, np.einsum("bij,bc->bicj", expected, np.eye(2)))
    assert_allclose(of_scalar, expected.sum(1))


def test_reads_on_both_sides_of_an_assignment_count_but_it_passes_nothing(run):
    w = Variable(2.0)

    def body(x):
        with GradientTape() as tape:
            first = w * w
            w.assign(first + 1)
            y = first + w * w
        return y, tape.gradient(y, w)

    assert [*map(float, run(body))] == [4 + 25, 4 + 10]
    assert w.numpy() == 5


def test_later_phases_see_updates_and_a_tape_keeps_the_old_weights(run):
    w, first, second = Variable(3.0), optimizers.SGD(0.25), optimizers.SGD(1.0)

    def body(x):
        with GradientTape(persistent=True) as tape:
            square, cube = w * w, w * w * w
        first.apply_gradients([(tape.gradient(square, w), w)])
        between = w * 1
        second.apply([tape.gradient(cube, w)], [w])
        first.apply([ops.ones(())], [w])
        return between, cube

    assert [*map(float, run(body))] == [1.5, 27]
    assert w.numpy() == 1.5 - 27 - 0.25
    assert (first.iterations, second.iterations) == (2, 1)


def test_each_update_has_its_rate_and_constraint(run):
    w = Variable([1.0, 8.0])
    w.constraint = lambda values: ops.maximum(values, 0)
    optimizer = optimizers.SGD(optimizers.schedules.PiecewiseConstantDecay([0, 1], [2, 1, 0.5]))

    def body(x):
        seen = []
        for sign in (1, -1, 1):
            seen.append((optimizer.iterations, optimizer.learning_rate))
            optimizer.apply([np.full(2, sign)], [w])
        return seen

    assert [(int(count), float(rate)) for count, rate in run(body)] == [(0, 2), (1, 1), (2, 0.5)]
    assert_array_equal(w.numpy(), [0.5, 6.5])


def test_missing_gradients_warn_or_raise(run):
    a, b, optimizer = Variable(1.0), Variable(1.0, name="idle"), optimizers.SGD(0.5)
    with pytest.warns(UserWarning, match="no gradient for .'idle'"):
        run(lambda x: optimizer.apply_gradients([(ops.ones(()), a), (None, b)]))
    assert (a.numpy(), b.numpy()) == (0.5, 1)
    with pytest.raises(ValueError, match="No gradients provided"):
        run(lambda x: optimizer.apply_gradients([(None, a)]))
    with pytest.raises(ValueError, match="its gradient has"):
        run(lambda x: optimizer.apply_gradients([(x, a)]))
    with pytest.raises(TypeError, match="each gradient before its weight"):
        run(lambda x: optimizer.apply_gradients([(a, x)]))


def test_a_weight_of_whole_numbers_is_not_trained(run):
    w, count, optimizer = Variable(1.0), Variable(1), optimizers.Adam(0.5, epsilon=0)
    run(lambda x: optimizer.apply([1.0, 1], [w, count]))
    assert_allclose([w.numpy(), count.numpy()], [0.5, 1], rtol=1e-5)


@pytest.mark.parametrize("scale", [None, 0.5])
def test_an_infinite_loss_undoes_the_step_although_its_gradient_is_finite(run, scale):
    norm, optimizer = layers.BatchNormalization(), optimizers.SGD(1.0)
    norm.build(X.shape)
    before = norm.get_weights()

    def body(x):
        with GradientTape() as tape:
            loss = ops.sum(norm(x, training=True)) + np.inf
        gradient = tape.gradient(loss, norm.beta)
        optimizer.apply([gradient * scale if scale else gradient], [norm.beta])

    with pytest.raises(FloatingPointError):
        run(body)
    assert_array_equal(norm.get_weights(), before)
    assert optimizer.iterations == 0


def test_statistics_move_once_for_each_call_and_later_calls_see_them(run):
    norm = layers.BatchNormalization(momentum=0.5, epsilon=0)
    norm.build(X.shape)
    norm.moving_mean.assign(np.zeros(3))

    def body(x):
        with GradientTape():
            norm(x, training=True)
            norm(2 * x, training=True)
            return norm(x, training=False)

    found = run(body)
    mean, variance = 1.25 * X.mean(0), 0.25 + 2.25 * X.var(0)
    assert_allclose(norm.moving_mean.numpy(), mean)
    assert_allclose(found, (X - mean) / np.sqrt(variance), rtol=1e-5)
    assert_allclose(norm.moving_variance.numpy(), variance)


def test_each_random_call_draws_its_own_numbers_and_its_gradient_the_same(run):
    dropout, w = layers.Dropout(0.5), Variable(np.ones(256))

    def body(x):
        with GradientTape() as tape:
            first, second = dropout(w, training=True), dropout(w, training=True)
            noise = cnnkit.random.normal((8,)), cnnkit.random.normal((8,))
        return first, second, noise, tape.gradient(first, w)

    first, second, noise, gradient = run(body)
    assert_array_equal(gradient, first)
    assert not np.array_equal(first, second) and not np.array_equal(*noise)


def test_losses_are_those_of_the_latest_call(run):
    layer, w = layers.ActivityRegularization(l2=1.0), Variable(1.0)

    def body(x):
        with GradientTape() as tape:
            layer(x * 5)
            layer(x * w)
            loss = sum(layer.losses)
        return loss, tape.gradient(loss, w)

    assert_allclose([*map(float, run(body))], [(X**2).sum() / 2, (X**2).sum()])


def test_misuse_is_named():
    w = Variable(1.0)
    with pytest.raises(ValueError, match="inside the tape's `with`"):
        GradientTape().watch(w)
    with GradientTape() as tape:
        y = w * w
        with pytest.warns(UserWarning, match="plain NumPy"):
            tape.watch(X)
        with pytest.warns(UserWarning, match="int32"):
            tape.watch(ops.arange(3, dtype="int32"))
    with pytest.raises(TypeError, match="NumPy's results have no gradient"):
        tape.gradient(float(y), w)
    with pytest.raises(ValueError, match="Functional graph"):
        tape.gradient(cnnkit.Input((2,)), w)
    with pytest.raises(ValueError, match="same function"):
        cnnkit.function(lambda: tape.gradient(y, w))()

"""cnnkit.function: when it traces, and what each call does."""

import copy
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cnnkit
from cnnkit import GradientTape, Variable, layers, ops, optimizers

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


def test_it_traces_once_for_each_signature():
    traces = []

    @cnnkit.function(jit_compile=True, reduce_retracing=True)
    def scaled(data, power=1):
        traces.append(data["x"].shape)
        return {"y": data["x"] ** power * data["by"], "rows": len(data["x"]), "none": None}

    for x, power in [(X, 1), (X + 1, 1), (X.astype("float64"), 1), (X[:2], 1), (X, 2), (X, 1)]:
        for by in (np.float32(2), np.float32(3)):
            result = scaled({"x": x, "by": by}, power=power)
            assert_allclose(result["y"].numpy(), x**power * by, rtol=1e-6)
            assert result["rows"] == len(x) and result["none"] is None
    assert traces == [(8, 3), (2, 3), (8, 3)]


def test_arrays_of_any_shape_and_dtype_pass_exactly():
    big = np.array([2**40 + 1, 3])
    function = cnnkit.function(lambda x, kernel, ids, flag: (x @ kernel, ids + 1, ~flag, x))
    for sign in (1, -1):
        product, ids, flag, same = function(X, sign * X[:3], sign * big, np.array(sign > 0))
        assert_allclose(product, X @ (sign * X[:3]), atol=1e-6)
        assert ids.tolist() == (sign * big + 1).tolist() and flag == (sign < 0)
        assert_array_equal(same, X)


def test_weights_are_read_anew_and_told_apart():
    double = cnnkit.function(lambda weight: weight.assign(weight * 2))
    a, b = Variable(1), Variable(1)
    for weight in (a, a, b, a):
        assert double(weight) is None
    assert (a.numpy(), b.numpy()) == (8, 2)


def test_a_step_builds_trains_and_measures_as_the_plain_code_does():
    def trained(wrap):
        cnnkit.utils.set_random_seed(0)
        model = cnnkit.Sequential([layers.Dense(4), layers.BatchNormalization(), layers.Dense(1)])
        optimizer, mean = optimizers.RMSprop(), cnnkit.metrics.Mean()

        @wrap
        def step(x):
            with GradientTape() as tape:
                loss = ops.mean((model(x, training=True) - x[:, :1]) ** 2)
            optimizer.apply(tape.gradient(loss, model.weights[:1]), model.weights[:1])
            mean.update_state(loss)
            return loss, mean.result()

        logs = np.array([[*map(float, step(X * scale))] for scale in (1, 2, 3)])
        assert_allclose(logs[:, 1], logs[:, 0].cumsum() / [1, 2, 3], rtol=1e-6)
        return [logs, *model.get_weights()]

    for ours, plain in zip(trained(cnnkit.function), trained(lambda step: step), strict=True):
        assert_allclose(ours, plain, rtol=1e-5, atol=1e-6)


def test_random_numbers_are_new_on_each_call():
    draw = cnnkit.function(lambda: cnnkit.random.uniform((4,)))
    assert not np.array_equal(draw(), draw())


def test_the_count_and_rate_are_never_stale():
    w, optimizer = Variable(0.0), optimizers.SGD(0.5)

    @cnnkit.function
    def step():
        optimizer.apply([1.0], [w])
        return optimizer.iterations, optimizer.learning_rate

    assert step() == (1, 0.5)
    optimizer.learning_rate = 0.25
    assert step() == (2, 0.25) and w.numpy() == -0.75
    optimizer.learning_rate = lambda: 2.0
    assert step() == (3, 2.0) and w.numpy() == -2.75


def test_only_a_change_to_what_it_used_traces_it_again():
    used, other = (cnnkit.Sequential([layers.Dense(2), layers.Dropout(0.5)]) for _ in range(2))
    other(X)
    traces = []

    @cnnkit.function
    def count(x):
        traces.append(used(x, training=True))
        return len(used.trainable_weights), traces[-1]

    assert count(X)[0] == 2
    other.trainable, other.layers[1].rate = False, 0.1
    assert count(X)[0] == 2 and len(traces) == 1
    for trainable in (False, True, False):
        used.trainable = trainable
        assert count(X)[0] == 2 * trainable and len(traces) == 2
    used.layers[1].rate = 0.0
    assert_allclose(count(X)[1], used(X), rtol=1e-6)


def test_variables_may_be_made_on_the_first_call_only():
    state = SimpleNamespace(total=None)

    @cnnkit.function
    def add(x):
        if state.total is None:
            state.total = Variable(ops.zeros(3))
            state.total.assign(x)
        state.total.assign_add(x)

    add(X[0])
    add(X[1])
    assert_allclose(state.total.numpy(), 2 * X[0] + X[1])
    with pytest.raises(ValueError, match="new Variable on every call"):
        cnnkit.function(lambda: Variable(1.0) * 2)()


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @cnnkit.function
    def scale(self, x):
        return x * self.factor


def test_a_method_has_traces_for_each_object_and_keeps_none_alive():
    two, three = Scaler(2), Scaler(3)
    assert_array_equal([two.scale(X), three.scale(X)], [2 * X, 3 * X])
    assert_array_equal(copy.deepcopy(two).scale(X), 2 * X)
    alive = weakref.ref(two)
    del two
    gc.collect()
    assert alive() is None


def test_it_is_inlined_in_a_layer_and_can_wrap_a_model():
    class Doubler(layers.Layer):
        @cnnkit.function
        def call(self, inputs, training=False):
            return inputs * (2 if training else 1)

    model = cnnkit.Sequential([cnnkit.Input((3,)), Doubler()])
    assert_array_equal(cnnkit.function(model)(X, training=True), 2 * X)


def test_an_input_signature_gives_dtypes():
    scaled = cnnkit.function(lambda x: x * 100, input_signature=[SimpleNamespace(dtype="float32")])
    assert scaled(np.array([3], np.uint8)) == 300


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="no argument 'jit'"):
        cnnkit.function(jit=True)
    add = cnnkit.function(lambda x, number: x + number)
    with pytest.warns(UserWarning, match="Pass numbers that vary as arrays"):
        for number in range(33):
            add(X, number)


def test_the_count_and_rate_move_on_inside_an_epoch_longer_than_one_run():
    class Summing(cnnkit.Model):
        def __init__(self):
            super().__init__()
            self.w = self.add_weight((), "zeros")
            self.rates = self.add_weight((), "zeros", trainable=False)
            self.counts = self.add_weight((), "zeros", "int64", trainable=False)

        def train_step(self, data):
            self.rates.assign_add(self.optimizer.learning_rate)
            self.optimizer.apply([-1.0], [self.w])
            self.counts.assign_add(self.optimizer.iterations)
            return {"w": self.w}

    model = Summing()
    model.compile(optimizers.SGD(optimizers.schedules.PiecewiseConstantDecay([4499], [1, 2])))
    model.fit(np.zeros((5000, 1)), batch_size=1, verbose=0)
    assert model.w.numpy() == model.rates.numpy() == 4500 + 2 * 500
    assert model.counts.numpy() == 5000 * 5001 // 2

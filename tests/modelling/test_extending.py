import numpy as np
import pytest

import cnnkit as keras
from cnnkit import layers, ops


class Scale(layers.Layer):
    def __init__(self, start=1.0):
        super().__init__()
        self.start = start

    def build(self, input_shape):
        self.calls = self.add_weight(initializer="zeros", trainable=False, name="calls")
        initializer = keras.initializers.Constant(self.start)
        self.factor = self.add_weight(input_shape[-1:], initializer, name="factor")

    def call(self, inputs, training=False):
        if training:
            self.calls.assign_add(1.0)
        return inputs * self.factor


class Net(keras.Model):
    def __init__(self, units):
        super().__init__()
        self.blocks = [layers.Dense(units, activation="tanh"), layers.Dropout(0.5)]
        self.heads = {"main": layers.Dense(1, kernel_regularizer=keras.regularizers.L2(0.5))}

    def call(self, inputs):
        x = ops.reshape(inputs, (ops.shape(inputs)[0], -1))
        for block in self.blocks:
            x = block(x)
        self.add_loss(ops.mean(ops.square(x)))
        return self.heads["main"](x)


def test_a_users_layer_trains_and_updates_its_own_state(rng):
    x = rng.normal(size=(64, 2))
    model = keras.Sequential([Scale()])
    model.compile(keras.optimizers.SGD(0.3), "mse")
    model.fit(x, x * [2, -3], batch_size=16, epochs=10, verbose=0)
    model.predict(x, verbose=0)
    factor, calls = model.get_weights()
    np.testing.assert_allclose(factor, [2, -3], atol=1e-3)
    assert calls == 40


def test_a_users_layer_has_a_config_without_writing_one():
    model = keras.Sequential([keras.Input((2,)), Scale(3.0)])
    with pytest.raises(ValueError, match=r"Unknown name 'Scale'.*custom_objects"):
        keras.models.model_from_json(model.to_json())
    copy = keras.models.model_from_json(model.to_json(), custom_objects={"Scale": Scale})
    assert copy.layers[0].name == "scale"
    assert copy(np.ones((1, 2))).tolist() == [[3, 3]]


def test_registered_objects_need_no_custom_objects(monkeypatch):
    monkeypatch.setattr("cnnkit.serialization._registered", {})

    @keras.saving.register_keras_serializable("tests")
    def cube(x):
        return x**3

    @keras.saving.register_keras_serializable("tests")
    class Dense(layers.Dense):
        def __init__(self, gain, **kwargs):
            super().__init__(1, kernel_initializer="ones", activation=cube, **kwargs)
            self.gain = gain

        def call(self, inputs):
            return super().call(inputs) * self.gain

    text = keras.Sequential([keras.Input((2,)), Dense(2), layers.Activation(cube)]).to_json()
    assert keras.models.model_from_json(text)(np.ones((1, 2))).item() == 16**3
    keras.saving.get_custom_objects().clear()
    with pytest.raises(ValueError, match="tests>Dense"):
        keras.models.model_from_json(text)


def test_cloning_needs_no_registration():
    model = keras.Sequential([keras.Input((2,)), Scale(2.0), layers.Activation(lambda x: x + 1)])
    assert keras.models.clone_model(model)(np.ones((1, 2))).tolist() == [[3, 3]]
    with pytest.raises(ValueError, match="cannot hold a Python lambda"):
        model.to_json()


def test_a_subclassed_model_finds_its_layers_and_penalties(rng):
    model, x = Net(4), rng.normal(size=(6, 3, 2))
    prediction = model(x)
    assert [weight.shape for weight in model.weights] == [(6, 4), (4,), (4, 1), (1,)]
    hidden = model.blocks[0](x.reshape(6, 6))
    model(x)
    expected = [np.mean(hidden**2), 0.5 * np.sum(model.get_weights()[2] ** 2)]
    np.testing.assert_allclose(model.losses, expected, rtol=1e-5)
    model.compile("sgd", "mse")
    assert model.evaluate(x, prediction, verbose=0) == pytest.approx(sum(expected), rel=1e-5)
    assert (model(x, training=True) != prediction).any()


def test_a_subclassed_model_gives_feature_maps_a_summary_and_copies(rng):
    model, x = Net(4), rng.normal(size=(6, 3, 2))
    model.build((None, 3, 2))
    features = keras.Model(outputs=model.layers[0].output, inputs=model.input)
    np.testing.assert_allclose(features(x), model.blocks[0](x.reshape(6, 6)), atol=1e-6)
    lines = []
    model.summary(print_fn=lines.append)
    assert "(None, 4)" in lines[0]
    from_text = keras.models.model_from_json(model.to_json(), {"Net": Net})
    for copy in (from_text, keras.models.clone_model(model)):
        copy.set_weights(model.get_weights())
        np.testing.assert_array_equal(copy(x), model(x))


def test_a_layer_made_inside_call_is_caught():
    class Forgetful(layers.Layer):
        def call(self, inputs):
            return layers.Dense(2)(inputs)

    class Harmless(layers.Layer):
        def call(self, inputs):
            return layers.Flatten()(inputs)

    with pytest.raises(ValueError, match="never be trained"):
        Forgetful()(keras.Input((3,)))
    assert Harmless()(keras.Input((3, 2))).shape == (None, 6)


def test_add_loss_outside_call_is_refused():
    inputs = keras.Input((2,))
    model = keras.Model(inputs, layers.Dense(1)(inputs))
    with pytest.raises(ValueError, match="only inside `call`"):
        model.add_loss(ops.sum(model.output))


def test_a_failed_build_leaves_no_weights_behind():
    dense = layers.Dense(2, bias_initializer=lambda shape, dtype: np.ones(3))
    with pytest.raises(ValueError, match="initializer gave"):
        dense.build((None, 3))
    assert dense.weights == []


def test_build_may_take_a_shape_for_each_argument():
    class Bilinear(layers.Layer):
        def build(self, left_shape, right_shape):
            self.kernel = self.add_weight((left_shape[-1], right_shape[-1]), "ones")

        def call(self, left, right):
            return ops.sum(left @ self.kernel * right, axis=-1)

    assert Bilinear()(np.ones((1, 2)), right=np.ones((1, 3))).tolist() == [6]


def test_a_lambda_is_stored_as_ops_with_its_arguments_and_modes():
    def shift(inputs, amount, training):
        first, second = inputs
        return first + amount if training else second[:, ::-1]

    inputs = [keras.Input((2,)), keras.Input((2,))]
    model = keras.Model(inputs, layers.Lambda(shift, arguments={"amount": 5})(inputs))
    assert "shift" not in model.to_json()
    copy = keras.models.model_from_json(model.to_json())
    x = [np.zeros((1, 2)), np.array([[1, 2]])]
    assert copy(x).tolist() == [[2, 1]]
    assert copy(x, training=True).tolist() == [[5, 5]]
    assert copy.to_json() == model.to_json()


def test_a_lambda_that_reads_a_weight_has_no_config():
    weight = keras.Variable(2.0)
    model = keras.Sequential([keras.Input((1,)), layers.Lambda(lambda x: x * weight)])
    with pytest.raises(ValueError, match=r"Lambda 'lambda'.*reads a weight"):
        model.to_json()


def test_subclasses_with_a_graph_are_copied_as_their_own_class():
    class Given(keras.Model):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)

    class SelfMade(keras.Model):
        def __init__(self, units):
            inputs = keras.Input((3,))
            super().__init__(inputs, layers.Dense(units)(inputs))

    inputs = keras.Input((3,))
    for model in (Given(inputs, layers.Dense(2)(inputs)), SelfMade(2)):
        known = {type(model).__name__: type(model)}
        from_text = keras.models.model_from_json(model.to_json(), known)
        for copy in (from_text, keras.models.clone_model(model)):
            assert (type(copy), copy.output_shape) == (type(model), (None, 2))

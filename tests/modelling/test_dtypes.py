import numpy as np
import pytest

import cnnkit as keras
from cnnkit import layers, ops
from layer_cases import CASES
from saving_helpers import IMAGE_CASES
from typed_cases import EXACT, LARGE, around, lambda_model


@pytest.mark.parametrize("dtype", LARGE)
@pytest.mark.parametrize("name", EXACT)
def test_whole_numbers_are_exact(name, dtype):
    n = LARGE[dtype]
    x = around(n, dtype)
    expected = EXACT[name](np, x, n).tolist()
    assert EXACT[name](ops, x, n).tolist() == expected
    model = lambda_model(lambda given: EXACT[name](ops, given, n), x)
    assert model.predict(x, verbose=0).tolist() == expected
    assert keras.models.model_from_json(model.to_json())(x).tolist() == expected


def test_a_cast_is_real():
    x = np.array([[-1.7, 2.5, 257.0, 0.0]], "float32")
    model = lambda_model(lambda given: ops.cast(ops.cast(given, "int32"), "uint8"), x)
    assert model.output.dtype == "uint8"
    assert model(x).tolist() == [[255, 2, 1, 0]]
    assert ops.cast(x, bool).tolist() == [[True, True, True, False]]
    assert ops.cast(x, "bfloat16").tolist() == [[-1.703125, 2.5, 256, 0]]
    assert ops.cast(np.float64(2**24 + 1), "int32") == 2**24 + 1
    for other in ("float16", "float64", float):
        assert ops.cast(x, other).dtype == "float32"
    with pytest.raises(ValueError, match="`dtype` must be"):
        ops.cast(x, "complex64")


def test_a_number_that_does_not_fit_widens_the_result():
    pixels = np.array([0, 255], "uint8")
    assert ops.add(pixels, 1).tolist() == [1, 0]
    assert ops.add(pixels, 300).tolist() == [300, 555]
    assert ops.equal(pixels, -1).tolist() == [False, False]
    assert ops.multiply(pixels.astype("int32"), 2**40).tolist() == [0, 255 * 2**40]


def test_masks_are_counted_by_a_sum_and_blended_by_resizing():
    x = np.array([[0.2, 0.9]], "float32")
    assert lambda_model(lambda given: (given > 0.1) + (given > 0.5), x)(x).tolist() == [[1, 2]]
    assert layers.Resizing(1, 3)(x[None, :, :, None] > 0.5).ravel().tolist() == [0, 0.5, 1]
    assert ops.scatter_update(x > 0.5, [[0, 1]], [True], "add").tolist() == [[False, True]]


def test_a_known_negative_exponent_gives_fractions():
    x = np.array([[1, 2]], "int32")
    assert lambda_model(lambda given: given**-1, x)(x).tolist() == [[1, 0.5]]
    assert lambda_model(lambda given: given * 2 ** -ops.arange(2), x)(x).tolist() == [[1, 1]]
    assert ops.power(x, x).dtype == "int32"


def test_the_lowest_whole_number_is_the_smallest():
    assert ops.argmin(np.array([0, -(2**31), 5], "int32")) == 1
    assert ops.argmin(np.array([3, 0, 5], "uint8")) == 1


def test_whole_numbers_round_halves_to_even():
    x = np.arange(-40, 41, dtype="int32")
    np.testing.assert_array_equal(ops.round(x, -1), np.round(x, -1), strict=True)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "bool", "int16", "float64"])
def test_an_input_has_its_dtype_after_a_save(dtype, tmp_path):
    held = {"int16": "int32", "float64": "float32"}.get(dtype, dtype)
    model = keras.Sequential([keras.Input((3,), dtype=dtype), layers.Identity()])
    model.save(tmp_path / "model.keras")
    x = np.array([[0, 1.5, 7]])
    for each in (model, keras.models.load_model(tmp_path / "model.keras")):
        assert each.inputs[0].dtype == held
        assert each.get_config()["layers"][0]["config"]["dtype"] == dtype
        for found in (each(x), each.predict(x, verbose=0), each.predict_on_batch(x)):
            np.testing.assert_array_equal(found, x.astype(held), strict=True)


@pytest.mark.parametrize("case", CASES + IMAGE_CASES, ids=str)
def test_every_layer_takes_uint8(case, rng):
    def outputs(dtype):
        keras.utils.set_random_seed(0)
        starts = [keras.Input(shape, dtype=dtype) for shape in case.shapes]
        return keras.Model(starts, case.connect(keras, *starts))(x)

    # Falling values keep sums, products and differences within uint8, as Keras's layers need too.
    x = [
        rng.integers(3, size=(2, *shape), dtype="uint8") + 2 - place
        for place, shape in enumerate(case.shapes)
    ]
    x[0] += 2
    found, expected = outputs("uint8"), outputs("float32")
    # Resizing rounds to the dtype of its input.
    np.testing.assert_allclose(
        found, expected, rtol=1e-5, atol=0.5 if found.dtype == "uint8" else 1e-5
    )


class Counting(layers.Layer):
    def build(self, input_shape):
        self.seen = self.add_weight(
            dtype="int64", trainable=False, initializer=keras.initializers.Constant(2**53 + 1)
        )
        self.table = self.add_weight((4, 2), dtype="float64")
        self.used = self.add_weight((4,), dtype="bool", trainable=False)

    def call(self, ids, training=False):
        if training:
            self.seen.assign_add(ops.shape(ids)[0])
            self.used.assign(self.used | ops.any(ops.one_hot(ids, 4), 0))
        return self.table[ids]


def test_weights_of_whole_numbers_count_exactly_and_are_saved(tmp_path):
    layer = Counting()
    model = keras.Sequential([keras.Input((), dtype="int32"), layer])
    assert [each.dtype for each in layer.weights] == ["float32", "int64", "bool"]
    before = layer.table.numpy()
    model.compile("sgd", "mse")
    model.fit(np.array([0, 2, 2, 0, 2, 2]), np.ones((6, 2)), batch_size=4, verbose=0)
    assert (layer.table.numpy() != before).all(1).tolist() == [True, False, True, False]
    copies = [keras.models.clone_model(model)]
    copies[0].set_weights(model.get_weights())
    for name in ("model.keras", "model.h5"):
        model.save(tmp_path / name)
        copies.append(keras.models.load_model(tmp_path / name, {"Counting": Counting}))
    for each in (model, *copies):
        _, seen, used = each.get_weights()
        assert (seen.item(), used.tolist()) == (2**53 + 7, [True, False, True, False])


def test_random_initializers_need_floats():
    assert keras.initializers.Ones()((2,), "int32").dtype == "int32"
    with pytest.raises(ValueError, match="must be a float type"):
        layers.Layer().add_weight((2,), "glorot_uniform", "int32")


def test_losses_take_whole_numbers():
    low, high = np.array([[1, 2]], "uint8"), np.array([[3, 200]], "uint8")
    for true, predicted in ((low, high), (high, low)):
        assert keras.losses.mean_absolute_error(true, predicted) == 100
        assert keras.losses.MeanAbsoluteError()(true, predicted, np.array([True])) == 100
    with pytest.raises(ValueError, match="2"):
        keras.losses.sparse_categorical_crossentropy(np.array([2]), np.array([[0.5, 0.5]]))

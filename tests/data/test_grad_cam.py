import numpy as np
import pytest

import cnnkit as keras
from cnnkit import layers, ops, plot
from plot_helpers import drawn  # noqa: F401


def bump(size, rank=2, kind="Conv", **options):
    """A convolution that answers most to what is at the centre of its window."""
    hill = np.hanning(size + 2)[1:-1]
    kernel = (hill if rank == 1 else np.outer(hill, hill))[..., None, None]
    start = keras.initializers.Constant(kernel)
    make = getattr(layers, f"Conv{rank}D" + kind.removeprefix("Conv"))
    return make(1, size, kernel_initializer=start, use_bias=False, **options)


def summing(shape, *body):
    head = layers.Dense(1, "sigmoid", kernel_initializer="ones")
    return keras.Sequential([keras.Input(shape), *body, layers.Flatten(), head])


def spot(shape, place):
    distances = sum((axis - at) ** 2 for axis, at in zip(np.indices(shape), place, strict=True))
    return np.exp(-distances / 8)


def centre(heat):
    return [(axis * heat).sum() / heat.sum() for axis in np.indices(heat.shape)]


class Gated(layers.Layer):
    def call(self, x):
        return ops.sigmoid(ops.mean(x, (1, 2), keepdims=True)) * x + x


BODIES = {
    "valid": lambda: [bump(7), bump(4)],
    "strided": lambda: [bump(3, strides=2, padding="same"), bump(5, strides=(1, 3))],
    "dilated": lambda: [bump(3, dilation_rate=3)],
    "pooled": lambda: [bump(3), layers.AvgPool2D(3), layers.MaxPool2D(2, 1, "same"), bump(1)],
    "cropped": lambda: [layers.Cropping2D(((7, 0), (19, 2))), bump(3)],
    "padded": lambda: [layers.ZeroPadding2D(((30, 0), (1, 17))), bump(3, strides=2)],
    "shrunk": lambda: [layers.Resizing(20, 17), bump(3)],
    "enlarged": lambda: [layers.Resizing(150, 70), bump(3)],
    "resized centre": lambda: [layers.Resizing(20, 20, crop_to_aspect_ratio=True), bump(1)],
    "bordered": lambda: [layers.Resizing(30, 30, pad_to_aspect_ratio=True), bump(1)],
    "upsampled": lambda: [layers.AvgPool2D(), layers.UpSampling2D(3), bump(5)],
    "transposed": lambda: [bump(4, kind="ConvTranspose", strides=2, padding="same"), bump(5)],
    "transposed valid": lambda: [bump(7, kind="ConvTranspose", strides=3)],
    "nested": lambda: [keras.Sequential([layers.Cropping2D(((0, 9), (9, 0))), bump(5)])],
    "turned": lambda: [layers.Permute((2, 1, 3)), layers.Lambda(lambda x: x[:, ::-1]), bump(3)],
    "rolled": lambda: [
        layers.Lambda(lambda x: ops.concatenate([x[:, 9:], x[:, :9]], 1)),
        bump(3),
    ],
    "gathered": lambda: [layers.Lambda(lambda x: ops.take(x, np.arange(60, 9, -1), 2)), bump(3)],
    "rounded": lambda: [layers.Lambda(lambda x: ops.cast(x, "bfloat16")), bump(3)],
    "gated": lambda: [bump(5), Gated(), bump(3)],
}


@pytest.mark.parametrize("name", BODIES)
def test_the_heat_lies_on_the_pixels_that_the_layer_saw(name):
    heat = plot.grad_cam_array(summing((41, 62, 1), *BODIES[name]()), spot((41, 62), (22, 38)))
    assert (heat.shape, heat.max()) == ((41, 62), 1)
    assert centre(heat) == pytest.approx([22, 38], abs=0.15)


def test_the_heat_reaches_a_picture_of_bytes():
    pixels = keras.Input((41, 62, 1), dtype="uint8")
    net = summing((41, 53, 1), bump(3))
    model = keras.Model(pixels, net(ops.cast(pixels[:, :, 9:], "float32") / 255))
    heat = plot.grad_cam_array(model, (255 * spot((41, 62), (22, 38))).astype("uint8"))
    assert centre(heat) == pytest.approx([22, 38], abs=0.15)


@pytest.mark.parametrize("layer", [None, "before", "after"])
def test_channels_first(layer):
    keras.backend.set_image_data_format("channels_first")
    body = [layers.ReLU(name="before"), layers.Cropping2D(((5, 0), (0, 3))), bump(5, strides=2)]
    model = summing((1, 30, 44), *body, layers.ReLU(name="after"))
    heat = plot.grad_cam_array(model, spot((30, 44), (17, 25)), layer)
    assert centre(heat) == pytest.approx([17, 25], abs=0.1)


def test_a_flat_input_a_series_and_a_subclass():
    picture = spot((30, 40), (15, 24))
    flat = summing((1200,), layers.Reshape((30, 40, 1)), bump(5))
    assert centre(plot.grad_cam_array(flat, picture.ravel())) == pytest.approx([15, 24], abs=0.1)

    body = [layers.Cropping1D((9, 0)), bump(5, 1, padding="causal"), bump(4, 1, strides=2)]
    series = plot.grad_cam(summing((80, 1), *body), spot((80,), (50,))).axes[1]
    assert centre(series.images[0].get_array()) == pytest.approx([0, 50], abs=0.1)

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.last, self.first = bump(3), bump(5)

        def call(self, x):
            return ops.sum(self.last(self.first(x[:, 2:])), (1, 2))

    net = Net()
    marked = plot.grad_cam(net, picture).axes[1]
    assert marked.get_title() == f"class 1, at {net.last.name}"
    assert centre(marked.images[1].get_array()) == pytest.approx([15, 24], abs=0.1)


@pytest.mark.parametrize("nest", [lambda *parts: list(parts), lambda a, b: {"age": a, "scan": b}])
def test_a_picture_beside_a_number(nest):
    age, scan = keras.Input((1,), name="age"), keras.Input((30, 40, 1), name="scan")
    maps = bump(5, name="c")(layers.Cropping2D(((6, 0), (9, 0)))(scan))
    joined = layers.Concatenate()([age, layers.Flatten()(maps)])
    model = keras.Model(nest(age, scan), layers.Dense(1, kernel_initializer="ones")(joined))
    picture = spot((30, 40), (17, 25))[..., None]
    assert centre(plot.grad_cam_array(model, nest(0.5, picture))) == pytest.approx([17, 25], 0.01)

    batch, labels = nest(np.ones((20, 1)), np.stack([picture] * 20)), np.ones(20)
    for given in (batch, (batch, labels), [(batch, labels)]):
        heat = plot.grad_cam_array(model, given)
        assert centre(heat) == pytest.approx([9.5, 17, 25], 0.01)
    tile = plot.feature_maps(model, "c", batch).axes[0].images[0].get_array()
    assert centre(tile) == pytest.approx([9, 14], 0.01)


def test_of_two_pictures_the_layers_own_is_marked():
    inputs = [keras.Input((30, 40, 1)), keras.Input((20, 20, 1))]
    maps = [bump(3, name=name)(each) for name, each in zip("ab", inputs, strict=True)]
    model = keras.Model(inputs, sum(ops.sum(each, (1, 2)) for each in maps))
    pictures = [spot((30, 40), (17, 25))[..., None], spot((20, 20), (9, 11))[..., None]]
    for layer, place in (("a", [17, 25]), ("b", [9, 11])):
        assert centre(plot.grad_cam_array(model, pictures, layer)) == pytest.approx(place, 0.01)


def test_pixels_that_were_cropped_or_left_over_get_no_heat():
    model = summing((12, 11, 1), layers.Cropping2D(((3, 0), (0, 0))), layers.MaxPool2D(), bump(1))
    seen = np.zeros((12, 11), bool)
    seen[3:11, :10] = True
    np.testing.assert_array_equal(plot.grad_cam_array(model, np.ones((12, 11))) > 0, seen)


def test_both_methods_follow_their_formulas(rng):
    convolution = layers.Conv2D(4, 1, activation="tanh")
    tail = [layers.Flatten(), layers.Dense(3), layers.Reshape((1, 3)), layers.Softmax()]
    model = keras.Sequential([keras.Input((5, 6, 2)), convolution, *tail, layers.Flatten()])
    images, classes = rng.normal(size=(20, 5, 6, 2)), np.arange(20) % 3
    maps = convolution(images)
    slopes = tail[1].get_weights()[0].T.reshape(3, 5, 6, 4)[classes]
    for method, weights in (("hirescam", slopes), ("gradcam", slopes.mean((1, 2), keepdims=True))):
        expected = (maps * weights).sum(-1).clip(0)
        expected /= expected.max((1, 2), keepdims=True)
        heat = plot.grad_cam_array(model, images, class_index=classes, method=method)
        np.testing.assert_allclose(heat, expected, atol=1e-4)
    by_default = plot.grad_cam_array(model, keras.data.batch(images, 7))
    chosen = plot.grad_cam_array(model, images, convolution, model.predict_classes(images))
    np.testing.assert_allclose(by_default, chosen, atol=1e-5)


def test_a_folders_names_are_used_only_if_they_are_the_models():
    model, stream = summing((6, 6, 1), bump(3, name="c")), keras.data.batch(np.ones((1, 6, 6)), 1)
    for stream.class_names, title in ((["a", "b"], "b, at c"), (["a", "b", "c"], "class 1, at c")):
        assert plot.grad_cam(model, stream).axes[1].get_title() == title


def test_a_batch_is_drawn_up_to_the_limit():
    model, images = summing((6, 6, 1), bump(3, name="c")), np.ones((5, 6, 6))
    images[1] = 0
    figure = plot.grad_cam(model, images, class_index=1, class_names=["no", "$yes$"], limit=2)
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["input", "$yes$, at c", "input", "$yes$, at c: no evidence"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_index": 2}, "from 0 to 1"),
        ({"class_index": [0, 1]}, "2 classes for 1 pictures"),
        ({"layer": "flatten"}, "gives no maps"),
        ({"method": "best"}, "'hirescam', 'gradcam'"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        plot.grad_cam_array(summing((6, 6, 1), bump(3)), np.ones((6, 6)), **options)

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import cnnkit as keras
from cnnkit import layers, plot
from plot_helpers import drawn, legend_of, ticks_of  # noqa: F401

TRUTH = np.array([0, 0, 1, 1, 2, 2])
SCORES = np.eye(3)[[0, 1, 1, 1, 2, 0]] * 0.7 + 0.1


def detector(data_format="channels_last", units=2):
    """Class 1 where there are positive pixels, and class 0 where there are negative ones."""
    convolution = layers.Conv2D(2, 1, activation="relu", data_format=data_format, name="signs")
    head = layers.Dense(units, activation="softmax" if units == 2 else "sigmoid")
    shape = (6, 8, 1) if data_format == "channels_last" else (1, 6, 8)
    base = keras.Sequential([keras.Input(shape), convolution])
    model = keras.Sequential(
        [keras.Input(shape), base, layers.GlobalAveragePooling2D(data_format), head]
    )
    convolution.set_weights([np.reshape([-1, 1], (1, 1, 1, 2)), np.zeros(2)])
    head.set_weights([np.eye(2) if units == 2 else np.array([[-1], [1]]), np.zeros(units)])
    image = np.zeros((6, 8))
    image[1, 2], image[4, 6] = 2, -1
    return model, image.reshape(shape)


def test_history():
    figure = plot.history({"auc": [5, 6, 7, 8], "loss": [4, 3, 2, 1], "val_loss": [9, 8]})
    assert [axes.get_title() for axes in figure.axes] == ["loss", "auc"]
    assert figure.axes[0].lines[1].get_xydata().tolist() == [[2, 9], [4, 8]]
    with pytest.raises(ValueError, match="history has"):
        plot.history({"loss": [1]}, ["accuracy"])


@pytest.mark.parametrize(
    ("truth", "predicted"),
    [
        (TRUTH, SCORES),
        (np.eye(3)[TRUTH], SCORES.argmax(axis=1)),
        (TRUTH[:, None] + 1, SCORES.argmax(axis=1) + 1),
        (TRUTH.astype(str), SCORES.argmax(axis=1).astype(str)),
    ],
)
def test_confusion_matrix(truth, predicted):
    axes = plot.confusion_matrix(truth, predicted).axes[0]
    assert [int(text.get_text()) for text in axes.texts] == [1, 1, 0, 0, 2, 0, 1, 0, 1]


def test_one_unit_scores_and_names_that_look_like_formulas():
    axes = plot.confusion_matrix([0, 0, 1], [[0.2], [0.7], [0.9]], ["$5_^ or $6", "b"]).axes[0]
    assert [int(text.get_text()) for text in axes.texts] == [1, 1, 0, 1]


def test_curves(rng):
    truth = rng.integers(0, 2, 50)
    score = rng.random(50) * 0.7 + 0.3 * truth
    for scores in (score, score[:, None], np.stack([1 - score, score], axis=1)):
        roc, pr = (
            f(truth, scores).axes[0].lines[0] for f in (plot.roc_curve, plot.precision_recall_curve)
        )
        assert metrics.auc(*roc.get_data()) == pytest.approx(metrics.roc_auc_score(truth, score))
        assert f"{metrics.average_precision_score(truth, score):.3f}" in pr.get_label()
    assert len(plot.precision_recall_curve(TRUTH, SCORES).axes[0].lines) == 3
    with pytest.raises(ValueError, match="two classes"):
        plot.roc_curve([1, 1], [0.2, 0.4])


def test_wrong_predictions(rng):
    images = rng.random((6, 5, 5, 3))
    titles = [
        a.get_title() for a in plot.wrong_predictions(images, TRUTH, SCORES, list("abc")).axes
    ]
    assert titles == ["true: a\npredicted: b", "true: c\npredicted: a"]
    assert plot.wrong_predictions(images, TRUTH, TRUTH).get_suptitle() == "0 wrong out of 6"


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_feature_maps_and_filters_of_a_nested_layer(data_format):
    model, image = detector(data_format)
    negative, positive = (
        a.images[0].get_array() for a in plot.feature_maps(model, "signs", image).axes
    )
    np.testing.assert_array_equal(positive - negative, image.squeeze())
    kernels = plot.filters(model.layers[0].layers[0]).axes
    assert [axes.images[0].get_array().item() for axes in kernels] == [0, 1]
    with pytest.raises(ValueError, match="not 2-D maps"):
        plot.feature_maps(model, model.layers[-1], image)


@pytest.mark.parametrize("units", [1, 2])
@pytest.mark.parametrize(("class_index", "place"), [(None, [1, 2]), (0, [4, 6])])
def test_grad_cam_marks_the_evidence(units, class_index, place):
    model, image = detector(units=units)
    heat = plot.grad_cam(model, image, class_index=class_index).axes[1].images[1].get_array()
    assert np.argwhere(heat).tolist() == [place]


@pytest.mark.parametrize("rankdir", ["TB", "LR"])
def test_plot_model_draws_each_layer_and_connection(rankdir, tmp_path):
    inputs = keras.Input((4,), name="in")
    inner = keras.Sequential([layers.Dense(4, name="deep")], name="inner")
    total = layers.Add(name="sum")([inputs, inner(layers.Dense(4, "relu", name="$a$")(inputs))])
    figure = keras.utils.plot_model(
        keras.Model(inputs, total),
        tmp_path / "model.png",
        show_shapes=True,
        show_layer_names=True,
        show_layer_activations=True,
        expand_nested=True,
        rankdir=rankdir,
        dpi=50,
    )
    texts = [text.get_text() for text in figure.axes[0].texts]
    assert "$a$ (Dense)\nrelu\n(None, 4)" in texts
    assert "inner (Sequential)\n(None, 4)\n  └ deep (Dense)" in texts
    assert (len(texts), texts.count("")) == (8, 4)
    boxes = [text.get_window_extent() for text in figure.axes[0].texts[:4]]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert (boxes[0].y0 > boxes[-1].y1) == (rankdir == "TB")
    assert plt.imread(tmp_path / "model.png").std() > 0


def test_several_histories_share_their_panels():
    first, second = {"loss": [3, 2], "val_loss": [4, 3]}, {"loss": [5], "auc": [1]}
    loss, auc = plot.history({"_a$1$": first, "b": pd.DataFrame(second)}).axes
    assert legend_of(loss) == ["_a$1$, training", "_a$1$, validation", "b, training"]
    colours = [line.get_color() for line in loss.lines]
    assert colours[0] == colours[1] != colours[2]
    assert auc.lines[0].get_color() == colours[2]
    assert legend_of(plot.history([first, second], "auc").axes[0]) == ["run 2, training"]


@pytest.mark.parametrize(("frequency", "epochs"), [(3, [3]), ([2, 5], [2, 5])])
def test_validation_is_drawn_at_the_epochs_that_had_it(frequency, epochs):
    model, x = keras.Sequential([layers.Dense(1)]), np.ones((2, 1))
    model.compile("sgd", "mse")
    options = {"validation_data": (x, x), "validation_freq": frequency, "verbose": 0}
    history = model.fit(x, x, initial_epoch=1, epochs=5, **options)
    training, validation = plot.history(history).axes[0].lines
    assert (list(training.get_xdata()), list(validation.get_xdata())) == ([2, 3, 4, 5], epochs)


def test_a_log_read_as_a_table():
    table = pd.DataFrame({"epoch": [4, 5, 6], "loss": [3, 2, 1], "val_loss": [np.nan, 5, np.nan]})
    (axes,) = plot.history(table.assign(stage="warm-up")).axes
    assert axes.lines[1].get_xydata().tolist() == [[6, 5]]


def test_every_plot_draws_in_the_axes_that_it_is_given(rng):
    model, image = detector()
    plots = [
        lambda ax: plot.history({"loss": [2, 1], "auc": [0, 1]}, ax=ax),
        lambda ax: plot.confusion_matrix(TRUTH, SCORES, ax=ax),
        lambda ax: plot.roc_curve(TRUTH, SCORES, ax=ax),
        lambda ax: plot.precision_recall_curve(TRUTH, SCORES, ax=ax),
        lambda ax: plot.wrong_predictions(rng.random((6, 5, 5)), TRUTH, SCORES, ax=ax),
        lambda ax: plot.feature_maps(model, "signs", image, ax=ax),
        lambda ax: plot.filters(model.layers[0].layers[0], ax=ax),
        lambda ax: plot.grad_cam(model, image, ax=ax),
    ]
    figure, panels = plt.subplots(3, len(plots))
    for draw, (alone, *pair) in zip(plots, panels.T, strict=True):
        assert draw(alone) is draw(pair) is figure
        assert all(axes.has_data() for axes in [*(alone.child_axes or [alone]), pair[0]])
    assert (plt.get_fignums(), figure.get_suptitle()) == ([figure.number], "")
    with pytest.raises(ValueError, match="has 3 panels, but `ax` has 2"):
        plot.history({"a": [1], "b": [1], "c": [1]}, ax=panels[0, :2])


def test_titles_in_one_axes_do_not_overlap(rng):
    figure, axes = plt.subplots(figsize=(4, 4))
    plot.wrong_predictions(rng.random((30, 5, 5)), ["nodule"] * 30, ["healthy"] * 30, ax=axes)
    figure.canvas.draw()
    boxes = [each.title.get_window_extent() for each in axes.child_axes]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 24
    assert axes.get_title() == "30 wrong out of 30"


def test_two_models_in_one_panel():
    _, axes = plt.subplots()
    plot.roc_curve([0, 1], [0.2, 0.8], label="_new", ax=axes)
    plot.roc_curve([0, 1], [0.8, 0.2], label="old", ax=axes)
    assert legend_of(axes) == ["_new: AUC 1.000", "old: AUC 0.000"]


@pytest.mark.filterwarnings("error")
def test_names_are_shown_as_they_are(rng):
    names = ["_other", r"$5 \\$ to $\bad{", "größe ⌚ " + "long " * 20]
    figures = [
        plot.confusion_matrix(TRUTH, SCORES, names),
        plot.roc_curve(TRUTH, SCORES, names),
        plot.wrong_predictions(rng.random((6, 5, 5)), TRUTH, SCORES, names),
        plot.history(dict.fromkeys(names, (2, 1))),
    ]
    assert ticks_of(figures[0].axes[0]) == names
    assert [text.rpartition(":")[0] for text in legend_of(figures[1].axes[0])] == names
    for figure in figures:
        figure.canvas.draw()
        shown = figure.findobj(lambda each: names[2] in getattr(each, "get_text", str)())
        corners = [corner for text in shown for corner in text.get_window_extent().corners()]
        assert corners
        assert all(figure.bbox.contains(*corner) for corner in corners)


@pytest.mark.parametrize("channels", [3, 64])
def test_one_large_filter_leaves_the_others_their_contrast(channels, rng):
    layer = layers.Conv2D(4, 3, use_bias=False)
    layer.build((None, 8, 8, channels))
    layer.set_weights([rng.normal(size=(3, 3, channels, 4)) * [1e3, 1, 1e-3, 0]])
    spreads = [np.ptp(axes.images[0].get_array()) for axes in plot.filters(layer).axes]
    assert min(spreads[:3]) > 0.5
    assert spreads[3] == 0


def test_one_outlier_leaves_a_map_and_a_picture_their_contrast(rng):
    model, _ = detector()
    image = rng.random((6, 8, 1))
    image[2, 3] = 1e4
    drawn_map = plot.feature_maps(model, "signs", image).axes[1].images[0]
    assert drawn_map.get_clim() == pytest.approx((image.min(), np.sort(image.ravel())[-2]))
    assert plot.grad_cam(model, image).axes[0].images[0].get_array().std() > 0.2


def test_feature_maps_of_a_batch_and_of_a_stream(rng):
    model, _ = detector()
    images = rng.random((3, 6, 8, 1), np.float32)
    for given in (images, images[..., 0], (images, [0, 1, 0]), keras.data.batch(images, 2)):
        tiles = [
            axes.images[0].get_array() for axes in plot.feature_maps(model, "signs", given).axes
        ]
        np.testing.assert_array_equal(tiles[1::2], images[..., 0])

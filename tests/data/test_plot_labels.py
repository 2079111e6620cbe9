import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import cnnkit as keras
from cnnkit import layers, plot
from plot_helpers import drawn, legend_of, ticks_of  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error")


def matrix(*arguments, **options):
    axes = plot.confusion_matrix(*arguments, **options).axes[0]
    names = ticks_of(axes)
    return names, np.reshape([int(t.get_text()) for t in axes.texts], (-1, len(names))).tolist()


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (1, 2), (4, 9), ("no", "yes"), (False, True)])
@pytest.mark.parametrize("form", [list, pd.Series, pd.Categorical])
def test_two_classes_of_any_values(labels, form):
    truth = form([labels[number] for number in (1, 0, 1, 0, 1)])
    logits = np.array([2.5, -1.5, 0.25, -0.5, -0.25])
    shifted = np.stack([[9, 5, -7, 0, 3]] * 2, axis=1) + np.outer(logits, [0, 1])
    for scores in (logits, 1 / (1 + np.exp(-logits[:, None])), shifted):
        assert matrix(truth, scores) == (list(map(str, labels)), [[2, 0], [1, 2]])
        assert legend_of(plot.roc_curve(truth, scores).axes[0])[0].endswith("AUC 1.000")


@pytest.mark.parametrize("labels", [(1, 2, 3), (-1, 0, 1), (2, 30, 100), (0.5, 1.5, 7), "abc"])
def test_several_classes_of_any_values(labels, rng):
    numbers = np.arange(30) % 3
    truth, logits = np.array(list(labels))[numbers], rng.normal(size=(30, 3)) * 3
    names, counts = matrix(truth, logits)
    assert (names, counts) == (list(map(str, labels)), matrix(numbers, logits)[1])
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    areas = [roc_auc_score(numbers == number, chances[:, number]) for number in range(3)]
    expected = [f"{name}: AUC {area:.3f}" for name, area in zip(names, areas, strict=True)]
    assert legend_of(plot.roc_curve(truth, logits).axes[0]) == expected


@pytest.mark.parametrize(
    ("truth", "class_names", "names"),
    [
        ([0, 2], None, "012"),
        ([1, 3], None, "123"),
        ([1, 3], "xyz", "xyz"),
        (["c", "a"], "cba", "cba"),
        ([10, 30], np.array([10, 20, 30]), ["10", "20", "30"]),
        ([5, 7], {7: "z", 6: "y", 5: "x"}, "xyz"),
        (pd.Categorical(["a", "c"], list("abc")), None, "abc"),
        (pd.DataFrame([[1, 0, 0], [0, 0, 1]], columns=list("pqr")), None, "pqr"),
    ],
)
def test_a_class_that_y_true_lacks(truth, class_names, names):
    expected = (list(names), [[1, 0, 0], [0, 0, 0], [0, 0, 1]])
    assert matrix(truth, np.eye(3)[[0, 2]], class_names) == expected
    assert matrix(truth, np.log(np.eye(3)[[0, 2]] + 1e-9), class_names) == expected


@pytest.mark.parametrize(
    ("truth", "predicted", "names", "counts"),
    [
        (["b", "a"], [1, 0], "ab", [[1, 0], [0, 1]]),
        ([1, -1], [1, 0], ["-1", "1"], [[1, 0], [0, 1]]),
        ([2, 1], [1.0, 0.0], "12", [[1, 0], [0, 1]]),
        ([2, 1], [True, False], "12", [[1, 0], [0, 1]]),
        ([1, 0], [3.0, -2.0], "01", [[1, 0], [0, 1]]),
        ([1, 0], [np.inf, -np.inf], "01", [[1, 0], [0, 1]]),
        (["a", "a"], ["a", "b"], "ab", [[1, 1], [0, 0]]),
        ([1, 2, 2], [0, 2, 2], "012", [[0, 0, 0], [1, 0, 0], [0, 0, 2]]),
        ([[1, 0], [0, 1]], [0.9, 0.8], "01", [[0, 1], [0, 1]]),
    ],
)
def test_predictions_in_one_column(truth, predicted, names, counts):
    assert matrix(truth, predicted) == (list(names), counts)


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        (["a", "c"], np.eye(3)[:2], "unclear which is which"),
        ([0, 1, 2], [0.1, 0.6, 0.7], "only 2 classes"),
        ([0, 1], [[0.5, 0.5], [np.nan, 0]], "y_pred is NaN or missing in row 1"),
        (pd.Series(["a", None]), ["a", "a"], "y_true is NaN or missing in row 1"),
        ([[1, 1], [0, 1]], np.eye(2), "several labels"),
        ([0, 1], ["a", "b"], "neither among the labels"),
    ],
)
def test_what_cannot_be_read_is_named(truth, predicted, message):
    with pytest.raises(ValueError, match=message):
        plot.confusion_matrix(truth, predicted)


def test_what_could_be_read_in_two_ways_warns():
    with pytest.warns(UserWarning, match="argmax"):
        matrix([1, 2, 3], [0, 1, 2])
    with pytest.warns(UserWarning, match="threshold=0.5"):
        matrix([0, 0, 1], [-0.1, 0.1, 1.1])
    assert matrix([0, 0, 1], [-0.1, 0.1, 1.1], threshold=0.5)[1] == [[2, 0], [0, 1]]
    with pytest.warns(UserWarning, match="order of y_true's categories"):
        assert matrix(pd.Categorical(list("ba"), list("ba")), np.eye(2))[1] == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("truth", "class_names"),
    [
        ([0, 1], {1: "sick", 0: "well"}),
        ([-1, 1], {1: "sick", -1: "well"}),
        (["n", "p"], {"p": "sick", "n": "well"}),
        ([0, 1], {"1": "sick", "0": "well"}),
        ([0, 1], {"sick": 1, "well": 0}),
        (["well", "sick"], {"sick": 1, "well": 0}),
    ],
)
def test_a_dict_of_names_may_be_in_any_order(truth, class_names):
    assert matrix(truth, [0.1, 0.9], class_names) == (["well", "sick"], [[1, 0], [0, 1]])
    assert legend_of(plot.roc_curve(truth, [0.1, 0.9], class_names).axes[0]) == ["sick: AUC 1.000"]


def test_class_numbers_keep_their_columns():
    truth, perfect = [2, 1, 0], np.eye(3)
    assert matrix(truth, perfect[truth], truth) == (list("210"), perfect.tolist())
    assert matrix(pd.Categorical(truth, truth), perfect[truth])[1] == perfect.tolist()
    assert matrix(truth, pd.DataFrame(perfect, columns=truth))[1] == perfect.tolist()


def test_a_model_of_signed_labels_divides_them_at_zero():
    model = keras.Sequential([keras.Input((1,)), layers.Activation("tanh")])
    model.compile("sgd", "mse")
    batches = [(np.array([[-2.0], [0.3], [2.0]]), np.array([-1, 1, 1]))]
    assert matrix(batches, model)[1] == [[1, 0], [0, 2]]


def test_many_classes_keep_their_names():
    labels = np.arange(40) * 5 + 100
    assert ticks_of(plot.confusion_matrix(labels, labels).axes[0]) == list(map(str, labels))


@pytest.fixture
def brightness():
    """Says class 1 for a picture that is brighter than 100."""
    model = keras.Sequential([keras.Input((4, 5, 3)), layers.GlobalMaxPool2D(), layers.Dense(1)])
    model.set_weights([np.eye(3, 1), np.array([-100.5])])
    return model


def test_a_shuffled_folder(tmp_path, brightness):
    for name, levels in (("dark", [10, 20, 150]), ("light", [30, 200, 210, 220])):
        (tmp_path / name).mkdir()
        for level in levels:
            Image.new("RGB", (5, 4), (level, 0, 0)).save(tmp_path / name / f"{level}.png")
    folder = keras.utils.image_dataset_from_directory(tmp_path, image_size=(4, 5), batch_size=2)
    scores = brightness.predict(folder, verbose=0)
    for predictions in (scores, brightness):
        assert matrix(folder, predictions) == (["dark", "light"], [[2, 1], [1, 3]])
        titles = {axes.get_title() for axes in plot.wrong_predictions(folder, predictions).axes}
        assert titles == {"true: dark\npredicted: light", "true: light\npredicted: dark"}
    assert legend_of(plot.roc_curve(folder, scores).axes[0]) == ["light: AUC 0.917"]


def test_streams_give_the_pictures_that_were_wrong(brightness, rng):
    images = rng.random((6, 4, 5, 3)) * np.reshape([50, 200] * 3, (6, 1, 1, 1))
    labels, scores = np.array(list("abaaab")), brightness.predict(images, verbose=0)

    def endless():
        while True:
            yield from zip(np.split(images, 3), np.split(labels, 3), strict=True)

    labelled = keras.data.Stream(endless).take(3)
    expected = plot.wrong_predictions(images, labels, scores).axes[0].images[0].get_array()
    for arguments in (
        (labelled, brightness),
        (iter(labelled), brightness),
        (endless(), scores),
        (keras.data.batch(images, 4), labels, scores),
        (images, labels, brightness),
    ):
        (axes,) = plot.wrong_predictions(*arguments).axes
        np.testing.assert_array_equal(axes.images[0].get_array(), expected)

    def shuffling():
        order = rng.permutation(6)
        yield images[order], labels[order]

    assert matrix(shuffling, brightness)[1] == [[3, 1], [0, 2]]
    with pytest.raises(ValueError, match="another order at each pass"):
        plot.confusion_matrix(shuffling, scores)
    with pytest.raises(ValueError, match="another order at each pass"):
        plot.wrong_predictions(shuffling, labels, scores)
    with pytest.raises(ValueError, match="has no labels"):
        plot.confusion_matrix(keras.data.batch(images, 4), scores)

"""Metrics inside the engine's steps, in `cnnkit.function` and under a tape."""

import numpy as np
import pytest

import cnnkit
from cnnkit import _ranks, callbacks, layers, metrics, ops
from training_helpers import pass_through

_rng = np.random.default_rng(0)
SCORES = _rng.random((10, 3), "float32")
TARGETS = np.eye(3, dtype="float32")[_rng.integers(0, 3, 10)]
BUILT_IN = [
    metrics.CategoricalAccuracy,
    metrics.RootMeanSquaredError,
    metrics.Precision,
    lambda: metrics.Recall([0.3, 0.6]),
    metrics.TrueNegatives,
    metrics.F1Score,
    *(lambda a=average: metrics.F1Score(a) for average in ("micro", "macro", "weighted")),
]
CALLS = []


class Hits(metrics.Metric):
    def __init__(self):
        super().__init__(name="hits")
        self.count, self.cut = self.add_variable(dtype="int32"), 0.5

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.count.assign_add(ops.sum(ops.cast((y_pred > self.cut) & (y_true > 0), "int32")))

    def result(self):
        return self.count


def hits(cut=0.5):
    return ((cut < SCORES) & (TARGETS > 0)).sum()


def evaluated(metric, **options):
    model = pass_through(3, loss="mse", metrics=[metric])
    return model.evaluate(SCORES, TARGETS, batch_size=4, verbose=0, **options)[1]


def stepping(step):
    model = type("Own", (cnnkit.Model,), {"test_step": lambda self, data: step(*data)})()
    model.compile()
    return model.evaluate(TARGETS, SCORES, batch_size=4, verbose=0, return_dict=True)


@pytest.fixture
def runs(monkeypatch):
    found, run = [], _ranks.Ranks.run
    monkeypatch.setattr(_ranks.Ranks, "run", lambda *given: found.append(1) or run(*given))
    return found


def test_a_subclass_runs_in_the_engine(runs):
    metric = Hits()
    assert [evaluated(metric), evaluated(metric)] == [hits()] * 2
    assert len(runs) == 2


def test_whole_numbers_stay_exact():
    class FromLarge(Hits):
        def reset_state(self):
            self.count.assign(2**30)

    assert evaluated(FromLarge()) == 2**30 + hits()


def test_a_subclass_of_a_built_in_metric_runs_in_the_engine(runs):
    class OfSquares(metrics.MeanAbsoluteError):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true, y_pred**2, sample_weight)

        def result(self):
            return 100 * super().result()

    assert evaluated(OfSquares()) == pytest.approx(100 * abs(TARGETS - SCORES**2).mean())
    assert len(runs) == 1


def test_a_result_may_need_python(runs):
    class Gini(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.auc = metrics.AUC()

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.auc.update_state(y_true, y_pred)

        def result(self):
            return 2 * self.auc.result() - 1

    assert evaluated(Gini()) == pytest.approx(2 * metrics.AUC()(TARGETS, SCORES) - 1)
    assert len(runs) == 1


@pytest.mark.parametrize("place", ["attribute", "object", "class", "closure", "module", "array"])
def test_state_in_python_is_kept_for_each_batch(place):
    class Box:
        calls = 0

    closed_over, array, box = [], np.zeros(1), Box()

    class Counting(Hits):
        calls = 0

        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true, y_pred)
            if place in ("closure", "module"):
                (closed_over if place == "closure" else CALLS).append(y_pred)
            elif place == "array":
                array[0] += 1
            else:
                {"attribute": self, "object": box, "class": type(self)}[place].calls += 1

        def result(self):
            return self.count + self.calls + box.calls + len(closed_over + CALLS) + array[0]

    CALLS.clear()
    assert evaluated(Counting()) == hits() + 3


def test_an_attribute_that_a_callback_changes_holds_at_once():
    metric = Hits()
    model = pass_through(3, optimizer=cnnkit.optimizers.SGD(0.0), loss="mse", metrics=[metric])
    lower = callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(metric, "cut", 0.1))
    history = model.fit(SCORES, TARGETS, epochs=2, callbacks=[lower], verbose=0).history
    assert history["hits"] == [hits(), hits(0.1)]


@pytest.mark.parametrize("make", BUILT_IN)
def test_a_step_computes_with_the_result_so_far(runs, make):
    metric, expected = make(), make()(TARGETS, SCORES)

    def step(y_true, y_pred):
        metric.update_state(y_true, y_pred)
        return {"itself": metric.result(), "twice": 2 * metric.result()}

    logs = stepping(step)
    np.testing.assert_allclose([logs["itself"], logs["twice"] / 2], [expected] * 2, rtol=1e-6)
    assert len(runs) == 1


def test_a_step_reads_and_resets_in_order():
    total, latest = metrics.Sum(), metrics.Sum()

    def step(y_true, y_pred):
        before = total.result() + 0
        for metric in (total, latest):
            metric.update_state(y_true)
        logs = {"before": before, "latest": latest.result()}
        latest.reset_state()
        return logs

    assert stepping(step) == {"before": 8, "latest": 2}


def test_a_step_that_computes_with_an_area_runs_on_arrays():
    auc = metrics.AUC()
    assert stepping(lambda *data: {"auc": auc(*data)})["auc"] == metrics.AUC()(TARGETS, SCORES)
    auc.reset_state()
    with pytest.warns(UserWarning, match="'auc' is worked out in Python"):
        logs = stepping(lambda *data: {"gini": 2 * auc(*data) - 1})
    assert logs["gini"] == pytest.approx(2 * metrics.AUC()(TARGETS, SCORES) - 1)


def test_a_long_epoch_loses_no_digits():
    mean = metrics.Mean()
    model = type("Own", (cnnkit.Model,), {"test_step": lambda self, x: {"mean": mean(x)}})()
    model.compile()
    x = np.full(100_000, 0.1, "float32")
    assert model.evaluate(x, batch_size=1, verbose=0) == pytest.approx(float(x[0]), rel=1e-10)


@pytest.mark.parametrize("make", [*BUILT_IN, metrics.AUC, Hits])
def test_in_a_function_and_under_a_tape(make):
    traced, taped, expected = make(), make(), make()(TARGETS, SCORES)
    update, one = cnnkit.function(traced), cnnkit.Variable(1.0)
    for rows in (slice(0, 4), slice(4, 8), slice(8, 10)):
        found = update(TARGETS[rows], SCORES[rows])
        with cnnkit.GradientTape():
            taped.update_state(TARGETS[rows], one * SCORES[rows])
    for result in (found, traced.result(), taped.result()):
        np.testing.assert_allclose(np.asarray(result), np.asarray(expected), rtol=1e-6)


def test_a_layers_metric_is_logged():
    class Watched(layers.Layer):
        def __init__(self):
            super().__init__()
            self.mean = metrics.Mean(name="activity")

        def call(self, x):
            self.mean.update_state(x)
            return x

    model = cnnkit.Sequential([cnnkit.Input((3,)), Watched()])
    model.compile(loss="mse")
    model.predict(TARGETS, verbose=0)
    logs = model.evaluate(SCORES, SCORES, batch_size=4, verbose=0, return_dict=True)
    assert logs == pytest.approx({"loss": 0, "activity": SCORES.mean()})
    model.reset_metrics()
    model(TARGETS)
    assert model.get_metrics_result() == pytest.approx({"loss": 0, "activity": 1 / 3})


def test_a_name_says_nothing_of_a_metrics_direction():
    loss = cnnkit.losses.MeanSquaredError(name="lack_of_accuracy")
    model = pass_through(3, loss="mse", metrics=[loss])
    stop = callbacks.EarlyStopping("lack_of_accuracy")
    assert len(model.fit(SCORES, TARGETS, epochs=3, callbacks=[stop], verbose=0).epoch) == 3


def test_the_rows_of_a_batch_may_be_an_accuracy_s_classes():
    hits = metrics.SparseCategoricalAccuracy()

    class Contrastive(cnnkit.Model):
        def test_step(self, x):
            return {"hits": hits(ops.arange(ops.shape(x)[0]), x @ ops.transpose(x))}

    model = Contrastive()
    model.compile()
    x = np.array([[1.0], [2.0], [-1.0], [3.0], [4.0]])
    assert model.evaluate(x, batch_size=3, verbose=0) == pytest.approx(3 / 5)

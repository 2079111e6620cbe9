"""Plain loops and Grad-CAM: values that are recorded first, and computed when needed."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cnnkit
from cnnkit import GradientTape, Variable, _core, layers, losses, ops, optimizers
from cnnkit.ops import lazy, plans

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(16, 4)).astype("float32"), RANDOM.integers(0, 3, 16)


def classifier(*middle):
    cnnkit.utils.set_random_seed(0)
    first = layers.Dense(8, "tanh", kernel_regularizer="l2")
    return cnnkit.Sequential([cnnkit.Input((4,)), first, *middle, layers.Dense(3, "softmax")])


def train_once(model, optimizer, x=X, y=Y):
    with GradientTape() as tape:
        scores = model(x, training=True)
        loss = losses.SparseCategoricalCrossentropy()(y, scores) + sum(model.losses)
    weights = model.trainable_weights
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    return loss, scores


@pytest.fixture
def runs(monkeypatch):
    """The structure of each graph that reaches the cache of plans."""
    plans, seen = lazy.cached_plans, []

    class Watching:
        forget = plans.forget

        def run(self, values, **options):
            order = _core.topological_order([*values, *options.get("updates", ())])
            seen.append(tuple(map(describe, order)))
            return plans.run(values, **options)

    def describe(value):
        is_number = value.constant is not None and value.constant.size == 1
        stored = value.variable.id if value.variable else is_number and value.constant.tobytes()
        return value.op, str(value.attributes), stored

    monkeypatch.setattr(lazy, "cached_plans", Watching())
    return seen


def test_a_plain_loop_trains_as_fit_does():
    by_hand, fitted = (classifier(layers.BatchNormalization()) for _ in range(2))
    for ours, theirs in zip(by_hand.weights, fitted.weights, strict=True):
        if ours.trainable:
            ours.assign(theirs)
    optimizer, accuracy = optimizers.Adam(0.01), cnnkit.metrics.SparseCategoricalAccuracy()
    fitted.compile(optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
    for _ in range(3):
        loss, scores = train_once(by_hand, optimizer)
        accuracy.reset_state()
        accuracy.update_state(Y, scores)
        logs = fitted.fit(X, Y, batch_size=16, shuffle=False, verbose=0).history
        assert float(loss) == pytest.approx(logs["loss"][0], rel=1e-5)
        assert float(accuracy.result()) == logs["accuracy"][0]
    assert_allclose(by_hand.predict(X, verbose=0), fitted.predict(X, verbose=0), atol=1e-5)


@pytest.mark.parametrize("rows", [16, 1])
def test_each_step_is_one_run_of_one_graph_and_leaves_nothing_behind(runs, rows):
    model = classifier(layers.BatchNormalization(), layers.Dropout(0.5))
    optimizer, kept = optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 9)), []
    runs.clear()
    for step in range(6):
        kept.append(train_once(model, optimizer, X[step:][:rows], Y[step:][:rows]))
        assert np.isfinite(float(kept[-1][0]))
    assert len(runs) == 6 and len(set(runs)) == 1
    assert all(each.home() is None for pair in kept for each in pair)


def test_a_loop_whose_tapes_outlive_its_updates_finds_its_plans_again(runs):
    w, optimizer, tapes = Variable([8.0, 16.0]), optimizers.SGD(0.25), {}
    for phase in "abababab":
        with GradientTape(persistent=True) as tapes[phase]:
            loss = ops.sum(w * w)
        optimizer.apply([tapes[phase].gradient(loss, w)], [w])
    assert_array_equal(w.numpy(), [8 / 256, 16 / 256])
    assert len(set(runs)) == 2


def test_dropout_is_new_in_each_step_and_the_same_in_each_run_of_one():
    dropout, w, masks = layers.Dropout(0.5), Variable(np.ones(256)), []
    for _ in range(2):
        with GradientTape() as tape:
            y = dropout(w, training=True)
            masks.append(y.numpy())
        assert_array_equal(tape.gradient(y, w), masks[-1])
    assert not np.array_equal(*masks)


@pytest.mark.parametrize("change", ["assign", "set_weights", "fit", "other tape"])
def test_values_keep_the_weights_of_their_time(change):
    model = classifier()
    model.compile(optimizers.SGD(1.0), "sparse_categorical_crossentropy")
    expected = model.predict(X, verbose=0), model.gradients(X, of=0)
    x = ops.convert_to_tensor(X)
    with GradientTape() as tape:
        tape.watch(x)
        scores = model(x)
        first = scores[:, 0]
    {
        "assign": lambda: model.weights[0].assign_add(1.0),
        "set_weights": lambda: model.set_weights([each * 2 for each in model.get_weights()]),
        "fit": lambda: model.fit(X, Y, verbose=0),
        "other tape": lambda: [train_once(model, model.optimizer) for _ in range(2)],
    }[change]()
    assert not np.allclose(model.predict(X, verbose=0), expected[0], atol=1e-3)
    assert_allclose(tape.gradient(first, x), expected[1], atol=1e-6)
    assert_allclose(scores, expected[0], atol=1e-6)


@pytest.mark.parametrize("reader", ["predict", "call", "function", "weights", "tape"])
def test_statistics_that_wait_are_seen_by_every_reader_and_applied_once(reader):
    def build():
        return cnnkit.Sequential([cnnkit.Input((4,)), layers.BatchNormalization(momentum=0.5)])

    def under_tape(x):
        with GradientTape():
            return model(x)

    model, twin = build(), build()
    read = {
        "predict": lambda x: model.predict_on_batch(x),
        "call": model,
        "function": cnnkit.function(lambda x: model(x)),
        "weights": lambda x: (x - model.weights[2].numpy()) / np.sqrt(model.weights[3] + 1e-3),
        "tape": under_tape,
    }[reader]
    read(X)
    for batch in (X + 1, X * 3):
        twin(batch, training=True)
        with GradientTape():
            outputs = model(batch, training=True)
        assert_allclose(read(X), twin(X), atol=1e-5)
        outputs.numpy()
    assert_allclose(model.get_weights(), twin.get_weights(), rtol=1e-6)


def test_grad_cam():
    images = cnnkit.Input((6, 6, 2))
    features = layers.Conv2D(4, 3, activation="relu")(images)
    head = layers.Dense(3)
    model = cnnkit.Model(images, [features, head(layers.GlobalAveragePooling2D()(features))])
    image = RANDOM.normal(size=(1, 6, 6, 2))
    with GradientTape() as tape:
        maps, preds = model(image)
        score = preds[:, ops.argmax(preds[0])]
    pooled = ops.mean(tape.gradient(score, maps), axis=(0, 1, 2))
    heat = ops.squeeze(maps[0] @ pooled[..., None])
    heat = ops.maximum(heat, 0) / ops.max(ops.abs(heat))

    maps, preds = model.predict(image, verbose=0)
    expected = maps[0] @ head.kernel.numpy()[:, preds.argmax()] / 16
    assert_allclose(heat.numpy(), expected.clip(0) / abs(expected).max(), atol=1e-5)


def test_ascent_on_an_image_builds_no_chain(runs):
    image = ops.zeros((2, 3))
    for _ in range(8):
        with GradientTape() as tape:
            tape.watch(image)
            loss = -ops.sum((image[:, 1:] - 1) ** 2)
        image += 0.25 * tape.gradient(loss, image)
    assert_allclose(image, [[0, 1 - 2**-8, 1 - 2**-8]] * 2)
    assert len(set(runs[-6:])) == 1


def test_a_value_that_nobody_reads_does_not_grow_for_ever(monkeypatch):
    monkeypatch.setattr(lazy, "_MOST_CALLS_OFF_TAPE", 5)
    with GradientTape():
        total = Variable(1.0) * 1
    for _ in range(10):
        total = total + 1
    assert not isinstance(total, lazy.Lazy) and total == 11


def test_a_value_acts_as_its_numbers():
    with GradientTape():
        row = Variable([1.0, 2.5]) * 2
        last, place = row[1], ops.argmax(row)
        assert last > 4 and not last > 5
    assert f"{last:.2f} {last} {row}" == "5.00 5.0 [2. 5.]"
    assert (row.shape, row.dtype, len(row), "ab"[place]) == ((2,), "float32", 2, "b")
    assert np.mean(row) == 3.5 and round(last, 1) == 5 and [*map(float, row)] == [2, 5]
    row.numpy()[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(row)), [2, 5])


def test_a_fault_in_one_value_spares_the_others():
    w = Variable([1.0, 2.0])
    with GradientTape():
        bad, good = ops.take(w, ops.cast(w * 5, "int32")), w * 2
    assert_array_equal(good, [2, 4])
    with pytest.raises(ValueError, match="range"):
        bad.numpy()


def test_a_tape_builds_models_and_sees_into_functions():
    layer = layers.Dense(2, kernel_initializer=lambda shape, dtype: ops.ones(shape))
    with GradientTape() as tape:
        y = cnnkit.function(lambda x: layer(x))(X)
    assert_allclose(tape.gradient(y, layer.kernel), X.sum(0)[:, None].repeat(2, 1), rtol=1e-5)


def test_cached_plans_go_with_their_weights(monkeypatch):
    forgotten = []

    class Watching:
        forget = forgotten.append

    monkeypatch.setattr(plans, "cached_plans", Watching())
    model = classifier()
    train_once(model, optimizers.Adam())
    kernel = model.weights[0]
    variables = {kernel.variable.id, plans._copies[id(kernel)][0].variable.id}
    alive = weakref.ref(model)
    del model, kernel
    gc.collect()
    assert alive() is None and variables <= set(forgotten)


def test_a_tape_belongs_to_its_thread():
    w, found = Variable(2.0), []
    with GradientTape():
        thread = threading.Thread(target=lambda: found.append(w * w))
        thread.start()
        thread.join()
    assert isinstance(found[0], np.ndarray)

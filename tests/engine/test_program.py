"""The loop over batches: gathering, plans that are reused, and weights that change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import assert_close, compute, normal, op, placeholder, total

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g"]


def identity(op, x):
    return x


def views(array):
    unaligned = np.frombuffer(b" " + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    yield from (array, unaligned, np.asfortranarray(array), array[::-1, :, ::-1], array[..., ::2])
    yield from (array[:, 1:3], array[:, 0, 0, 0], array[:, :1, 2], array.transpose(0, 3, 1, 2))
    yield np.broadcast_to(array[:1, :, :1], array.shape)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("dtype", DTYPES)
def test_gathering(cpu, rng, dtype, byte_order):
    cpu.threads(2)
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (7, 4, 3, 5), dtype)
    else:
        values = np.maximum(normal(rng, 7, 4, 3, 5) * 50, 0 if dtype.kind == "b" else -np.inf)
    order = np.array([6, 0, 0, 3, 5])
    for view in views(values.astype(dtype.newbyteorder(byte_order))):
        expected = view.astype(np.float32)
        np.testing.assert_array_equal(compute(identity, view, batch_size=3), expected)
        np.testing.assert_array_equal(compute(identity, view, order=order), expected[order])
        np.testing.assert_array_equal(_core.Variable(view).numpy(), expected)


def test_every_half_precision_number():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(compute(identity, halves), halves.astype(np.float32))


def network(op, x, kernel, head):
    features = op("max_pool", op("relu", op("conv", x, kernel, padding="same")), window=[2, 2])
    return op("dense", op("mean", features, axes=[1, 2]), head)


class Classifier:
    def __init__(self, rng):
        self.weights = [_core.Variable(normal(rng, *shape)) for shape in ((3, 3, 8, 9), (9, 4))]
        self.input = _core.input([None, None, None, 8])
        self.output = network(op, self.input, *self.weights)
        self.predictor = _core.Program([self.input], [self.output])

    def expected(self, x):
        return network(reference.apply, x, *(weight.numpy() for weight in self.weights))

    def check(self, x, batch_size=0):
        assert_close(self.predictor.run([x], batch_size)[0][0], self.expected(x))


@pytest.fixture(params=["winograd", "direct"])
def classifier(request, cpu, rng):
    cpu.disable("cost_model" if request.param == "winograd" else "winograd")
    return Classifier(rng)


@pytest.mark.usefixtures("each_team")
def test_one_program_serves_any_batch_and_image(rng, classifier):
    for rows, batch_size in [(20, 0), (11, 0), (23, 10), (21, 10), (1, 0), (3, 8), (20, 0)]:
        classifier.check(normal(rng, rows, 6, 7, 8), batch_size)
    for size in [*range(2, 13), 2, 12]:
        classifier.check(normal(rng, 5, size, 14 - size, 8), 3)


@pytest.mark.usefixtures("each_team")
def test_ops_that_mix_rows_see_only_their_batch(rng):
    def center(op, x):
        return op("subtract", x, op("mean", x, axes=[0]))

    x = normal(rng, 27, 10)
    expected = np.concatenate([center(reference.apply, part) for part in np.split(x, [10, 20])])
    assert_close(compute(center, x, batch_size=10), expected)


@pytest.mark.usefixtures("each_team")
def test_totals_count_each_row_once(rng):
    x = normal(rng, 1003, 3)
    source = placeholder(x)
    totals = [op("sum", source, axes=[0]), total(op("broadcast", 1, source))]
    sums, count = _core.Program([source], totals=totals).run([x], batch_size=10)[1]
    assert_close(sums, x.sum(0, np.float64))
    assert count == x.size


def test_packed_weights_follow_assignment(cpu, rng, classifier):
    x = normal(rng, 4, 6, 6, 8)
    cpu.expect(classifier.predictor.describe([x]), "when weights change", "packed_dense")
    classifier.check(x)
    for weight in classifier.weights:
        weight.assign(normal(rng, *weight.shape))
        classifier.check(x)


def test_packed_weights_follow_training_by_other_programs(rng, classifier):
    x = normal(rng, 4, 6, 6, 8)
    loss = total(op("tanh", op("multiply", classifier.output, 0.02)))
    trainers = [
        _core.Program(
            [classifier.input],
            [classifier.output],
            loss=loss,
            variables=[weight],
            optimizer=_core.Optimizer("adam", learning_rate=0.1),
        )
        for weight in classifier.weights
    ]
    for trainer in trainers * 2:
        classifier.check(x)
        before = classifier.expected(x)
        assert_close(trainer.run([x])[0][0], before)
        assert not np.allclose(classifier.expected(x), before)
    classifier.check(x)


def test_many_callers_at_once(cpu, rng, classifier):
    cpu.threads(2)
    batches = [normal(rng, 1 + index % 7, 4 + index % 3, 6, 8) for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(classifier.check, batches))


def test_progress_may_run_another_program_or_stop_the_run(rng, classifier):
    x, larger = normal(rng, 12, 6, 6, 8), normal(rng, 30, 20, 20, 8)
    other, reports = Classifier(rng), []

    def report(steps, totals):
        reports.append(steps)
        other.check(larger)

    outputs, _ = classifier.predictor.run([x], 2, on_progress=report)
    assert_close(outputs[0], classifier.expected(x))
    assert reports == sorted(set(reports)) and reports[-1] == 6
    with pytest.raises(ZeroDivisionError):
        classifier.predictor.run([x], 2, on_progress=lambda steps, totals: 1 / 0)
    classifier.check(x)

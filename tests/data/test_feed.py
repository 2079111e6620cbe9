import itertools
import threading
import traceback
import tracemalloc

import h5py
import numpy as np
import pytest

from cnnkit import data, utils
from cnnkit.data import windows
from cnnkit.data.feed import make_feed
from cnnkit.data.stored import Sliced


def batches(feed, epoch=0, steps=None):
    """The (x, y) batches that the engine would make of an epoch."""
    found = []
    for block in feed.epoch(7, epoch, steps):
        order = np.arange(len(block.x)) if block.order is None else block.order
        for rows in np.split(order, range(block.batch_size, len(order), block.batch_size)):
            found.append((block.x[rows], None if block.y is None else block.y[rows]))
    return found


def labels(feed, epoch=0, steps=None):
    return np.concatenate([y for _, y in batches(feed, epoch, steps)]).tolist()


class Recorded:
    """A samples-last data set, whose every element is its sample's number, that notes its reads."""

    dtype = np.dtype("f8")

    def __init__(self, count, chunk=None):
        self.shape, self.chunks, self.reads = (16, count), chunk and (16, chunk), []

    def __getitem__(self, key):
        self.reads.append(range(key[1].start, key[1].stop))
        return np.tile(np.arange(key[1].start, key[1].stop, dtype="f8"), (16, 1))


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(windows, "LARGEST_WINDOW_BYTES", 2000 * 72)
    monkeypatch.setattr(windows, "SMALLEST_WINDOW_BYTES", 100 * 72)


def test_arrays_in_memory_are_one_block_and_not_copied():
    x = {"a": np.zeros((5, 2), ">i2")[::-1], "b": [np.ones(5)]}
    (block,) = make_feed(x, [0, 1, 0, 1, 0], batch_size=2, shuffle=True).epoch(0, 0)
    assert block.x["a"] is x["a"]
    assert block.x["b"][0] is x["b"][0]
    assert (block.steps, sorted(block.order)) == (3, [0, 1, 2, 3, 4])


@pytest.mark.parametrize("chunk", [None, 60, 1500])
@pytest.mark.parametrize("shuffle", [False, True])
def test_stored_rows_come_once_in_full_batches(small_windows, chunk, shuffle):
    x = Sliced(Recorded(9001, chunk), [1, 0])
    feed = make_feed(x, np.arange(9001), batch_size=64, shuffle=shuffle)
    found = batches(feed)
    assert [len(y) for _, y in found] == [64] * 140 + [41]
    assert all((x == y[:, None]).all() for x, y in found)
    assert all((block.source_rows == block.y).all() for block in feed.epoch(0, 0))
    order = labels(feed)
    assert (sorted(order) if shuffle else order) == list(range(9001))
    assert (order == labels(feed, epoch=1)) != shuffle


@pytest.mark.parametrize("chunk", [None, 60, 1500])
def test_every_batch_mixes_a_file_sorted_by_class(small_windows, chunk):
    y = np.arange(30_000) >= 15_000
    feed = make_feed(Sliced(Recorded(30_000, chunk), [1, 0]), y, batch_size=100, shuffle=True)
    shares = [y.mean() for _, y in batches(feed)]
    assert 0.2 < min(shares) <= max(shares) < 0.8


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_chunk_is_read_once_through_any_view(small_windows, shuffle):
    sources = [Recorded(5000, 60), Recorded(5000, 60)]
    x = data.concatenate([Sliced(source, [1, 0]) for source in sources])
    x, _ = data.split(data.stack([x]).map(np.negative))
    sources[0].reads.clear()
    batches(make_feed(x, batch_size=64, shuffle=shuffle, any_order=not shuffle))
    for source in sources:
        chunks = [n for read in source.reads for n in range(read[0] // 60, read[-1] // 60 + 1)]
        assert sorted(chunks) == list(range(84))


def test_memory_does_not_grow_with_the_file(small_windows):
    def peak(count):
        feed = make_feed(Sliced(Recorded(count), [1, 0]), batch_size=50, shuffle=True)
        tracemalloc.start()
        try:
            assert sum(block.rows for block in feed.epoch(0, 0)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200_000) < 200_000 * 64 / 10


def test_h5py_data_sets_and_memmaps_are_read_lazily(tmp_path):
    values = np.random.default_rng(0).random((50, 3), "f4")
    np.save(tmp_path / "x.npy", values)
    expected = batches(make_feed(values, batch_size=8, shuffle=True))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = values
        for x in (file["x"], np.load(tmp_path / "x.npy", mmap_mode="r")):
            np.testing.assert_equal(batches(make_feed(x, batch_size=8, shuffle=True)), expected)


def test_counted_epochs_go_on_and_can_be_resumed():
    def new_feed():
        return make_feed(np.zeros(10), np.arange(10), batch_size=2, shuffle=True)

    whole = [label for epoch in range(3) for label in labels(new_feed(), epoch)]
    feed = new_feed()
    counted = [labels(feed, epoch, steps=3) for epoch in range(5)]
    assert list(itertools.chain(*counted)) == whole
    assert labels(new_feed(), 3, steps=3) == counted[3]
    assert labels(feed, 0, steps=3) == labels(feed, 0, steps=3) == counted[0]


def numbered(count=3):
    x, y = np.zeros((1, 2)), np.zeros(1)
    for number in range(count):
        y[0] = number  # The same array each time.
        yield x, y


def test_a_generator_function_restarts_and_a_generator_raises():
    feed = make_feed(numbered)
    assert feed.steps is None
    assert labels(feed) == labels(feed, 1) == [0, 1, 2]
    assert feed.steps == 3
    assert labels(feed, 0, steps=5) == [0, 1, 2, 0, 1]
    feed = make_feed(numbered())
    assert labels(feed, 0, steps=2) == [0, 1]
    with pytest.warns(UserWarning, match="ran out after 1 of"):
        assert labels(feed, 1, steps=2) == [2]
    with pytest.raises(ValueError, match="ran out"):
        labels(feed, 2, steps=2)


def test_no_batch_is_taken_beyond_the_steps():
    source = numbered(10)
    labels(make_feed(source), steps=2)
    assert next(source)[1] == 2


def test_a_loaders_error_keeps_its_traceback():
    def broken_loader():
        yield from numbered()
        raise KeyError("patient 7")

    with pytest.raises(KeyError, match="patient 7") as caught:
        batches(make_feed(broken_loader))
    assert "broken_loader" in "".join(traceback.format_tb(caught.tb))


def test_reading_runs_ahead_and_stops_with_its_consumer():
    ahead, readers = threading.Event(), set()

    def endless():
        readers.add(threading.current_thread())
        yield from numbered(2)
        ahead.set()
        yield from numbered(10**9)

    blocks = make_feed(endless).epoch(0, 0)
    next(blocks)
    assert ahead.wait(30)
    blocks.close()
    (reader,) = readers
    reader.join(30)
    assert not reader.is_alive()


class Numbers(utils.PyDataset):
    passes = 0

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return np.random.rand(1, 1), np.array([index + 100 * self.passes])

    def on_epoch_end(self):
        self.passes += 1


@pytest.mark.parametrize(
    "options", [{}, {"workers": 0}, {"workers": 3}, {"workers": 2, "use_multiprocessing": True}]
)
def test_py_dataset(options):
    dataset = Numbers(**options)
    assert labels(make_feed(dataset)) == list(range(12))
    shuffled = labels(make_feed(dataset, shuffle=True), steps=12)
    assert shuffled != sorted(shuffled) == list(range(100, 112))
    assert dataset.passes == 2
    assert len({x.item() for _ in range(2) for x, _ in batches(make_feed(dataset))}) == 24


def test_samples_are_shuffled_anew_batched_and_mapped():
    samples = [({"a": np.full(2, n)}, n) for n in range(25)]
    stream = data.shuffle(samples, 10, seed=0).batch(4).map(lambda x, y: (x["a"] * 2, y))
    feed = make_feed(stream)
    assert feed.steps == len(batches(feed)) == 7
    assert all((x == 2 * y[:, None]).all() for x, y in batches(feed))
    first, second = labels(feed), labels(feed)
    assert first != second
    assert sorted(first) == labels(make_feed(stream, in_order=True)) == list(range(25))
    assert len(list(data.batch(samples, 4, drop_remainder=True))) == 6
    assert len(batches(make_feed(stream.take(2)))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(3), np.zeros(2)), "x has 3, y has 2"),
        ((np.zeros((0, 2)),), "no rows"),
        ((np.zeros(1), ["cat"]), "`y` must hold real numbers"),
        ((np.zeros(3), None, None, 0), "batch_size"),
        ((numbered, np.zeros(3)), "must be left out"),
        ((lambda: [(np.zeros(3), 1)],), "data.batch"),
        ((lambda: [],), "no batches"),
        ((utils.PyDataset(),), "no end"),
    ],
)
def test_bad_data_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        batches(make_feed(*arguments))

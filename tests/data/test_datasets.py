import functools
import gzip
import hashlib
import http.server
import pickle
import struct
import tarfile
import threading

import numpy as np
import pytest

from cnnkit.datasets import cifar10, download, fashion_mnist, mnist

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
LABELS = np.arange(5, dtype=np.uint8)
DIGITS = ((IMAGES, LABELS), (IMAGES[:2], LABELS[:2]))


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """A folder on a loopback server, which stands in for the real origin in every test."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(download, "ORIGIN", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CNNKIT_HOME", str(tmp_path / "home"))
        monkeypatch.chdir(tmp_path)
        yield folder
        server.shutdown()


def trust(monkeypatch, dataset, folder):
    for name in dataset.HASHES:
        digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
        monkeypatch.setitem(dataset.HASHES, name, digest)


def write_mnist(folder):
    np.savez(
        folder / "mnist.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], y_test=LABELS[:2]
    )


def write_cifar(folder, extra=None):
    (folder / "cifar-10-batches-py").mkdir()
    pixels = np.repeat(np.uint8([[10, 20, 30]]), 1024, axis=1)
    for number, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        batch = {b"data": pixels + number, b"labels": [number], b"batch_label": extra}
        (folder / "cifar-10-batches-py" / name).write_bytes(pickle.dumps(batch, protocol=4))
    with tarfile.open(folder / "cifar-10-python.tar.gz", "w:gz") as archive:
        archive.add(folder / "cifar-10-batches-py", "cifar-10-batches-py")


def test_mnist_is_downloaded_once(served, monkeypatch):
    write_mnist(served)
    trust(monkeypatch, mnist, served)
    np.testing.assert_equal(mnist.load_data(), DIGITS)
    (served / "mnist.npz").unlink()
    np.testing.assert_equal(mnist.load_data("mnist.npz"), DIGITS)


def test_a_wrong_hash_is_refused_but_a_local_copy_needs_none(served, tmp_path):
    write_mnist(served)
    with pytest.raises(OSError, match="hash"):
        mnist.load_data()
    assert not list((tmp_path / "home").rglob("*.npz"))
    np.testing.assert_equal(mnist.load_data(served / "mnist.npz"), DIGITS)
    with pytest.raises(FileNotFoundError, match="typo"):
        mnist.load_data("typo.npz")


def test_a_failed_download_says_what_to_put_where(tmp_path):
    with pytest.raises(OSError, match=r"Get http://127.*mnist.npz") as caught:
        mnist.load_data()
    assert str(tmp_path / "home" / "datasets" / "mnist") in str(caught.value)


def test_fashion_mnist(served, monkeypatch):
    for name, values in zip(fashion_mnist.HASHES, [*DIGITS[0], *DIGITS[1]], strict=True):
        header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
        (served / name).write_bytes(gzip.compress(header + values.tobytes()))
    trust(monkeypatch, fashion_mnist, served)
    np.testing.assert_equal(fashion_mnist.load_data(), DIGITS)
    np.testing.assert_equal(fashion_mnist.load_data(served), DIGITS)


def test_cifar10(served, monkeypatch):
    write_cifar(served)
    trust(monkeypatch, cifar10, served)
    (x, y), (x_test, y_test) = loaded = cifar10.load_data()
    assert (x.shape, x.dtype, y.tolist()) == ((5, 32, 32, 3), np.uint8, [[0], [1], [2], [3], [4]])
    assert (x_test[0, 9, 3].tolist(), y_test.tolist()) == ([15, 25, 35], [[5]])
    np.testing.assert_equal(cifar10.load_data(served / "cifar-10-batches-py"), loaded)


def test_cifar10_unpickles_nothing_but_arrays(served):
    write_cifar(served, extra=range(3))
    with pytest.raises(ValueError, match=r"builtins\.range"):
        cifar10.load_data(served)

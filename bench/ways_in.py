"""Prints what each way of calling cnnkit costs beside the bare step, and what starting costs.

python bench/ways_in.py [NET]     # digits by default
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import cnnkit
import suites
from engines.keras_api import compiled_model
from nets import Net
from report import figure, markdown_table
from worker import status_megabytes

_ROUNDS = 5
_STARTS = 3
_TIME_IMPORT = (
    "import time, numpy; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
)
Ways = dict[str, Callable[[], object]]


def _seconds(work: Callable[[], object]) -> float:
    return timeit.timeit(work, number=1)


@contextlib.contextmanager
def _terminal() -> Iterator[None]:
    """Sends what is printed to a terminal that nobody sees, since only a terminal gets a bar."""
    reader, writer = os.openpty()

    def drain() -> None:
        # Linux reports that the other end has closed by an error.
        with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as screen:
            while screen.read(4096):
                pass

    threading.Thread(target=drain, daemon=True).start()
    with open(writer, "w") as terminal, contextlib.redirect_stdout(terminal):
        yield


class _Batches(cnnkit.utils.PyDataset):
    def __init__(self, batches: list[Any]) -> None:
        super().__init__()
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Any:
        return self._batches[index]


def _training_ways(net: Net, x: np.ndarray, y: np.ndarray) -> Ways:
    model = compiled_model(cnnkit, net)
    cnnkit.config.set_image_data_format("channels_first")
    planar_model = compiled_model(cnnkit, net)
    cnnkit.config.set_image_data_format("channels_last")
    batches = list(zip(np.split(x, net.steps), np.split(y, net.steps), strict=True))

    def fit(inputs: np.ndarray = x, of: Any = model, **options: Any) -> Callable[[], object]:
        return lambda: of.fit(inputs, y, net.batch, **{"verbose": 0, **options})

    def with_bar() -> None:
        with _terminal():
            fit(verbose=1)()

    callbacks = cnnkit.callbacks
    each_epoch = [callbacks.EarlyStopping("loss"), callbacks.ReduceLROnPlateau("loss")]
    each_batch = [callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)]
    return {
        "`fit` on float32 arrays": fit(),
        "uint8 input": fit((x > 0).astype(np.uint8)),
        "float64 input": fit(x.astype(np.float64)),
        "`channels_first`": fit(np.moveaxis(x, -1, 1).copy(), planar_model),
        "A generator": lambda: model.fit((batch for batch in batches), verbose=0),
        "A `PyDataset`": lambda: model.fit(_Batches(batches), verbose=0),
        "`train_on_batch`": lambda: [model.train_on_batch(*batch) for batch in batches],
        "`verbose=1` on a terminal": with_bar,
        "Callbacks for each epoch": fit(callbacks=each_epoch),
        "A callback for each batch": fit(callbacks=each_batch),
        "Validation on a tenth more rows": fit(
            validation_data=(x[: len(x) // 10], y[: len(x) // 10])
        ),
    }


def _timed_rows(ways: Ways, calls: int) -> list[list[str]]:
    """The first way is the bare one. All take turns, and the best time of each counts."""
    rounds = [[_seconds(way) for way in ways.values()] for _ in range(_ROUNDS)]
    best = np.min(rounds, axis=0) / calls
    return [
        [name, figure(seconds * 1e6), f"{seconds / best[0]:.2f}x"]
        for name, seconds in zip(ways, best, strict=True)
    ]


def _ways_table(net: Net) -> str:
    x, y = net.data(net.batch * net.steps)
    model, rows, batches = compiled_model(cnnkit, net), x[:200, None], np.split(x, net.steps)
    in_batches: Ways = {
        "`predict` on arrays": lambda: model.predict(x, net.batch, verbose=0),
        "`evaluate`": lambda: model.evaluate(x, y, net.batch, verbose=0),
        "`predict_on_batch`": lambda: [model.predict_on_batch(batch) for batch in batches],
    }
    by_row: Ways = {
        "`predict_on_batch` on one row": lambda: [model.predict_on_batch(row) for row in rows],
        "`predict` on one row": lambda: [model.predict(row, verbose=0) for row in rows],
        "`model(x)` on one row": lambda: [model(row) for row in rows],
    }
    groups = {
        "Training": _timed_rows(_training_ways(net, x, y), net.steps),
        "Inference": _timed_rows(in_batches, net.steps),
        "One row": _timed_rows(by_row, len(rows)),
    }
    return "\n\n".join(
        markdown_table([title, "µs a batch", "Against the first"], timed)
        for title, timed in groups.items()
    )


def _first_model(net: Net) -> list[float]:
    """In a new process: the seconds to a first step, with the imports that it causes and again."""
    x, y = net.data(net.batch)
    return [_seconds(lambda: compiled_model(cnnkit, net).train_on_batch(x, y)) for _ in range(2)]


def _new_batch_sizes(net: Net) -> tuple[float, float]:
    """The median extra seconds of a new size, and the megabytes gained in the last 100 of 150."""
    model, (x, y) = compiled_model(cnnkit, net), net.data(150)
    pauses, resident = [], []
    # Largest first, so that any growth is not just a larger batch's.
    for size in range(len(x), 0, -1):
        times = []
        for _ in range(2):
            start = time.perf_counter()
            model.train_on_batch(x[:size], y[:size])
            times.append(time.perf_counter() - start)
        pauses.append(times[0] - times[1])
        resident.append(status_megabytes("VmRSS"))
    return statistics.median(pauses), resident[-1] - resident[-101]


def _in_new_process(function: Callable[[Net], Any], net: Net) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, net).result()


def _import_seconds(statement: str) -> float:
    command = [sys.executable, "-c", _TIME_IMPORT.format(statement)]
    return min(float(subprocess.check_output(command)) for _ in range(_STARTS))


def _starting_table(net: Net) -> str:
    first, second = np.min([_in_new_process(_first_model, net) for _ in range(_STARTS)], axis=0)
    pause, growth = _in_new_process(_new_batch_sizes, net)
    times = {
        "`import cnnkit`, after NumPy": _import_seconds("import cnnkit"),
        "`from cnnkit import Model, layers`": _import_seconds("from cnnkit import Model, layers"),
        "Build, compile and first step, with the imports they cause": first,
        "Build, compile and first step, of a second model": second,
        "The extra time of a new batch size (median)": pause,
    }
    rows = [[name, f"{seconds * 1e3:.1f} ms"] for name, seconds in times.items()]
    rows.append(["Memory gained over 100 more batch sizes", f"{growth:.1f} MB"])
    return markdown_table(["Starting", "Cost"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", nargs="?", default="digits", choices=suites.STANDARD | suites.NAMED)
    name = parser.parse_args().net
    net = suites.select([name])[name]
    print(f"On `{name}`, at batch {net.batch}.", _ways_table(net), _starting_table(net), sep="\n\n")


if __name__ == "__main__":
    main()

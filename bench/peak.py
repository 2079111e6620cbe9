"""Prints the CPU's peak rate, and the share of it that cnnkit's main kernels reach.

Each kernel is timed as a stack of equal layers, through the public API, so its figure includes the
activations, the loss and the update.
"""

import os
import subprocess
import tempfile
import timeit
from pathlib import Path

import cnnkit
from engines import Task, keras_api
from nets import Conv, Dense, Layer, Net, Shape
from report import figure, markdown_table

_DEPTH = 4
#: A layer that keeps the shape of its input, that shape, and the batch size.
_KERNELS: dict[str, tuple[Layer, Shape, int]] = {
    "Dense, 512 units, batch 256": (Dense(512), (512,), 256),
    "1x1 convolution, 128 channels, 16x16": (Conv(128, 1), (16, 16, 128), 64),
    "3x3 convolution, 16 channels, 32x32": (Conv(16, 3, "same"), (32, 32, 16), 64),
    "3x3 convolution, 64 channels, 24x24": (Conv(64, 3, "same"), (24, 24, 64), 64),
    "5x5 convolution, 64 channels, 16x16": (Conv(64, 5, "same"), (16, 16, 64), 64),
}


def peak_gigaflops(threads: int) -> float:
    """Needs a C++ compiler."""
    with tempfile.TemporaryDirectory() as folder:
        probe, source = Path(folder, "peak"), Path(__file__).with_suffix(".cpp")
        flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", probe], check=True)
        return float(subprocess.check_output([probe, str(threads)]))


def gigaflops(layer: Layer, shape: Shape, batch: int, job: str) -> float:
    """Counts the multiplications and additions of the textbook algorithm."""
    pooling: list[Layer] = ["global_average"] if len(shape) > 1 else []
    net = Net(shape, [*_DEPTH * [layer, "relu"], *pooling, Dense(2)], "nesterov", batch, steps=8)
    task = Task("cnnkit", net, job, *net.data(batch * net.steps))
    seconds = min(timeit.repeat(keras_api.prepare(task).run, number=1, repeat=6))
    # Training takes three products a layer, but the first layer's input needs no gradient.
    products = net.cost().products * (3 - 1 / _DEPTH if job == "train" else 1)
    return 2e-9 * products * len(task.x) / seconds


def main() -> None:
    threads = cnnkit.config.num_threads()
    peak = peak_gigaflops(threads)
    print(
        f"The measured float32 peak on {threads} threads is {figure(peak)} GFLOP/s. Rates count "
        "the operations of direct convolution, so Winograd's algorithm can pass 100%.\n"
    )
    rows = []
    for name, kernel in _KERNELS.items():
        rates = [gigaflops(*kernel, job) for job in ("train", "predict")]
        rows.append([name, *(cell for r in rates for cell in (figure(r), f"{r / peak:.0%}"))])
    header = ["Layer", "Training, GFLOP/s", "Of peak", "Prediction, GFLOP/s", "Of peak"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()

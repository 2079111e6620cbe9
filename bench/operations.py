"""Times single ops and layers beside PyTorch's, on a small and a large input.

    python bench/operations.py [NAMES] [--gradient | --library build/cpp/cpp/src/libcnnkit.a]

A call takes an array and returns one, so cnnkit's time includes copying both. With `--gradient` it
returns the gradient of the result's sum of squares instead. The two results must agree. With the
C++ library, each case is also exported and timed through that.
"""

import argparse
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import cnnkit
from cnnkit import layers, ops
from worker import keep_freed_memory, wait_until_idle

Function = Callable[[Any], Any]
Shapes = tuple[tuple[int, ...], tuple[int, ...]]

TABLES: Shapes = (32, 101), (2048, 1001)
IMAGES: Shapes = (4, 17, 17, 24), (32, 57, 57, 48)
RANDOM = np.random.default_rng(0)
COLUMNS = RANDOM.integers(0, TABLES[0][1], 300)


class Case(NamedTuple):
    shapes: Shapes
    ours: Function
    theirs: Function


def channels_last(function: Function) -> Function:
    return lambda x: function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def layer(make: Callable[[], Any]) -> Function:
    """One layer for each shape, built outside the timing."""
    built: dict[tuple[int, ...], Any] = {}
    return lambda x: built.setdefault(tuple(x.shape[1:]), make())(x)


def dilated(rate: int, side: int, channels: int) -> Case:
    kernel = (RANDOM.normal(size=(3, 3, channels, channels)) / channels).astype("float32")
    theirs = torch.tensor(kernel).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return Case(
        ((1, side, side, channels), (8, side, side, channels)),
        lambda x: ops.conv(x, kernel, padding="same", dilation_rate=rate),
        channels_last(lambda x: functional.conv2d(x, theirs, padding=rate, dilation=rate)),
    )


def pixel_softmax(classes: int) -> Case:
    shapes = (2, 48, 48, classes), (16, 256, 256, classes)
    return Case(shapes, ops.softmax, channels_last(lambda x: x.softmax(1)))


def segment_sum() -> Case:
    ids = RANDOM.integers(0, 20, TABLES[1][0])
    theirs = torch.tensor(ids)
    return Case(
        TABLES,
        lambda x: ops.segment_sum(x, ids[: x.shape[0]], 20),
        lambda x: torch.zeros(20, x.shape[1]).index_add_(0, theirs[: len(x)], x),
    )


def resized(method: str, **options: Any) -> Case:
    return Case(
        IMAGES,
        lambda x: ops.image.resize(x, (2 * x.shape[1], 2 * x.shape[2]), method),
        channels_last(lambda x: functional.interpolate(x, scale_factor=2, mode=method, **options)),
    )


CASES = {
    "softmax-2": pixel_softmax(2),
    "softmax-3": pixel_softmax(3),
    "dilation-12": dilated(12, 16, 128),
    "dilation-18": dilated(18, 33, 64),
    "dilation-24": dilated(24, 20, 256),
    "sort": Case(TABLES, ops.sort, lambda x: x.sort().values),
    "top_k": Case(TABLES, lambda x: ops.top_k(x, 5)[0], lambda x: x.topk(5).values),
    "median": Case(TABLES, lambda x: ops.median(x, -1), lambda x: x.median(-1).values),
    "cumsum": Case(TABLES, lambda x: ops.cumsum(x, -1), lambda x: x.cumsum(-1)),
    "cumprod": Case(TABLES, lambda x: ops.cumprod(x, -1), lambda x: x.cumprod(-1)),
    "segment_sum": segment_sum(),
    "erfinv": Case(TABLES, ops.erfinv, torch.erfinv),
    "logsumexp": Case(TABLES, lambda x: ops.logsumexp(x, -1), lambda x: x.logsumexp(-1)),
    "cdist": Case(
        ((32, 20), (512, 128)),
        lambda x: ops.cdist(x, x + 1),
        # By default it expands the square into a product, which loses the distances of near points.
        lambda x: torch.cdist(x, x + 1, compute_mode="donot_use_mm_for_euclid_dist"),
    ),
    "reflect": Case(
        IMAGES,
        lambda x: ops.pad(x, [(0, 0), (3, 3), (3, 3), (0, 0)], "reflect"),
        channels_last(lambda x: functional.pad(x, [3] * 4, "reflect")),
    ),
    "adaptive-pool": Case(
        IMAGES,
        lambda x: ops.adaptive_average_pool(x, 7),
        channels_last(lambda x: functional.adaptive_avg_pool2d(x, 7)),
    ),
    "group-norm": Case(
        IMAGES,
        layer(lambda: layers.GroupNormalization(8)),
        channels_last(lambda x: functional.group_norm(x, 8, eps=1e-3)),
    ),
    "gelu": Case(TABLES, lambda x: ops.gelu(x, approximate=False), functional.gelu),
    "mish": Case(TABLES, cnnkit.activations.mish, functional.mish),
    "var": Case(TABLES, lambda x: ops.var(x, -1), lambda x: x.var(-1, correction=0)),
    "normalize": Case(TABLES, ops.normalize, lambda x: functional.normalize(x, dim=-1)),
    "roll": Case(TABLES, lambda x: ops.roll(x, 7, -1), lambda x: x.roll(7, -1)),
    "flip": Case(IMAGES, lambda x: ops.flip(x, 2), lambda x: x.flip(2)),
    "take": Case(TABLES, lambda x: ops.take(x, COLUMNS, -1), lambda x: x[:, COLUMNS]),
    "einsum": Case(
        IMAGES,
        lambda x: ops.einsum("bhwc,bhwd->bcd", x, x),
        lambda x: torch.einsum("bhwc,bhwd->bcd", x, x),
    ),
    "bilinear": resized("bilinear", align_corners=False),
    "nearest": resized("nearest"),
    "adaptive-max": Case(
        IMAGES,
        lambda x: ops.adaptive_max_pool(x, 7),
        channels_last(lambda x: functional.adaptive_max_pool2d(x, 7)),
    ),
    "rms-norm": Case(
        IMAGES,
        layer(layers.RMSNormalization),
        lambda x: functional.rms_norm(x, x.shape[-1:], eps=1e-6),
    ),
    "layer-norm": Case(
        IMAGES,
        layer(layers.LayerNormalization),
        lambda x: functional.layer_norm(x, x.shape[-1:], eps=1e-3),
    ),
}


def callables(case: Case, x: np.ndarray, gradient: bool) -> list[Callable[[], np.ndarray]]:
    @cnnkit.function
    def ours(x: Any) -> Any:
        if not gradient:
            return case.ours(x)
        with cnnkit.GradientTape() as tape:
            tape.watch(x)
            total = ops.sum(ops.square(case.ours(x)))
        return tape.gradient(total, x)

    def theirs() -> np.ndarray:
        tensor = torch.from_numpy(x).requires_grad_(gradient)
        if not gradient:
            return case.theirs(tensor).numpy()
        return torch.autograd.grad(case.theirs(tensor).square().sum(), tensor)[0].numpy()

    return [lambda: np.asarray(ours(x)), theirs]


def best_seconds(call: Callable[[], object]) -> float:
    wait_until_idle()
    best, end = math.inf, time.perf_counter() + 0.15
    while (start := time.perf_counter()) < end:
        call()
        best = min(best, time.perf_counter() - start)
    return best


def build_timer(library: Path, folder: Path) -> Path:
    source = Path(__file__).with_suffix(".cpp")
    flags = ["-std=c++20", "-O2", "-pthread", f"-I{source.parents[1] / 'cpp/include'}"]
    command = [os.environ.get("CXX", "c++"), *flags, source, library, "-ldl", "-o"]
    subprocess.run([*command, folder / "timer"], check=True)
    return folder / "timer"


def seconds_from_cpp(timer: Path, case: Case, x: np.ndarray) -> float:
    model, data = timer.with_name("case.cnnkit"), timer.with_name("x")
    given = cnnkit.Input(batch_shape=x.shape)
    cnnkit.Model(given, case.ours(given)).export(model)
    x.tofile(data)
    wait_until_idle()
    keeps_memory = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
    command = [timer, model, data, *map(str, x.shape)]
    return float(subprocess.check_output(command, env=os.environ | keeps_memory))


def print_case(name: str, gradient: bool, timer: Path | None) -> None:
    for shape in CASES[name].shapes:
        x = RANDOM.uniform(-0.99, 0.99, shape).astype("float32")
        calls = callables(CASES[name], x, gradient)
        found, expected = (call() for call in calls)
        np.testing.assert_allclose(found, expected, atol=1e-3 * max(1, np.abs(expected).max()))
        ours, theirs = (1e6 * best_seconds(call) for call in calls)
        linked = f"{1e6 * seconds_from_cpp(timer, CASES[name], x):,.1f}" if timer else ""
        cells = name, shape, f"{ours:,.1f}", linked, f"{theirs:,.1f}", f"{theirs / ours:.2f}x"
        print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--gradient", action="store_true")
    either.add_argument("--library", type=Path, help="libcnnkit.a")
    options = parser.parse_args()
    keep_freed_memory()
    print("| Op | Shape | Python, µs | C++, µs | torch, µs | Python's lead |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        timer = build_timer(options.library, Path(folder)) if options.library else None
        for name in options.names:
            print_case(name, options.gradient, timer)


if __name__ == "__main__":
    main()

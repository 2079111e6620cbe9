"""Runs the same work on both devices."""

import numpy as np

import cnnkit
from engine.harness import assert_close


def on_both(work):
    """What `work` returns on the GPU, and then on the CPU, from the same seed."""
    results = []
    for device in ("cpu", "cuda"):
        cnnkit.config.set_device(device)
        cnnkit.utils.set_random_seed(0)
        results.insert(0, work())
    return results


def assert_same_on_both(work, tolerance=2e-5, floor=0.03):
    """`work` returns a list of arrays or numbers."""
    for index, (found, expected) in enumerate(zip(*on_both(work), strict=True)):
        assert_close(np.asarray(found), expected, tolerance, f"result {index}", floor)

"""Times one-thread ranks against one of them alone, and estimates the scaling to many nodes.

mpiexec -n 2 python bench/ranks.py [NET]     # tumour24 by default
"""

import argparse
import math
import statistics
import time
import timeit
from typing import Any

from mpi4py import MPI

import cnnkit
import suites
from cnnkit import _core, distribution
from cnnkit.data.batches import Batch
from cnnkit.training.scorer import Scorer
from engines.keras_api import compiled_model
from nets import Net

#: Assumed, not measured: seconds of latency, and bytes a second.
_NETWORKS = {"100 Gb/s, 2 us": (2e-6, 12.5e9), "10 Gb/s, 50 us": (50e-6, 1.25e9)}
_NODES = (2, 8, 64)


def _exchanges(net: Net) -> list[int]:
    """The bytes in each all-reduce of one training step."""
    model, (x, y), sizes = compiled_model(cnnkit, net), net.data(net.batch), []
    counter = _core.Communicator(0, 2, lambda values: sizes.append(values.nbytes))
    Scorer(model, Batch(x, y), True, None, counter).run([x, y], 1)
    return sizes


def _seconds_per_step(net: Net, data: Any) -> float:
    model = compiled_model(cnnkit, net)
    fit = timeit.Timer(lambda: model.fit(*data, batch_size=net.batch, verbose=0))
    return fit.repeat(2, 1)[1] * net.batch / len(data[0])


def _idle_until_all_arrive() -> None:
    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.01)


def _efficiency(step: float, sizes: list[int], nodes: int, latency: float, rate: float) -> float:
    """Each all-reduce as a reduce-scatter and an all-gather by halving, with no overlap."""
    exchanges = (2 * math.log2(nodes) * latency + 2 * (1 - 1 / nodes) * n / rate for n in sizes)
    return step / (step + sum(exchanges))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", nargs="?", default="tumour24")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    (net,) = suites.select([args.net]).values()
    data, parallel = net.data(3 * net.steps * net.batch), distribution.DataParallel()

    # In turns, so that a drift in the machine's speed reaches both alike.
    alone, together = [], []
    for _ in range(args.rounds):
        distribution.set_distribution(None)
        cnnkit.config.set_num_threads(1)
        if parallel.rank == 0:
            alone.append(_seconds_per_step(net, data))
        _idle_until_all_arrive()
        distribution.set_distribution(parallel)
        cnnkit.config.set_num_threads(1)
        together.append(_seconds_per_step(net, data))
    if parallel.rank:
        return

    ratios = sorted(one / all_ for one, all_ in zip(alone, together, strict=True))
    step, sizes = statistics.median(alone), _exchanges(net)
    print(f"1 rank: {net.batch / step:,.0f} samples/s, {step * 1e3:.1f} ms a step")
    print(f"{parallel.size} ranks: {net.batch / statistics.median(together):,.0f} samples/s")
    print(f"Speed-up: {statistics.median(ratios):.2f} (from {ratios[0]:.2f} to {ratios[-1]:.2f})")
    print(f"A step has {len(sizes)} all-reduce of {sum(sizes):,} bytes in all")
    print(f"Estimated efficiency on {_NODES} nodes, each taking {step * 1e3:.1f} ms a step:")
    for name, network in _NETWORKS.items():
        print(f"  {name}:", *(f"{_efficiency(step, sizes, n, *network):.0%}" for n in _NODES))


if __name__ == "__main__":
    main()

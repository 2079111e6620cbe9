"""The part of `bench/gpu` that times training. It prints a line of JSON as each net finishes."""

import argparse
import json
import sys

from measure import Bench
from suites import STANDARD
from worker import Settings

ENGINES = ("cnnkit", "torch-gpu", "torch-gpu-compile", "torch-gpu-graph")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="+", choices=STANDARD)
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES)
    parser.add_argument("--rounds", type=int, default=3, help="0 only compiles")
    options = parser.parse_args()
    bench = Bench({name: STANDARD[name] for name in options.nets}, Settings(), options.rounds)
    for name, rates in bench.speed("train", options.engines):
        print(json.dumps({"net": name, **rates}), flush=True)
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())

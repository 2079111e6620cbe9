"""Times models that have a training step of their own, in cnnkit and its peers.

python bench/custom_steps.py
python bench/custom_steps.py vae --engines cnnkit,torch-compile
python bench/custom_steps.py mlp lenet                        # only `train_step` against `fit`
python bench/custom_steps.py dcgan --profile
"""

import argparse
import functools
import sys
import timeit

import suites
from engines import STEP_MODULES, keras_api, keras_steps
from measure import Bench
from nets import Net
from recipes import RECIPES
from report import figure
from worker import Settings, Worker

#: The nets on which the built-in step, written as a `train_step`, is set against `fit`.
_ORDINARY = ("mlp", "lenet")
_ORDINARY_ROUNDS = 15


def _against_peers(bench: Bench, engines: list[str]) -> None:
    print("Samples per second, and cnnkit's lead over the fastest peer", flush=True)
    for name, rates in bench.speed("custom", engines):
        cells = [f"{engine} {figure(rate):<8}" for engine, rate in rates.items()]
        ours = rates.pop("cnnkit", None)
        lead = f"{ours / max(rates.values()):5.2f}x " if ours and rates else ""
        print(f"  {name:<10}", lead, *cells, flush=True)


def _against_fit(net: Net) -> str:
    """The two take turns in one process, and the best pass of each counts."""
    import cnnkit  # Here, or the peers' processes would import it too.

    x, y = net.data(net.batch * net.steps)
    ordinary = keras_steps.model_classes(cnnkit, cnnkit.GradientTape).ordinary
    models = [keras_api.compiled_model(cnnkit, net, each) for each in (cnnkit.Model, ordinary)]
    passes = [functools.partial(each.fit, x, y, net.batch, verbose=0) for each in models]
    rounds = [[timeit.timeit(each, number=1) for each in passes] for _ in range(_ORDINARY_ROUNDS)]
    built_in, own = (len(x) / min(times) for times in zip(*rounds, strict=True))
    return f"{own / built_in:5.3f}x  train_step {figure(own):<8} fit {figure(built_in)}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [*RECIPES, *_ORDINARY]
    parser.add_argument("nets", nargs="*", default=known, help=" ".join(known))
    parser.add_argument(
        "--engines", default="cnnkit,keras-tensorflow,keras-xla,torch", help=",".join(STEP_MODULES)
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns for each engine")
    parser.add_argument("--threads", type=int, help="for cnnkit and PyTorch beside their peers")
    parser.add_argument("--profile", action="store_true", help="print cnnkit's timed plans")
    options = parser.parse_args()
    engines = options.engines.split(",")
    if unknown := (set(options.nets) - set(known)) | (set(engines) - STEP_MODULES.keys()):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")

    recipes = {name: RECIPES[name] for name in options.nets if name in RECIPES}
    bench = Bench(recipes, Settings(threads=options.threads), options.rounds)
    if options.profile:
        with Worker("cnnkit", bench.settings) as worker:
            for name, recipe in recipes.items():
                print(f"{name}\n{worker.ask('timed_plan', recipe, 'custom')}", flush=True)
        return 0
    if recipes:
        _against_peers(bench, engines)
    if "cnnkit" in engines and (names := [each for each in options.nets if each in _ORDINARY]):
        print("Samples per second of the built-in step, as a `train_step` and in `fit`", flush=True)
        for name, net in suites.select(names).items():
            print(f"  {name:<10}", _against_fit(net), flush=True)
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())

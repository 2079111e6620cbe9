"""Writes the fuzzer's first inputs: a small model for each layer, and a dictionary of names.

Usage: python write_corpus.py FOLDER
"""

import re
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[3]
sys.path.insert(0, str(ROOT / "tests"))

import cnnkit  # noqa: E402
from cnnkit import _core  # noqa: E402
from cnnkit.training.programs import traced, values_of  # noqa: E402
from layer_cases import CASES  # noqa: E402


def main(target: str) -> None:
    corpus = Path(target) / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, case in enumerate(CASES):
        model = case.build(cnnkit)
        variables = [weight.variable for weight in model.trainable_weights]
        inputs, trace = traced(model, case.sample(np.random.default_rng(0)), training=True)
        data = _core.encode_model(values_of(inputs), values_of(trace.outputs[:1]), [""], variables)
        (corpus / f"{number}.cnnkit").write_bytes(data)

    quoted = " ".join(re.findall(r"`([^`]+)`", (ROOT / "docs" / "ops.md").read_text()))
    names = sorted(set(re.findall(r"[a-z]\w+", quoted)))
    # In a file, text follows its length.
    lines = [f'"\\x{len(name):02x}{name}"\n' for name in names]
    (Path(target) / "names.dict").write_text("".join(lines))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])

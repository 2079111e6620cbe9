import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("command", "label", "least", "pictures"),
    [
        ("demo --epochs 1", "Test accuracy", 85, 0),
        ("transfer_learning --epochs 2", "Test accuracy on 5-9", 80, 0),
        ("transfer_learning --epochs 2 --better", "Test accuracy on 0-4", 85, 0),
        ("feature_maps --steps 100", "Test accuracy", 60, 8),
        ("digit_reader --epochs 3", "Test accuracy after loading", 85, 1),
        ("fraud --epochs 30 --trials 1", "Average precision", 0.3, 3),
        ("tumour_patches --epochs 2", "ROC AUC of an SVC", 0.8, 0),
    ],
)
def test_example(command, label, least, pictures, tmp_path, monkeypatch, capsys):
    pytest.importorskip("mlxtend")
    name, *arguments = command.split()
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    plt.close("all")

    output = capsys.readouterr().out
    assert float(re.search(rf"{label}: ([\d.]+)", output)[1]) > least
    assert len(list(tmp_path.rglob("*.png"))) == pictures
    if name == "digit_reader":
        assert re.search(r"a_(\d)\.png shows a \1", output)

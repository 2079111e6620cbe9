import io

import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def drawn():
    """Every figure that a test makes must also render."""
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).savefig(io.BytesIO(), dpi=20)
    plt.close("all")


def legend_of(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def ticks_of(axes):
    return [text.get_text() for text in axes.get_yticklabels()]

"""The switches that only the CPU back end has. Each test leaves them as it found them."""

import re

import numpy as np
import pytest

from cnnkit import _core
from engine.harness import compute

ON_CPU = _core.device() == "cpu"


class Cpu:
    """On a GPU, the switches still act on the planner, but plans are not inspected."""

    def threads(self, count):
        """Exactly this many, however small the graph."""
        _core.set_num_threads(count)
        self.disable("fewer_threads")

    def disable(self, *optimizations):
        for name in optimizations:
            _core.set_optimization(name, False)

    def optimize(self, names):
        """Only these, apart from the choice of threads."""
        for name in set(_core.optimizations()) - {"fewer_threads"}:
            _core.set_optimization(name, name in names)

    def expect(self, plan, *phrases):
        """Asserts that a test took the path that it is about, which only the CPU has."""
        for phrase in phrases if ON_CPU else ():
            assert phrase in plan, plan

    def expect_count(self, plan, pattern, count):
        assert not ON_CPU or len(re.findall(pattern, plan)) == count, plan


@pytest.fixture
def cpu():
    instruction_set = _core.instruction_set()
    yield Cpu()
    _core.set_num_threads(0)
    _core.set_instruction_set(instruction_set)
    for name in _core.optimizations():
        _core.set_optimization(name, True)


@pytest.fixture(params=_core.instruction_sets()[: None if ON_CPU else 1])
def each_instruction_set(request, cpu):
    _core.set_instruction_set(request.param)


@pytest.fixture(params=[1, 2, 5] if ON_CPU else [2], ids="{}threads".format)
def each_team(request, cpu):
    cpu.threads(request.param)


@pytest.fixture(params=["native", "amx_emulated"])
def rounds(request, cpu):
    """Whether the chosen instruction set has products in bfloat16."""
    if request.param != "native":
        if _core.device() != "cpu":
            pytest.skip("only the CPU has tiles")
        try:
            _core.set_instruction_set(request.param)
        except ValueError:
            pytest.skip("the emulation rounds with AVX-512's instructions for bfloat16")
        return True
    x = np.full((64, 64), 1 + 2**-10, np.float32)
    return (compute(lambda op, x: op("dense", x, np.eye(64), bfloat16=1), x) == 1).all()

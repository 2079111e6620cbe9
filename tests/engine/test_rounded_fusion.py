"""Fused layers in bfloat16. All their operands are small whole numbers, so the result is exact."""

import numpy as np
import pytest

from cnnkit import _core
from engine import reference
from engine.harness import integers, op, pick, placeholder, seeds, spoil_workspace
from engine.test_fusion import Layers, random_window


class WholeLayers(Layers):
    def weight(self, *shape, scale=1.0):
        """Sparse enough that ReLU6 leaves all of 0 to 6."""
        share = min(1, 12 / np.prod(shape[:-1]))
        values = self.rng.integers(-1, 2, shape) * (self.rng.random(shape) < share)
        return _core.Variable(np.float32(values)) if self.op is op else values.astype(np.float64)

    def convolve(self, *arguments, **options):
        rounding = {"bfloat16": 1} if self.op is op else {}
        return super().convolve(*arguments, **options, **rounding)


@pytest.fixture
def predict(cpu, rounds):
    def check(net, rng, *shape):
        x, seed = np.float32(rng.integers(-3, 4, shape)), rng.integers(2**32)
        cpu.threads(pick(rng, 1, 2, 3, 5))
        given = placeholder(x)
        program = _core.Program([given], [net(WholeLayers(op, seed), given)])
        plan = program.describe([x])
        spoil_workspace()
        expected = net(WholeLayers(reference.apply, seed), x.astype(np.float64))
        np.testing.assert_array_equal(program.run([x])[0][0], expected, err_msg=plan)
        return plan

    return check


@pytest.mark.parametrize(
    ("sides", "cases", "fused"),
    [((1, 18), 40, "expanded"), ((40, 70), 12, "expanded and projected")],
)
def test_inverted_residuals(cpu, rounds, predict, sides, cases, fused):
    plans = ""
    for rng in seeds(cases):
        wide, (size, options) = pick(rng, 15, 48, 81, 144, 200, 577), random_window(rng)

        def net(layers, x, wide=wide, size=size, options=options):
            y = layers.convolve(x, wide, activation="relu6")
            y = layers.convolve(layers.depthwise(y, size, "relu6", **options), x.shape[-1])
            return layers.op("add", x, y) if y.shape == x.shape else y

        narrow = pick(rng, 9, 16, 17, 24, 33, 70)
        plans += predict(net, rng, pick(rng, 1, 2), *integers(rng, *sides, 2), narrow)
    if rounds:
        cpu.expect(plans, f"{fused} in bfloat16")


def test_scaled_parts_and_a_residual(cpu, rounds, predict):
    for rng in seeds(16):
        growth = pick(rng, 7, 32, 450, 1031)

        def net(layers, x, growth=growth):
            y = layers.op("concatenate", x, layers.convolve(x, growth, activation="relu6"), axis=-1)
            y = layers.convolve(layers.activate(layers.normalize(y), "relu"), x.shape[-1])
            return layers.activate(layers.op("add", layers.op("abs", x), y), "relu")

        plan = predict(net, rng, pick(rng, 1, 3), *integers(rng, 16, 30, 2), pick(rng, 16, 45, 130))
        cpu.expect_count(plan, "in bfloat16, of scaled channels", int(rounds))
        cpu.expect_count(plan, "concatenate", 0)

"""JAX with a whole epoch compiled as one loop: the fastest peer for small dense nets."""

import itertools
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from engines import Pass, Task, Unsupported
from nets import Dense, Net

_ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh}


def _loss(weights: list, net: Net, x: jax.Array, y: jax.Array) -> jax.Array:
    unused = iter(weights)
    for layer in net.layers:
        if isinstance(layer, Dense):
            kernel, bias = next(unused)
            x = x @ kernel + bias
        else:
            x = _ACTIVATIONS[layer](x)
    if net.head == "sigmoid":
        return (jax.nn.softplus(x) - x * y).mean()
    return -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], axis=1).mean()


def _update(net: Net, state: tuple, gradients: list) -> tuple:
    weights, means, squares, count = state
    each = jax.tree.map
    if net.optimizer == "nesterov":
        means = each(lambda m, g: 0.9 * m - 0.01 * g, means, gradients)
        weights = each(lambda w, m, g: w + 0.9 * m - 0.01 * g, weights, means, gradients)
    else:
        means = each(lambda m, g: m + 0.1 * (g - m), means, gradients)
        squares = each(lambda s, g: s + 0.001 * (g * g - s), squares, gradients)
        rate = 0.001 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        weights = each(lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-7), weights, means, squares)
    return weights, means, squares, count + 1


def prepare(task: Task) -> Pass:
    net = task.net
    is_plain = all(isinstance(each, Dense) or each in ("relu", "tanh") for each in net.layers)
    is_classifier = not net.regression and net.optimizer != "adadelta"
    if task.job != "train" or task.bfloat16 or not (is_plain and is_classifier):
        raise Unsupported("it only trains plain dense classifiers, in float32")
    rng = np.random.default_rng(0)
    widths = [*net.shape, *(each.units for each in net.layers if isinstance(each, Dense))]
    weights = [
        (jnp.asarray(rng.normal(0, inputs**-0.5, (inputs, units))), jnp.zeros(units))
        for inputs, units in itertools.pairwise(widths)
    ]
    zeros = jax.tree.map(jnp.zeros_like, weights)
    state, data = (weights, zeros, zeros, jnp.float32(1)), jax.device_put((task.x, task.y))

    @jax.jit
    def scan(state: tuple, x: jax.Array, y: jax.Array, batches: Any) -> tuple:
        def step(state: tuple, rows: jax.Array) -> tuple:
            return _update(net, state, jax.grad(_loss)(state[0], net, x[rows], y[rows])), None

        return jax.lax.scan(step, state, batches)[0]

    def epoch() -> None:
        nonlocal state
        batches = rng.permutation(len(task.x)).reshape(-1, net.batch)
        state = jax.block_until_ready(scan(state, *data, batches))

    return Pass(epoch, sum(each.size for each in jax.tree.leaves(weights)))

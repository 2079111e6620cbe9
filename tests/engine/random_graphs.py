"""Seeded random networks: branches, shared weights, normalization, dropout and mixed rows."""

import numpy as np

from cnnkit import _core
from engine.harness import integers, normal, op, pick, spoil_workspace, total


class Network:
    """The same seed gives the same network, with variables of its own."""

    def __init__(self, seed, shareable=False, start=lambda x: x):
        """A `shareable` network mixes rows only by sums, as several ranks need. Its first layer
        takes `start(input)`."""
        self.rng = rng = np.random.default_rng(seed)
        self.variables, self.statistics = [], []
        rank = pick(rng, 0, 1, 2, 2, 2, 3)
        self.shape = [*integers(rng, 2, (1, 20, 9, 4)[rank], rank), self.width()]
        self.input = _core.input([None, *self.shape])
        self.values = [start(self.input)]
        layers = [self.dense, self.activation, self.activation, self.normalization, self.dropout]
        layers += [self.merge, self.merge, self.affine, self.gate, self.rearrange, self.center]
        image_layers = [self.conv, self.conv, self.conv, self.pool, self.upsample]
        if not shareable:
            layers.append(self.mix_rows)
        for _ in range(rng.integers(3, 12)):
            x = pick(rng, *[self.values[-1]] * 3 * len(self.values), *self.values)
            self.values.append(pick(rng, *layers, *image_layers * (len(x.shape) > 2))(x))
        self.outputs = [self.values[-1], pick(rng, *self.values)]
        self.loss = op("add", *(self.head(value) for value in self.outputs))

    def width(self):
        return pick(self.rng, 1, 3, 4, 8, 9, 17)

    def weight(self, *shape):
        same = [variable for variable in self.variables if variable.shape == shape]
        if same and self.rng.random() < 0.3:
            return pick(self.rng, *same)
        values = self.rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape)
        self.variables.append(_core.Variable(values))
        return self.variables[-1]

    def finish(self, y):
        if self.rng.random() < 0.7:
            y = op("add", y, self.weight(y.shape[-1]))
        for layer in (self.normalization, self.activation, self.pool, self.dropout):
            y = layer(y) if self.rng.random() < 0.35 else y
        return y

    def dense(self, x):
        return self.finish(op("dense", x, self.weight(x.shape[-1], self.width())))

    def conv(self, x):
        rng, rank = self.rng, len(x.shape) - 2
        size = pick(rng, [3] * rank, [1] * rank, integers(rng, 1, 6 - rank, rank))
        groups = pick(rng, 1, 1, 1, x.shape[-1])
        kernel = self.weight(*size, x.shape[-1] // groups, groups if groups > 1 else self.width())
        options = {"groups": groups, "strides": [pick(rng, 1, 1, 2)] * rank}
        if rng.random() < 0.3:
            x = op("pad", x, before=[0, *[1] * rank, 0], after=[0, *[n - 1 for n in size], 0])
            return self.finish(op("conv", x, kernel, **options))
        return self.finish(op("conv", x, kernel, padding="same", **options))

    def pool(self, x):
        rank = len(x.shape) - 2
        if rank == 0:
            return x
        name = pick(self.rng, "max_pool", "max_pool", "average_pool")
        return op(name, x, window=[pick(self.rng, 2, 3)] * rank, strides=[2] * rank, padding="same")

    def upsample(self, x):
        rank = len(x.shape) - 2
        if np.prod(x.shape[1:-1]) > 40:
            return x
        kernel = self.weight(*[pick(self.rng, 2, 3)] * rank, self.width(), x.shape[-1])
        return self.finish(op("conv_transpose", x, kernel, strides=[2] * rank, padding="same"))

    def activation(self, x):
        return op(pick(self.rng, "relu", "relu", "relu", "tanh", "sigmoid", "gelu", "softmax"), x)

    def normalization(self, x):
        count = x.shape[-1]
        state = [normal(self.rng, count), np.ones(count), np.zeros(())]
        self.statistics += map(_core.Variable, state)
        operands = [x, self.weight(count), self.weight(count), *self.statistics[-3:]]
        # A large epsilon keeps a channel that barely varies from magnifying rounding errors.
        return op("batch_normalization", *operands, epsilon=0.1, training=pick(self.rng, 0, 1, 1))

    def dropout(self, x):
        seed = int(self.rng.integers(2**32))
        if self.rng.random() < 0.2:
            return op("add", x, op("random_uniform", x, seed=seed))
        return op("dropout", x, rate=0.3, seed=seed)

    def merge(self, x):
        other = pick(
            self.rng, *(value for value in self.values if value.shape[:-1] == x.shape[:-1])
        )
        if other.shape != x.shape or self.rng.random() < 0.3:
            return op("concatenate", x, other, axis=-1)
        return op(pick(self.rng, "add", "multiply"), x, op("tanh", other))

    def affine(self, x):
        shape = [pick(self.rng, 1, extent) for extent in (1, *x.shape[1:])]
        weight = self.weight(*shape[self.rng.integers(len(shape) + 1) :])
        return op(pick(self.rng, "add", "subtract", "multiply", "leaky_relu"), x, weight)

    def gate(self, x):
        axes = [axis for axis in range(1, len(x.shape)) if self.rng.random() < 0.6]
        return op("multiply", x, op("sigmoid", op("mean", x, axes=axes, keepdims=1)))

    def rearrange(self, x):
        inner = (self.rng.permutation(len(x.shape) - 1) + 1).tolist()
        return pick(
            self.rng,
            op("transpose", x, axes=[0, *inner]),
            op("transpose", x, axes=[0, *inner]),
            op("reshape", x, shape=[0, -1]),
            op("slice", x, axis=inner[0], step=pick(self.rng, -1, 2)),
        )

    def center(self, x):
        axes = list(range(self.rng.integers(1, len(x.shape) + 1)))
        return op("subtract", x, op("multiply", op("mean", x, axes=axes, keepdims=1), 0.5))

    def mix_rows(self, x):
        other = pick(self.rng, op("slice", x, axis=0, step=-1), op("slice", x, axis=0, stop=1))
        return op("add", x, op("sin", other))

    def head(self, x):
        y = op("dense", op("reshape", x, shape=[0, -1]), self.weight(int(np.prod(x.shape[1:])), 3))
        return total(op("mean", op("log_cosh", op("broadcast", 0.5, y), y), axes=[0]))

    def batch(self, rows):
        return normal(np.random.default_rng(rows), rows, *self.shape)

    def train(self, rows, batch_size=0, communicator=None):
        """All that training leaves, by name, with the gradients of its steps summed."""
        optimizer = _core.Optimizer("sgd", learning_rate=1e-3, momentum=1)
        program = _core.Program(
            [self.input],
            self.outputs,
            [self.loss],
            training=True,
            loss=self.loss,
            variables=self.variables,
            optimizer=optimizer,
            communicator=communicator,
        )
        spoil_workspace()
        outputs, totals = program.run([self.batch(rows)], batch_size, random_step=3)
        return {
            "outputs": outputs,
            "loss": totals,
            "gradients": [optimizer.slots(variable)[0].numpy() for variable in self.variables],
            "statistics": [variable.numpy() for variable in self.statistics],
        }


def assert_same_training(actual, expected, tolerance=1e-4):
    for name, arrays in expected.items():
        # A bias before a normalization gets only rounding errors, so the others set the scale.
        floor = 0.02 * max((np.linalg.norm(array) for array in arrays), default=0) + 1e-7
        for index, array in enumerate(arrays):
            error = np.linalg.norm(actual[name][index] - array) / max(np.linalg.norm(array), floor)
            assert error <= tolerance, f"relative error {error:.2g} in {name}[{index}]"

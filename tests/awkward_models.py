"""Seeded models with odd names and nesting, which build alike in cnnkit, Keras 3 and Keras 2.

Every layer maps three features to three, so a weight in the wrong layer fits, and only the
results tell.
"""

import functools
import random
from types import SimpleNamespace

import numpy as np

import cnnkit

#: Keras 2 takes only these, since its names become TensorFlow's.
PLAIN_NAMES = [
    "vars",
    "layers",
    "optimizer",
    "model_weights",
    "cnnkit",
    "a.b",
    "x-1",
    "0",
    "kernel",
]
ODD_NAMES = [".", "..", "größe 层", "a\\b", "a:0", " ", "n" * 70_000, "top_level_model_weights"]
OPTIONS = [
    {"class_name": "cat", "config": {"legs": 4}},
    {"class_name": ["cat", "dog"], "border_mode": "same"},
    {"type": "ratio", "value": 2},
    {"layers": [1, 2], "batch_input_shape": [3]},
]


@functools.cache
def own_classes(library):
    layers = library.layers

    class Scaled(layers.Layer):
        def __init__(self, nb_filter, options, **kwargs):
            super().__init__(**kwargs)
            assert options in OPTIONS
            self.nb_filter, self.given = nb_filter, repr(options)

        def build(self, input_shape):
            self.shift = self.add_weight(shape=(3,), name="w_2", trainable=False)
            self.scale = self.add_weight(shape=(3,), name="w_1")

        def call(self, x):
            return x * self.scale + self.shift / self.nb_filter

    def holder(base):
        class Holder(base):
            def __init__(self, depth, **kwargs):
                super().__init__(**kwargs)
                self.depth = depth
                self.top, self._hidden, self.first = (layers.Dense(3, "tanh") for _ in range(3))
                self.by_key = {"z": layers.Dense(3), "a": layers.Dense(3)}
                self.stack = [layers.Dense(3, "tanh") for _ in range(depth)]

            @property
            def exposed(self):
                return self._hidden

            def build(self, input_shape):
                self.bias = self.add_weight(shape=(3,), name="bias")

            def call(self, x):
                for layer in (self.first, self._hidden, self.by_key["a"], *self.stack):
                    x = layer(x)
                return self.top(self.by_key["z"](x)) + self.bias

            def build_from_config(self, config):
                self(np.zeros((1, 3), "float32"))

            def get_config(self):
                return {"name": self.name, "trainable": self.trainable, "depth": self.depth}

        return Holder

    class Wrapper(layers.Layer):
        def __init__(self, inner, **kwargs):
            super().__init__(**kwargs)
            self.inner = inner

        def call(self, x):
            return self.inner(x) * 0.5 + x

        def get_config(self):
            return super().get_config() | {"inner": layers.serialize(self.inner)}

        @classmethod
        def from_config(cls, config):
            return cls(**config | {"inner": layers.deserialize(config["inner"])})

    classes = {"Scaled": Scaled, "Wrapper": Wrapper}
    classes |= {"Block": holder(layers.Layer), "Net": holder(library.Model)}
    for name, cls in classes.items():
        cls.__name__ = cls.__qualname__ = name
    return classes


# Pickle finds a class by its name.
globals().update(own_classes(cnnkit))


class _Maker:
    def __init__(self, library, seed, names, shares, subclasses):
        self.library, self.draw, self.names = library, random.Random(seed), names
        self.shares, self.subclasses = shares, subclasses
        self.own, self.made = SimpleNamespace(**own_classes(library)), []

    def name(self, taken):
        name = self.draw.choice([*self.names, *[None] * len(self.names)] or [None])
        return None if name in taken else name

    def parts(self, depth, count):
        parts = []
        for _ in range(count):
            taken = {each.name for each in parts}
            old = [each for each in self.made if each.name not in taken]
            is_shared = self.draw.random() < 0.2 and self.shares and old
            parts.append(self.draw.choice(old) if is_shared else self.part(depth, self.name(taken)))
        return parts

    def part(self, depth, name):
        layers, own, draw = self.library.layers, self.own, self.draw
        kinds = [
            *[lambda: layers.Dense(3, "tanh", name=name)] * 3,
            lambda: layers.BatchNormalization(name=name),
        ]
        if self.subclasses:
            kinds += [
                lambda: own.Scaled(2, draw.choice(OPTIONS), name=name),
                lambda: draw.choice([own.Block, own.Net])(draw.randrange(3), name=name),
            ]
        if depth:
            kinds += [lambda: self.stack(depth - 1, name), lambda: self.graph(depth - 1, name)] * 2
        if depth and self.subclasses:
            kinds.append(lambda: own.Wrapper(*self.parts(depth - 1, 1), name=name))
        self.made.append(made := draw.choice(kinds)())
        return made

    def stack(self, depth, name=None):
        start = [self.library.Input((3,))] * self.draw.randrange(2)
        parts = self.parts(depth, self.draw.randint(1, 3))
        return self.library.Sequential(start + parts, name=name)

    def connected(self, depth, tensors):
        parts = self.parts(depth, self.draw.randint(2, 3))
        for part in parts + parts[: self.draw.randrange(2)]:
            result = part(self.draw.choice(tensors[-2:]))
            tensors.append(result[0] if isinstance(result, list) else result)
        return tensors

    def graph(self, depth, name=None):
        start = self.library.Input((3,))
        *_, before, last = self.connected(depth, [start])
        end = self.draw.choice([last, self.library.layers.Subtract()([last, before])])
        inputs, outputs = ([each] if self.draw.random() < 0.3 else each for each in (start, end))
        return self.library.Model(inputs, outputs, name=name)

    def nest(self, items):
        first, second = items
        return self.draw.choice(
            [[first, second], {"b": first, "a": second}, {"a": [second, first]}]
        )

    def branching(self, depth):
        starts = [self.library.Input((3,), name=name) for name in "ba"]
        *_, before, last = self.connected(depth, [self.library.layers.Subtract()(starts)])
        inputs = self.nest(starts)
        return self.library.Model(
            inputs, self.draw.choice([[last, before], {"y": last, "x": before}])
        ), inputs


def leaves(nest):
    return [np.asarray(each) for each in cnnkit._tree.flatten(nest)]


def awkward(library, seed, names=PLAIN_NAMES + ODD_NAMES, shares=True, subclasses=True):
    """A built model with random weights, and a batch for it. `seed` sets only the architecture."""
    maker, form = _Maker(library, seed, names, shares, subclasses), 0
    if seed % 4 == 3:
        model, form = maker.branching(2)
    elif seed % 16 == 2 and subclasses:
        model = maker.own.Net(2)
    else:
        model = (maker.stack if seed % 2 else maker.graph)(2)
    rng = np.random.default_rng(seed)
    x = cnnkit._tree.map_structure(lambda _: rng.normal(size=(6, 3)).astype("float32"), form)
    model(x)
    model.parts_in_order = lambda: maker.made
    return model, x


def scramble(model, seed):
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        values = rng.normal(size=weight.shape).astype("float32") * 0.7
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)


def freeze_some(model, seed):
    """Freezes about a third of the layers that hold no others, but never all of the model."""
    draw = random.Random(seed)
    for part in model.parts_in_order():
        if draw.random() < 0.35 and type(part).__name__ in ("Dense", "BatchNormalization"):
            part.trainable = False
            part.trainable = not model.trainable_weights


def train(model, x, steps=1):
    if not getattr(model, "optimizer", None):
        model.compile("adam", "mse")
    targets = cnnkit._tree.map_structure(lambda each: np.ones(each.shape, "float32"), model(x))
    for _ in range(steps):
        model.train_on_batch(x, targets)


def assert_same_results(found, expected, x, atol=1e-4):
    results = [leaves(each(x, training=False)) for each in (found, expected)]
    for ours, theirs in zip(*results, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=atol)

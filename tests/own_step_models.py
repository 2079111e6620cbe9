"""A GAN and a layer with whole-number weights, in cnnkit or Keras, for the tests of files."""

import functools
import importlib

import numpy as np

import cnnkit

REAL = np.random.default_rng(0).normal(size=(21, 4)).astype("float32")
#: Values that float32 could not hold, where the dtype has any.
EXACT = {
    "int32": [2**31 - 1, -(2**24) - 1],
    "int64": [2**62 + 1, -(2**53) - 1],
    "uint8": [255, 0],
    "bool": [True, False],
}


@functools.cache
def classes(library):
    tapes = library if library is cnnkit else importlib.import_module("tensorflow")
    ops = library.ops

    class Gan(library.Model):
        """It has no `call`, so it is never built. With `noisy` off, any library trains it alike."""

        def __init__(self, critic, generator, noisy=True, **kwargs):
            super().__init__(**kwargs)
            self.critic, self.generator, self.noisy = critic, generator, noisy
            self.seeds = library.random.SeedGenerator()
            self.mean = library.metrics.Mean(name="mean")
            self.steps = self.add_weight((), "zeros", "int32", trainable=False)

        def compile(self, d_optimizer, g_optimizers, loss_fn):
            super().compile()
            self.d_optimizer, self.g_optimizers, self.loss_fn = d_optimizer, g_optimizers, loss_fn

        def parts(self):
            """Each optimizer with its weights. The critic's are not in the model's order."""
            first, second = self.g_optimizers
            ours, theirs = self.generator.trainable_weights, self.critic.trainable_weights
            return [(self.d_optimizer, theirs[::-1]), (first, ours[:2]), (second, ours[2:])]

        def train_step(self, real):
            for place, (optimizer, weights) in enumerate(self.parts()):
                noise = real
                if self.noisy:
                    noise = library.random.normal(ops.shape(real), seed=self.seeds)
                    noise += library.random.uniform(ops.shape(real))
                with tapes.GradientTape() as tape:
                    fake = self.generator(noise, training=True)
                    if place:
                        verdicts = self.critic(fake, training=True)
                        labels = ops.ones_like(verdicts)
                    else:
                        verdicts = self.critic(ops.concatenate([real, fake]), training=True)
                        ones = ops.ones((ops.shape(real)[0], 1))
                        labels = ops.concatenate([ones, 0 * ones])
                    loss = self.loss_fn(labels, verdicts)
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            self.steps.assign_add(1)
            self.mean.update_state(loss)
            return {"mean": self.mean.result()}

    class Tables(library.layers.Layer):
        def build(self, input_shape):
            for dtype in EXACT:
                setattr(self, f"of_{dtype}", self.add_weight((2,), "zeros", dtype, trainable=False))

        def call(self, x):
            return x + ops.cast(self.of_uint8, "float32")

    Gan.__qualname__, Tables.__qualname__ = "Gan", "Tables"
    return {"Gan": Gan, "Tables": Tables}


# Pickle finds a class by its name.
globals().update(classes(cnnkit))


def gan(library=cnnkit, seed=0, noisy=True, compiled=True, built_optimizers=False):
    library.utils.set_random_seed(seed)
    layers, optimizers = library.layers, library.optimizers
    middle = [layers.Dropout(0.25)] if noisy else []
    critic = [library.Input((4,)), layers.Dense(5, "tanh"), *middle, layers.Dense(1)]
    generator = [layers.Dense(6, "tanh"), layers.BatchNormalization(), layers.Dense(4)]
    parts = library.Sequential(critic), library.Sequential([library.Input((4,)), *generator])
    model = classes(library)["Gan"](*parts, noisy=noisy)
    if compiled:
        falling = optimizers.schedules.ExponentialDecay(0.01, 2, 0.9)
        model.compile(
            optimizers.Adam(0.01),
            g_optimizers=[optimizers.SGD(falling, momentum=0.9), optimizers.SGD(0.01, 0.5)],
            loss_fn=library.losses.BinaryCrossentropy(from_logits=True),
        )
    for optimizer, weights in model.parts() if built_optimizers else ():
        optimizer.build(weights)
    return model


def tables(library=cnnkit, filled=False):
    model = library.Sequential([library.Input((2,)), classes(library)["Tables"]()])
    if filled:
        model.set_weights([np.array(values, dtype) for dtype, values in EXACT.items()])
    return model


def assert_filled(model):
    found = {each.dtype.name: each.tolist() for each in model.get_weights()}
    assert found == EXACT

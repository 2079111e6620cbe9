"""Models with a `train_step` of their own: one source for cnnkit and for Keras on TensorFlow."""

import importlib
from types import SimpleNamespace
from typing import Any

from engines import Pass, Task
from engines.keras_api import apply_layers, count_parameters, library_for
from recipes import CRITIC_STEPS, LABEL_SHARE, PENALTY_WEIGHT, TEMPERATURE


def model_classes(keras: Any, GradientTape: Any) -> SimpleNamespace:
    """`keras` is the module cnnkit or keras, and `GradientTape` is cnnkit's or TensorFlow's."""
    ops = keras.ops

    def descend(optimizer: Any, tape: Any, loss: Any, net: Any) -> None:
        weights = net.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    class Ordinary(keras.Model):
        """What `fit` does by itself."""

        def train_step(self, data):
            x, y = data
            with GradientTape() as tape:
                y_pred = self(x, training=True)
                loss = self.compute_loss(x=x, y=y, y_pred=y_pred)
            descend(self.optimizer, tape, loss, self)
            for metric in self.metrics:
                if metric.name == "loss":
                    metric.update_state(loss)
                else:
                    metric.update_state(y, y_pred)
            return {metric.name: metric.result() for metric in self.metrics}

    class Adversaries(keras.Model):
        def __init__(self, discriminator, generator):
            super().__init__()
            self.discriminator, self.generator = discriminator, generator
            self.seeds = keras.random.SeedGenerator(1)
            self.d_loss = keras.metrics.Mean(name="d_loss")
            self.g_loss = keras.metrics.Mean(name="g_loss")

        def compile(self, **options):
            super().compile(**options)
            self.d_optimizer = keras.optimizers.Adam(2e-4, beta_1=0.5)
            self.g_optimizer = keras.optimizers.Adam(2e-4, beta_1=0.5)

        def draw(self, rows):
            noise = keras.random.normal((rows, self.generator.input_shape[1]), seed=self.seeds)
            return self.generator(noise, training=True)

        def report(self, d_loss, g_loss):
            self.d_loss.update_state(d_loss)
            self.g_loss.update_state(g_loss)
            return {"d_loss": self.d_loss.result(), "g_loss": self.g_loss.result()}

    class DCGAN(Adversaries):
        def train_step(self, data):
            real, _ = data
            rows = ops.shape(real)[0]
            crossentropy = keras.losses.BinaryCrossentropy(from_logits=True)

            images = ops.concatenate([self.draw(rows), real], axis=0)
            labels = ops.concatenate([ops.ones((rows, 1)), ops.zeros((rows, 1))], axis=0)
            labels += 0.05 * keras.random.uniform(ops.shape(labels), seed=self.seeds)
            with GradientTape() as tape:
                d_loss = crossentropy(labels, self.discriminator(images, training=True))
            descend(self.d_optimizer, tape, d_loss, self.discriminator)

            with GradientTape() as tape:
                verdicts = self.discriminator(self.draw(rows), training=True)
                g_loss = crossentropy(ops.zeros((rows, 1)), verdicts)
            descend(self.g_optimizer, tape, g_loss, self.generator)
            return self.report(d_loss, g_loss)

    class WGAN(Adversaries):
        def score(self, images):
            return self.discriminator(images, training=True)

        def penalty(self, real, fake):
            share = keras.random.uniform((ops.shape(real)[0], 1, 1, 1), seed=self.seeds)
            mixed = real + share * (fake - real)
            with GradientTape() as tape:
                tape.watch(mixed)
                scores = self.score(mixed)
            slope = ops.sqrt(ops.sum(ops.square(tape.gradient(scores, mixed)), axis=(1, 2, 3)))
            return ops.mean(ops.square(slope - 1))

        def train_step(self, data):
            real, _ = data
            rows = ops.shape(real)[0]
            for _ in range(CRITIC_STEPS):
                fake = self.draw(rows)
                with GradientTape() as tape:
                    d_loss = ops.mean(self.score(fake)) - ops.mean(self.score(real))
                    d_loss += PENALTY_WEIGHT * self.penalty(real, fake)
                descend(self.d_optimizer, tape, d_loss, self.discriminator)

            with GradientTape() as tape:
                g_loss = -ops.mean(self.score(self.draw(rows)))
            descend(self.g_optimizer, tape, g_loss, self.generator)
            return self.report(d_loss, g_loss)

    class OneOptimizer(keras.Model):
        def compile(self, **options):
            super().compile(optimizer=keras.optimizers.Adam(), **options)

    class VAE(OneOptimizer):
        def __init__(self, encoder, decoder):
            super().__init__()
            self.encoder, self.decoder = encoder, decoder
            self.seeds = keras.random.SeedGenerator(1)
            self.misfit = keras.metrics.Mean(name="misfit")
            self.divergence = keras.metrics.Mean(name="divergence")

        def train_step(self, data):
            x, _ = data
            with GradientTape() as tape:
                mean, log_variance = ops.split(self.encoder(x), 2, axis=1)
                noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
                logits = self.decoder(mean + ops.exp(0.5 * log_variance) * noise)
                errors = keras.losses.binary_crossentropy(x, logits, from_logits=True)
                misfit = ops.mean(ops.sum(errors, axis=(1, 2)))
                spread = ops.square(mean) + ops.exp(log_variance) - log_variance - 1
                divergence = 0.5 * ops.mean(ops.sum(spread, axis=1))
                loss = misfit + divergence
            descend(self.optimizer, tape, loss, self)
            self.misfit.update_state(misfit)
            self.divergence.update_state(divergence)
            return {"misfit": self.misfit.result(), "divergence": self.divergence.result()}

    class Distiller(OneOptimizer):
        def __init__(self, teacher, student):
            super().__init__()
            self.teacher, self.student = teacher, student
            teacher.trainable = False
            self.mean_loss = keras.metrics.Mean(name="mean_loss")

        def train_step(self, data):
            x, y = data
            lesson = ops.softmax(self.teacher(x, training=False) / TEMPERATURE)
            with GradientTape() as tape:
                logits = self.student(x, training=True)
                hard = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(y, logits)
                soft = keras.losses.KLDivergence()(lesson, ops.softmax(logits / TEMPERATURE))
                loss = LABEL_SHARE * hard + (1 - LABEL_SHARE) * TEMPERATURE**2 * soft
            descend(self.optimizer, tape, loss, self.student)
            self.mean_loss.update_state(loss)
            return {"mean_loss": self.mean_loss.result()}

    by_recipe = {"dcgan": DCGAN, "wgan-gp": WGAN, "vae": VAE, "distiller": Distiller}
    return SimpleNamespace(ordinary=Ordinary, by_recipe=by_recipe)


def _model_for(task: Task) -> Any:
    keras, options = library_for(task)
    tape = importlib.import_module("cnnkit" if task.engine == "cnnkit" else "tensorflow")
    nets = []
    for shape, layers in task.net.parts:
        inputs = keras.Input(shape)
        nets.append(keras.Model(inputs, apply_layers(keras.layers, layers, inputs)))
    model = model_classes(keras, tape.GradientTape).by_recipe[task.net.name](*nets)
    model.compile(**options)
    return model


def timed_plan(task: Task) -> str:
    """cnnkit's plan for the task."""
    return _model_for(task).describe_plan(task.x, task.y, task.net.batch, timed=True)


def prepare(task: Task) -> Pass:
    model = _model_for(task)
    return Pass(
        lambda: model.fit(task.x, task.y, batch_size=task.net.batch, verbose=0),
        count_parameters(model),
    )

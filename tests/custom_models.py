"""Tiny models with steps of their own, written once for cnnkit and for Keras.

Each function takes the library and its `GradientTape`, and gives a compiled model and the arguments
of `fit`. The noise is part of the data, unless `draws` is set.
"""

import numpy as np

ROWS, LATENT = 11, 3  # Three steps of 4, the last one short.

_rng = np.random.default_rng(0)
IMAGES = _rng.random((ROWS, 4, 4, 1), "float32")
NOISE, MORE_NOISE = _rng.normal(size=(2, ROWS, LATENT)).astype("float32")
SHARES = _rng.random((ROWS, 1, 1, 1), "float32")
LABELS = _rng.integers(0, 3, ROWS)


def generator(keras, normalized=True):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((LATENT,)),
            layers.Dense(8, use_bias=not normalized),
            *([layers.BatchNormalization()] if normalized else []),
            layers.Reshape((2, 2, 2)),
            layers.Conv2DTranspose(3, 4, strides=2, padding="same"),
            layers.LeakyReLU(0.2),
            layers.Conv2D(1, 3, padding="same", activation="sigmoid"),
        ]
    )


def critic(keras, units=1, **last):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((4, 4, 1)),
            layers.Conv2D(3, 3, strides=2, padding="same", activation="tanh"),
            layers.Flatten(),
            layers.Dense(units, **last),
        ]
    )


def dcgan(keras, tape_class, draws=False):
    ops = keras.ops

    class GAN(keras.Model):
        def __init__(self):
            super().__init__()
            self.discriminator, self.generator = critic(keras), generator(keras)
            self.seeds = keras.random.SeedGenerator(7)

        def compile(self, d_optimizer, g_optimizer, loss_fn):
            super().compile()
            self.d_optimizer, self.g_optimizer, self.loss_fn = d_optimizer, g_optimizer, loss_fn
            self.d_mean, self.g_mean = keras.metrics.Mean("d_loss"), keras.metrics.Mean("g_loss")

        @property
        def metrics(self):
            return [self.d_mean, self.g_mean]

        def learn(self, part, optimizer, mean, loss_of):
            with tape_class() as tape:
                loss = loss_of()
            weights = part.trainable_weights
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            mean.update_state(loss)

        def train_step(self, data):
            real = data if draws else data["images"]
            rows = ops.shape(real)[0]
            first = keras.random.normal((rows, LATENT), seed=self.seeds) if draws else data["first"]
            second = keras.random.normal((rows, LATENT)) if draws else data["second"]
            images = ops.concatenate([self.generator(first, training=True), real], axis=0)
            labels = ops.concatenate([ops.ones((rows, 1)), ops.zeros((rows, 1))], axis=0)

            def told_apart():
                return self.loss_fn(labels, self.discriminator(images))

            def found_out():
                fakes = self.generator(second, training=True)
                return self.loss_fn(ops.zeros((rows, 1)), self.discriminator(fakes))

            self.learn(self.discriminator, self.d_optimizer, self.d_mean, told_apart)
            self.learn(self.generator, self.g_optimizer, self.g_mean, found_out)
            return {metric.name: metric.result() for metric in self.metrics}

    model, optimizers = GAN(), keras.optimizers
    rates = optimizers.schedules.ExponentialDecay(0.02, 1, 0.7)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(optimizers.Adam(0.05), optimizers.Adam(rates, beta_1=0.5), loss)
    return model, [IMAGES if draws else {"images": IMAGES, "first": NOISE, "second": MORE_NOISE}]


def wgan(keras, tape_class):
    ops = keras.ops

    class WGAN(keras.Model):
        def __init__(self):
            super().__init__()
            # A bias would cancel in the critic's loss, and leave Adam only rounding to follow.
            self.critic, self.generator = critic(keras, use_bias=False), generator(keras, False)
            rates = keras.optimizers.schedules.InverseTimeDecay(0.03, 1, 0.5)
            self.c_optimizer = keras.optimizers.Adam(rates, beta_1=0.5)
            self.g_optimizer = keras.optimizers.RMSprop(0.01)

        def penalty(self, mixed):
            with tape_class() as tape:
                tape.watch(mixed)
                scores = self.critic(mixed, training=True)
            slopes = tape.gradient(scores, [mixed])[0]
            return ops.mean((ops.sqrt(ops.sum(ops.square(slopes), axis=[1, 2, 3])) - 1) ** 2)

        def train_step(self, data):
            ((real, shares, *noises),) = data
            for noise in noises:
                with tape_class() as tape:
                    fake = self.generator(noise, training=True)
                    c_loss = ops.mean(self.critic(fake)) - ops.mean(self.critic(real))
                    c_loss += 10 * self.penalty(real + shares * (fake - real))
                weights = self.critic.trainable_variables
                self.c_optimizer.apply(tape.gradient(c_loss, weights), weights)
            with tape_class() as tape:
                g_loss = -ops.mean(self.critic(self.generator(noises[0], training=True)))
            weights = self.generator.trainable_variables
            self.g_optimizer.apply(tape.gradient(g_loss, weights), weights)
            return {"c_loss": c_loss, "g_loss": g_loss}

    model = WGAN()
    model.compile()
    return model, [[IMAGES, SHARES, NOISE, MORE_NOISE]]


def vae(keras, tape_class):
    ops = keras.ops

    class VAE(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = critic(keras, 2 * LATENT), generator(keras, False)
            self.means = [keras.metrics.Mean(name) for name in ("loss", "error", "divergence")]

        @property
        def metrics(self):
            return self.means

        def scored(self, images, noise):
            code = self.encoder(images)
            mean, log_variance = code[:, :LATENT], code[:, LATENT:]
            drawn = self.decoder(mean + ops.exp(0.5 * log_variance) * noise)
            error = ops.mean(ops.sum(keras.losses.binary_crossentropy(images, drawn), axis=(1, 2)))
            terms = 1 + log_variance - ops.square(mean) - ops.exp(log_variance)
            divergence = ops.mean(ops.sum(-0.5 * terms, axis=1))
            losses = (error + divergence, error, divergence)
            for metric, loss in zip(self.means, losses, strict=True):
                metric.update_state(loss)
            return losses[0]

        def train_step(self, data):
            with tape_class() as tape:
                loss = self.scored(*data)
            gradients = tape.gradient(loss, self.trainable_weights)
            self.optimizer.apply_gradients(zip(gradients, self.trainable_weights, strict=True))
            return self.get_metrics_result()

        def test_step(self, data):
            self.scored(*data)
            return self.get_metrics_result()

    model = VAE()
    model.compile(keras.optimizers.Adam(0.02))
    return model, [IMAGES, NOISE]


def distiller(keras, tape_class):
    ops = keras.ops

    class Distiller(keras.Model):
        def __init__(self):
            super().__init__()
            self.student, self.teacher = critic(keras, 3), critic(keras, 3)
            self.teacher.trainable = False

        def call(self, x):
            return self.student(x)

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, allow_empty=False):
            soft = [ops.softmax(each / 3, axis=1) for each in (self.teacher(x), y_pred)]
            own = super().compute_loss(x, y, y_pred, sample_weight)
            return 0.1 * own + 0.9 * 9 * keras.losses.KLDivergence()(*soft)

    model = Distiller()
    model.compile(
        keras.optimizers.Adam(0.02),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=[keras.metrics.SparseCategoricalAccuracy()],
    )
    return model, [IMAGES, LABELS]


def textbook(keras, tape_class):
    """The built-in step, written out."""

    class Textbook(keras.Model):
        def train_step(self, data):
            x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
            with tape_class() as tape:
                y_pred = self(x, training=True)
                loss = self.compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight)
            self.optimizer.apply(
                tape.gradient(loss, self.trainable_weights), self.trainable_weights
            )
            for metric in self.metrics:
                if metric.name == "loss":
                    metric.update_state(loss)
                else:
                    metric.update_state(y, y_pred, sample_weight=sample_weight)
            return {metric.name: metric.result() for metric in self.metrics}

    inputs = keras.Input((4, 4, 1))
    last = {"activation": "softmax", "kernel_regularizer": "l2", "activity_regularizer": "l1"}
    model = Textbook(inputs, critic(keras, 3, **last)(inputs))
    loss = "sparse_categorical_crossentropy"
    model.compile("nadam", loss, metrics=["accuracy"], weighted_metrics=[loss])
    return model, [IMAGES, LABELS]

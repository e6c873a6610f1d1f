"""The generator, the discriminator, and the one compiled step that trains both."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from gan_images import Pixels

from trainlib.distributed import ProcessGroup
from trainlib.training.schedule import Schedule
from trainlib.training.trainer import LearningRates, State, Trainer

NOISE_SIZE = 100
_MIN_FEATURE_MAP = 4


def generator(shape: tuple[int, ...], width: int) -> Any:
    """It takes NOISE standard normal numbers, and gives pixels from 0 to 255."""
    layers, widths = keras.layers, _widths(shape, width, math.floor)[::-1]
    scale = 2 ** len(widths)
    rows, columns = math.ceil(shape[0] / scale), math.ceil(shape[1] / scale)
    stack = [
        keras.Input((NOISE_SIZE,)),
        layers.Dense(rows * columns * widths[0], use_bias=False, kernel_initializer=_initializer()),
        layers.Reshape((rows, columns, widths[0])),
    ]
    for channels in (*widths[1:], shape[2]):
        stack += [
            # At the default of 0.99, the statistics used for sampling trail far behind the weights.
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.Conv2DTranspose(channels, 4, 2, "same", kernel_initializer=_initializer()),
        ]
    stack += [
        layers.Cropping2D(((0, rows * scale - shape[0]), (0, columns * scale - shape[1]))),
        layers.Activation("tanh", dtype="float32"),
        layers.Rescaling(127.5, 127.5, dtype="float32"),
    ]
    return keras.Sequential(stack, name="generator")


def discriminator(shape: tuple[int, ...], width: int) -> Any:
    """It gives the logit of being real. It has no batch statistics, so padding cannot sway it."""
    layers = keras.layers
    stack = [keras.Input(shape), layers.Rescaling(1 / 127.5, -1, dtype="float32")]
    # Rounded up, so that its last layer sees most of the image and can judge the outline.
    for channels in _widths(shape, width, math.ceil):
        stack += [layers.Conv2D(channels, 4, 2, "same"), layers.LeakyReLU(0.2)]
    stack += [layers.Flatten(), layers.Dense(1, dtype="float32")]
    return keras.Sequential(stack, name="discriminator")


def _widths(shape: tuple[int, ...], width: int, rounded: Callable[[float], int]) -> list[int]:
    halvings = max(rounded(math.log2(max(shape[:2]) / _MIN_FEATURE_MAP)), 1)
    return [width * 2**level for level in range(halvings)]


def _initializer() -> Any:
    return keras.initializers.RandomNormal(stddev=0.02)


class GanTrainer(Trainer):
    """Its loss and accuracy are the discriminator's, over as many real as generated images."""

    extra_metrics = ("generator_loss",)

    def __init__(
        self, shape: tuple[int, ...], width: int, schedule: Schedule, group: ProcessGroup, seed: int
    ) -> None:
        self.generator, self.discriminator = generator(shape, width), discriminator(shape, width)
        self._seed = seed
        self._generate = jax.jit(self.generator.stateless_call)
        # Adam treats each weight apart, so one optimizer for both networks is as good as two.
        optimizer = keras.optimizers.Adam(LearningRates(schedule), beta_1=0.5)
        super().__init__(keras.Sequential([self.generator, self.discriminator]), optimizer, group)

    def samples(self, count: int) -> Pixels:
        """Generate on this host alone, and always from the same noise, so that progress shows."""
        noise = np.random.default_rng(self._seed).standard_normal((count, NOISE_SIZE), np.float32)
        own = self._state.trainable[: len(self.generator.trainable_variables)]
        trainable, non_trainable = jax.tree.map(
            self._group.to_numpy, (own, self._state.non_trainable)
        )
        images, _ = self._generate(trainable, non_trainable, noise)
        pixels: Pixels = np.asarray(images).round().astype(np.uint8)
        return pixels

    def _gradients(self, state: State, real: Any, present: Any) -> Any:
        def objective(trainable: list[Any]) -> tuple[Any, Any]:
            current = state._replace(trainable=trainable)
            totals, non_trainable = self._losses(current, real, present, training=True)
            loss, _, examples, generator_loss = totals
            return (loss + generator_loss) / examples, (non_trainable, totals)

        return jax.grad(objective, has_aux=True)(state.trainable)

    def _evaluate_batch(self, state: State, real: Any, present: Any) -> Any:
        return self._losses(state, real, present, training=False)[0]

    def _losses(self, state: State, real: Any, present: Any, training: bool) -> tuple[Any, Any]:
        """Return the sums and the batch statistics. Each loss reaches only its own network."""
        count = len(self.generator.trainable_variables)
        generator_weights, discriminator_weights = state.trainable[:count], state.trainable[count:]
        fake, non_trainable = self.generator.stateless_call(
            generator_weights, state.non_trainable, self._noise(state, len(real)), training=training
        )

        def discriminate(weights: list[Any], images: Any) -> Any:
            return self.discriminator.stateless_call(weights, [], images)[0][:, 0]

        on_real = discriminate(discriminator_weights, real.astype(jnp.float32))
        on_fake = discriminate(discriminator_weights, jax.lax.stop_gradient(fake))
        fooled = discriminate(jax.lax.stop_gradient(discriminator_weights), fake)
        rows = [
            jax.nn.softplus(-on_real) + jax.nn.softplus(on_fake),
            0.5 * (on_real > 0) + 0.5 * (on_fake <= 0),
            jnp.ones_like(on_real),
            jax.nn.softplus(-fooled),
        ]
        return jnp.where(present, jnp.stack(rows), 0).sum(axis=1), non_trainable

    def _noise(self, state: State, count: int) -> Any:
        # The optimizer's first variable counts the steps, so a resumed run draws the same noise.
        key = jax.random.fold_in(jax.random.key(self._seed), state.optimizer[0])
        noise = jax.random.normal(key, (count, NOISE_SIZE))
        return jax.lax.with_sharding_constraint(noise, self._group.batch_sharding)

"""The generator, the discriminator, and the one compiled step that trains both."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from pictures import Pixels
from real_images import Reals

from trainlib.schedule import Schedule
from trainlib.team import Team
from trainlib.trainer import State, Stepper, warm_then_cosine

NOISE = 100
_SMALLEST_MAP = 4


def generator(shape: tuple[int, ...], width: int) -> Any:
    """It takes NOISE standard normal numbers, and gives pixels from 0 to 255."""
    layers, widths = keras.layers, _widths(shape, width, math.floor)[::-1]
    scale = 2 ** len(widths)
    rows, columns = math.ceil(shape[0] / scale), math.ceil(shape[1] / scale)
    stack = [
        keras.Input((NOISE,)),
        layers.Dense(rows * columns * widths[0], use_bias=False, kernel_initializer=_small()),
        layers.Reshape((rows, columns, widths[0])),
    ]
    for channels in (*widths[1:], shape[2]):
        stack += [
            # At the default of 0.99, the statistics used for sampling trail far behind the weights.
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.Conv2DTranspose(channels, 4, 2, "same", kernel_initializer=_small()),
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
    halvings = max(rounded(math.log2(max(shape[:2]) / _SMALLEST_MAP)), 1)
    return [width * 2**level for level in range(halvings)]


def _small() -> Any:
    return keras.initializers.RandomNormal(stddev=0.02)


class Contest(Stepper):
    """Its loss and accuracy are the discriminator's, over equally many real and drawn images."""

    extra_measures = ("generator_loss",)

    def __init__(
        self, shape: tuple[int, ...], width: int, schedule: Schedule, team: Team, seed: int
    ) -> None:
        self.generator, self.discriminator = generator(shape, width), discriminator(shape, width)
        self._seed = seed
        self._draw = jax.jit(self.generator.stateless_call)
        # Adam treats each weight apart, so one optimizer for both networks is as good as two.
        optimizer = keras.optimizers.Adam(warm_then_cosine(schedule), beta_1=0.5)
        super().__init__(keras.Sequential([self.generator, self.discriminator]), optimizer, team)

    def samples(self, count: int) -> Pixels:
        """Draw on this host alone, and always from the same noise, so that progress shows."""
        noise = np.random.default_rng(self._seed).standard_normal((count, NOISE), np.float32)
        own = self._state.trainable[: len(self.generator.trainable_variables)]
        trainable, fixed = jax.tree.map(self._team.own_copy, (own, self._state.fixed))
        images, _ = self._draw(trainable, fixed, noise)
        pixels: Pixels = np.asarray(images).round().astype(np.uint8)
        return pixels

    def _spread(self, batch: Reals) -> tuple[Any, Any]:
        return self._team.combine(batch.images), self._team.combine(batch.present)

    def _updated(self, state: State, real: Any, present: Any, votes: Any) -> tuple[State, Any]:
        def objective(trainable: list[Any]) -> tuple[Any, Any]:
            totals, fixed = self._play(state._replace(trainable=trainable), real, present, True)
            loss, _, examples, generator_loss = totals
            return (loss + generator_loss) / examples, (totals, fixed)

        gradients, (totals, fixed) = jax.grad(objective, has_aux=True)(state.trainable)
        trainable, optimizer = self._optimizer.stateless_apply(
            state.optimizer, gradients, state.trainable
        )
        return State(trainable, fixed, optimizer), jnp.append(totals, votes.sum())

    def _scored(self, state: State, real: Any, present: Any) -> Any:
        return self._play(state, real, present, False)[0]

    def _play(self, state: State, real: Any, present: Any, training: bool) -> tuple[Any, Any]:
        """Return the sums and the batch statistics. Each loss reaches only its own network."""
        count = len(self.generator.trainable_variables)
        drawing, judging = state.trainable[:count], state.trainable[count:]
        fake, fixed = self.generator.stateless_call(
            drawing, state.fixed, self._noise(state, len(real)), training=training
        )

        def judge(weights: list[Any], images: Any) -> Any:
            return self.discriminator.stateless_call(weights, [], images)[0][:, 0]

        on_real = judge(judging, real.astype(jnp.float32))
        on_fake = judge(judging, jax.lax.stop_gradient(fake))
        fooled = judge(jax.lax.stop_gradient(judging), fake)
        rows = [
            jax.nn.softplus(-on_real) + jax.nn.softplus(on_fake),
            0.5 * (on_real > 0) + 0.5 * (on_fake <= 0),
            jnp.ones_like(on_real),
            jax.nn.softplus(-fooled),
        ]
        return jnp.where(present, jnp.stack(rows), 0).sum(axis=1), fixed

    def _noise(self, state: State, count: int) -> Any:
        # The optimizer's first variable counts the steps, so a resumed run draws the same noise.
        key = jax.random.fold_in(jax.random.key(self._seed), state.optimizer[0])
        mesh = self._team.replicated.mesh
        by_row = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(mesh.axis_names))
        return jax.lax.with_sharding_constraint(jax.random.normal(key, (count, NOISE)), by_row)

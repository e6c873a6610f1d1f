"""The compiled steps of a model, with its state replicated and each batch split by device.

Keras gives the layers, the loss and the optimizer, through its stateless calls. The loop is not
`fit`, so that the vote to stop can travel inside the step, evaluation can ignore padding, and
worker 0 can save without the others.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np
from numpy.typing import NDArray

from trainlib.flags import Options
from trainlib.history import Score
from trainlib.inputs import PADDING
from trainlib.schedule import Schedule
from trainlib.team import Team


class State(NamedTuple):
    trainable: list[Any]
    fixed: list[Any]
    optimizer: list[Any]


class Stepper(ABC):
    """Holds a model's state. A subclass says what is computed from a batch.

    Its steps return sums over the batch: of the loss, the right answers, the examples, and then
    each of `extra_measures`.
    """

    extra_measures: tuple[str, ...] = ()

    def __init__(self, model: Any, optimizer: Any, team: Team) -> None:
        self._model = model
        self._team = team
        self._optimizer = optimizer
        self._optimizer.build(model.trainable_variables)
        variables = State(
            model.trainable_variables, model.non_trainable_variables, self._optimizer.variables
        )
        self._state = State(
            *([team.replicate(np.array(each.value)) for each in group] for group in variables)
        )
        self._update = jax.jit(self._updated, donate_argnums=0, out_shardings=team.replicated)
        self._score = jax.jit(self._scored, out_shardings=team.replicated)

    def train(self, batch: Any, step: int, *, vote_to_stop: bool) -> tuple[Score, bool]:
        """Take one step. Every host learns, at this same step, whether any voted to stop."""
        votes = np.full(self._team.local_devices, vote_to_stop, np.float32)
        self._state, results = self._update(
            self._state, *self._spread(batch), self._team.combine(votes)
        )
        *totals, votes_to_stop = self._team.own_copy(results)
        return self._means(step, totals), bool(votes_to_stop)

    def evaluate(self, batches: Iterable[Any], step: int) -> Score:
        totals = np.zeros(3 + len(self.extra_measures), np.float64)
        for batch in batches:
            totals += self._team.own_copy(self._score(self._state, *self._spread(batch)))
        return self._means(step, totals.tolist())

    def snapshot(self) -> list[NDArray[Any]]:
        """Return this host's copy of everything that training changes."""
        return [self._team.own_copy(array) for array in jax.tree.leaves(self._state)]

    def restore(self, snapshot: Sequence[NDArray[Any]]) -> None:
        arrays = [self._team.replicate(array) for array in snapshot]
        self._state = jax.tree.unflatten(jax.tree.structure(self._state), arrays)

    def weights(self) -> list[NDArray[Any]]:
        """Return this host's copy of the weights, in the order of `Model.set_weights`."""
        variables = (*self._model.trainable_variables, *self._model.non_trainable_variables)
        arrays = (*self._state.trainable, *self._state.fixed)
        current = dict(zip(map(id, variables), arrays, strict=True))
        return [self._team.own_copy(current[id(weight)]) for weight in self._model.weights]

    def _means(self, step: int, totals: Sequence[float]) -> Score:
        loss, right, examples, *others = map(float, totals)
        extra = {
            name: total / examples for name, total in zip(self.extra_measures, others, strict=True)
        }
        return Score(step, loss / examples, right / examples, round(examples), extra)

    @abstractmethod
    def _spread(self, batch: Any) -> tuple[Any, Any]:
        """Return the two arrays that the steps take, each spread over all devices."""

    @abstractmethod
    def _updated(self, state: State, inputs: Any, labels: Any, votes: Any, /) -> tuple[State, Any]:
        """Return the next state, and the sums followed by that of the votes."""

    @abstractmethod
    def _scored(self, state: State, inputs: Any, labels: Any, /) -> Any:
        """Return the sums over the rows that are not padding."""


def classified(logits: Any, labels: Any) -> Any:
    """Sum the loss, the right answers and the examples over the rows that are not padding."""
    real = labels != PADDING
    losses = keras.losses.sparse_categorical_crossentropy(
        jnp.where(real, labels, 0), logits, from_logits=True
    )
    rows = jnp.stack([losses, logits.argmax(axis=-1) == labels, jnp.ones_like(losses)])
    return jnp.where(real, rows, 0).sum(axis=1)


def warm_then_cosine(schedule: Schedule) -> Any:
    return keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=schedule.learning_rate / 10,
        warmup_target=schedule.learning_rate,
        warmup_steps=schedule.warmup_steps,
        decay_steps=schedule.steps - schedule.warmup_steps,
    )


def precision_for(options: Options, team: Team) -> str:
    return options.precision or ("bfloat16" if team.platform == "tpu" else "float32")


@contextmanager
def building(seed: int, precision: str) -> Iterator[None]:
    """Models made within compute in `precision`, and start alike on every host."""
    keras.utils.set_random_seed(seed)
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else "float32")
    # Each shape of weight is drawn by a program that runs once, and on CPU takes XLA a second to
    # optimise.
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", before or jax.default_backend() == "cpu")
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", before)

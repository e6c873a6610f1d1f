"""What a classifier computes: a step of training, and an answer for each example."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np
from numpy.typing import NDArray

from trainlib.history import Score
from trainlib.inputs import PADDING, Batch
from trainlib.schedule import Schedule
from trainlib.team import Team
from trainlib.trainer import State, Stepper, classified


class Answers(NamedTuple):
    """A value for each example. `rivals` counts the classes that were ranked above the label."""

    labels: NDArray[Any]
    guesses: NDArray[Any]
    losses: NDArray[Any]
    rivals: NDArray[Any]


class ClassifierSteps(Stepper):
    """`answers` holds those of the latest evaluation, from all hosts."""

    answers: Answers

    def __init__(self, model: Any, schedule: Schedule, weight_decay: float, team: Team) -> None:
        optimizer = keras.optimizers.Adam(_Rates(schedule), weight_decay=weight_decay or None)
        optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
        super().__init__(model, optimizer, team)
        self._batch_size = schedule.batch_size
        self._last_step_ended: float | None = None
        self._timed_steps, self._timed_seconds = 0, 0.0

    @property
    def images_per_second(self) -> float | None:
        """Over all hosts, with any wait for input, and without compiling or evaluating."""
        images = self._timed_steps * self._batch_size
        return images / self._timed_seconds if images else None

    def train(self, batch: Batch, step: int, *, vote_to_stop: bool) -> tuple[Score, bool]:
        result = super().train(batch, step, vote_to_stop=vote_to_stop)
        now = time.monotonic()
        if self._last_step_ended is not None:
            self._timed_steps += 1
            self._timed_seconds += now - self._last_step_ended
        self._last_step_ended = now
        return result

    def evaluate(self, batches: Iterable[Batch], step: int) -> Score:
        self._last_step_ended = None
        self.answers = self.answer(batches)
        labels, guesses, losses, rivals = self.answers
        loss, accuracy = float(losses.mean(dtype=np.float64)), float(np.mean(guesses == labels))
        return Score(step, loss, accuracy, len(labels), {"top_5": float(np.mean(rivals < 5))})

    def answer(self, batches: Iterable[Batch]) -> Answers:
        """Return the answers for all hosts' examples, less the padding."""
        parts = [
            [self._team.own_copy(each) for each in self._score(self._state, *self._spread(batch))]
            for batch in batches
        ]
        padded = Answers(*map(np.concatenate, zip(*parts, strict=True)))
        return Answers(*(column[padded.labels != PADDING] for column in padded))

    def _spread(self, batch: Batch) -> tuple[Any, Any]:
        return self._team.combine(batch.images), self._team.combine(batch.labels)

    def _updated(self, state: State, images: Any, labels: Any, votes: Any) -> tuple[State, Any]:
        def objective(trainable: list[Any]) -> tuple[Any, Any]:
            logits, fixed = self._model.stateless_call(
                trainable, state.fixed, images.astype(jnp.float32), training=True
            )
            totals = classified(logits, labels)
            return totals[0] / len(labels), (fixed, totals)

        gradients, (fixed, totals) = jax.grad(objective, has_aux=True)(state.trainable)
        trainable, optimizer = self._optimizer.stateless_apply(
            state.optimizer, gradients, state.trainable
        )
        return State(trainable, fixed, optimizer), jnp.append(totals, votes.sum())

    def _scored(self, state: State, images: Any, labels: Any) -> tuple[Any, ...]:
        """Return the columns of `Answers`, where other models return sums."""
        logits, _ = self._model.stateless_call(
            state.trainable, state.fixed, images.astype(jnp.float32), training=False
        )
        # Padding and row numbers are not classes. Their losses are never read.
        classes = jnp.clip(labels, 0, logits.shape[-1] - 1)
        # A tie counts against the label, or a model that says nothing would be perfect.
        rivals = (~(logits < jnp.take_along_axis(logits, classes[:, None], -1))).sum(-1) - 1
        losses = keras.losses.sparse_categorical_crossentropy(classes, logits, from_logits=True)
        return labels, logits.argmax(axis=-1), losses, rivals


class _Rates(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
    """A table, so that the optimizer follows the very function that schedule.png shows."""

    def __init__(self, schedule: Schedule) -> None:
        self._rates = np.array([schedule.rate(done) for done in range(schedule.steps)], np.float32)

    def __call__(self, done: Any) -> Any:
        return jnp.asarray(self._rates)[keras.ops.convert_to_tensor(done)]

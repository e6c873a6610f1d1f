"""The character model, its compiled steps, and its writing."""

from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from characters import Codes, Sequences
from jax.sharding import PartitionSpec

from trainlib.schedule import Schedule
from trainlib.team import Team
from trainlib.trainer import State, Stepper, classified, warm_then_cosine


def network(alphabet_size: int, width: int) -> Any:
    """It takes rows of character numbers, and gives the logits of the character after each."""
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            # Of unit size, which is what the first weights of an LSTM are scaled for.
            layers.Embedding(alphabet_size, width, keras.initializers.RandomNormal(stddev=1.0)),
            layers.LSTM(width, return_sequences=True),
            layers.LSTM(width, return_sequences=True),
            layers.Dense(alphabet_size, dtype="float32"),
        ],
        name=f"lstm-{width}",
    )


class Predictor(Stepper):
    def __init__(self, model: Any, schedule: Schedule, team: Team) -> None:
        optimizer = keras.optimizers.RMSprop(warm_then_cosine(schedule), global_clipnorm=1.0)
        super().__init__(model, optimizer, team)

    def _spread(self, batch: Sequences) -> tuple[Any, Any]:
        return self._team.combine(batch.inputs), self._team.combine(batch.targets)

    def _updated(self, state: State, inputs: Any, targets: Any, votes: Any) -> tuple[State, Any]:
        mesh = self._team.replicated.mesh

        def objective(trainable: list[Any], state: State, *batch: Any) -> tuple[Any, Any]:
            totals = self._scored(state._replace(trainable=trainable), *batch)
            return totals[0], totals

        def summed(state: State, *batch: Any) -> Any:
            own = jax.grad(objective, has_aux=True)(state.trainable, state, *batch)
            return jax.lax.psum(own, mesh.axis_names)

        # Left to itself, XLA adds up the devices' gradients at each of the hundred characters.
        whole, by_row = PartitionSpec(), PartitionSpec(mesh.axis_names)
        gradients, totals = jax.shard_map(
            summed, mesh=mesh, in_specs=(whole, by_row, by_row), out_specs=whole, check_vma=False
        )(state, inputs, targets)
        trainable, optimizer = self._optimizer.stateless_apply(
            state.optimizer, [each / totals[2] for each in gradients], state.trainable
        )
        return State(trainable, state.fixed, optimizer), jnp.append(totals, votes.sum())

    def _scored(self, state: State, inputs: Any, targets: Any) -> Any:
        logits, _ = self._model.stateless_call(state.trainable, state.fixed, inputs)
        return classified(logits.reshape(-1, logits.shape[-1]), targets.reshape(-1))


def continuations(
    model: Any, opening: Codes, *, count: int, length: int, temperature: float, seed: int
) -> Codes:
    """Return `count` rows, each predicted one character at a time from the state so far."""
    embedding, *recurrent, head = model.layers

    # The state is passed by hand: under jit, Keras's `stateful=True` silently forgets it.
    def predict(codes: Any, memory: list[Any]) -> tuple[Any, list[Any]]:
        signal, remembered = embedding(codes), []
        for layer, before in zip(recurrent, memory, strict=True):
            signal, after = layer.cell(signal, before)
            remembered.append(after)
        return head(signal), remembered

    compiled, random = jax.jit(predict), np.random.default_rng(seed)
    memory = [layer.get_initial_state(count) for layer in recurrent]
    text = np.zeros((count, len(opening) + length), np.int32)
    text[:, : len(opening)] = opening
    for at in range(1, text.shape[1]):
        logits, memory = compiled(text[:, at - 1], memory)
        if at >= len(opening):
            scores = np.asarray(logits) / temperature
            # The largest score, after Gumbel noise, is a draw from the softmax.
            text[:, at] = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    return text[:, len(opening) :]

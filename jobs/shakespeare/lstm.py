"""The character-level LSTM, its compiled steps, and text generation."""

from typing import Any

import jax
import keras
import numpy as np
from characters import Codes
from jax.sharding import PartitionSpec

from trainlib.distributed import ProcessGroup
from trainlib.training.schedule import Schedule
from trainlib.training.trainer import LearningRates, State, Trainer, classification_sums


def network(vocabulary_size: int, width: int) -> Any:
    """It takes rows of character numbers, and gives the logits of the character after each."""
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            # Of unit size, which is what the first weights of an LSTM are scaled for.
            layers.Embedding(vocabulary_size, width, keras.initializers.RandomNormal(stddev=1.0)),
            layers.LSTM(width, return_sequences=True),
            layers.LSTM(width, return_sequences=True),
            layers.Dense(vocabulary_size, dtype="float32"),
        ],
        name=f"lstm-{width}",
    )


class LstmTrainer(Trainer):
    def __init__(self, model: Any, schedule: Schedule, group: ProcessGroup) -> None:
        optimizer = keras.optimizers.RMSprop(LearningRates(schedule), global_clipnorm=1.0)
        super().__init__(model, optimizer, group)

    def _gradients(self, state: State, inputs: Any, targets: Any) -> Any:
        mesh = self._group.replicated.mesh

        def objective(trainable: list[Any], state: State, *batch: Any) -> tuple[Any, Any]:
            totals = self._evaluate_batch(state._replace(trainable=trainable), *batch)
            return totals[0], totals

        def summed(state: State, *batch: Any) -> Any:
            own = jax.grad(objective, has_aux=True)(state.trainable, state, *batch)
            return jax.lax.psum(own, mesh.axis_names)

        # Left to itself, XLA adds up the devices' gradients at each of the hundred characters.
        replicated, by_row = PartitionSpec(), PartitionSpec(mesh.axis_names)
        gradients, totals = jax.shard_map(
            summed,
            mesh=mesh,
            in_specs=(replicated, by_row, by_row),
            out_specs=replicated,
            check_vma=False,
        )(state, inputs, targets)
        return [each / totals[2] for each in gradients], (state.non_trainable, totals)

    def _evaluate_batch(self, state: State, inputs: Any, targets: Any) -> Any:
        logits, _ = self._model.stateless_call(state.trainable, state.non_trainable, inputs)
        return classification_sums(logits.reshape(-1, logits.shape[-1]), targets.reshape(-1))


def generate(
    model: Any, prompt: Codes, *, count: int, length: int, temperature: float, seed: int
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
    text = np.zeros((count, len(prompt) + length), np.int32)
    text[:, : len(prompt)] = prompt
    for at in range(1, text.shape[1]):
        logits, memory = compiled(text[:, at - 1], memory)
        if at >= len(prompt):
            scores = np.asarray(logits) / temperature
            # The largest score, after Gumbel noise, is a draw from the softmax.
            text[:, at] = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    return text[:, len(prompt) :]

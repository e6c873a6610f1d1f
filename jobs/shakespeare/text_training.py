"""Trains the character model from start to finish, and writes its outputs."""

import argparse
import json
from typing import Any

import lstm
from bigram import Bigram
from characters import LENGTH, Codes, Vocabulary, evaluation_batches
from text_data import SEQUENCES_PER_PASSAGE, TextDataset

from trainlib.data.manifest import Kind
from trainlib.errors import UsageError
from trainlib.outputs import plots
from trainlib.run import Run
from trainlib.training.loop import Loop
from trainlib.training.schedule import Hyperparameters

DEFAULTS = Hyperparameters(
    epochs=15, batch_size=64, learning_rate=2e-3, max_batch_size=256, min_steps=300
)
SHORT_SCHEDULE = Hyperparameters(epochs=3, batch_size=32, learning_rate=1.5e-2, max_batch_size=32)
_SAMPLES = 5
_SAMPLE_LENGTH = 250
_MAX_SEED_LINE_LENGTH = 80


def train(run: Run, args: argparse.Namespace) -> int:
    """Return the process's exit code."""
    host, group, data = run.host, run.group, run.dataset(Kind.TEXT)
    vocabulary = Vocabulary(data.vocabulary)
    text = TextDataset(run.source, data, vocabulary)
    held_out = text.held_out()
    prompt = _prompt(args.seed_line, vocabulary, held_out)
    sequences = data.train.count * SEQUENCES_PER_PASSAGE
    plan = run.schedule(SHORT_SCHEDULE if host.simulated else DEFAULTS, examples=sequences)
    host.log(
        f"Data: {data.name}, {data.train.count:,} training passages and {len(held_out):,} test "
        f"characters, with a vocabulary of {len(vocabulary):,}."
    )
    width = args.width or (64 if host.simulated else 512)
    with run.model_scope():
        model = lstm.network(len(vocabulary), width)
        trainer = lstm.LstmTrainer(model, plan, group)
    host.log(f"Model: {model.name}, {model.count_params():,} parameters, in {run.precision}.")
    host.log(
        f"Training for {plan.steps:,} steps of {plan.batch_size:,} sequences of {LENGTH} "
        "characters."
    )
    loop = run.resume(trainer, plan)
    batches = text.training(group, plan.batch_size, seed=run.options.seed, step=loop.step)
    test_batches = evaluation_batches(
        held_out,
        process=group.process,
        processes=group.processes,
        local_devices=group.local_devices,
    )
    if not loop.run(batches, test_batches):
        return loop.stopped()
    common = run.common_metrics(loop)
    if not host.is_leader:
        return 0
    with run.model_scope(for_export=True):
        model = lstm.network(len(vocabulary), width)
    model.set_weights(trainer.weights())
    samples = _samples(model, vocabulary, prompt, args)
    run.write_output("samples.txt", samples.encode())
    loop.events.text("samples", samples, loop.step)
    _write_results(run, loop, model, text, held_out, common)
    return 0


def _prompt(seed_line: str | None, vocabulary: Vocabulary, held_out: Codes) -> Codes:
    if not seed_line:
        lines = vocabulary.decode(held_out[:1000]).splitlines(keepends=True)
        # The first line is most likely the end of one that began in the training text.
        seed_line = max(lines[1:] or lines, key=len)[:_MAX_SEED_LINE_LENGTH]
    if unknown := [each for each in seed_line if each not in vocabulary.characters]:
        raise UsageError(f"--seed-line has the character {unknown[0]!r}, which is not in the data.")
    return vocabulary.encode(seed_line)


def _samples(model: Any, vocabulary: Vocabulary, prompt: Codes, args: argparse.Namespace) -> str:
    rows = lstm.generate(
        model,
        prompt,
        count=_SAMPLES,
        length=_SAMPLE_LENGTH,
        temperature=args.temperature,
        seed=args.seed,
    )
    samples = [vocabulary.decode(prompt) + vocabulary.decode(row) for row in rows]
    return "".join(f"--- Sample {at} ---\n{each}\n" for at, each in enumerate(samples, start=1))


def _write_results(
    run: Run, loop: Loop, model: Any, text: TextDataset, held_out: Codes, common: dict[str, object]
) -> None:
    score = loop.history.held_out[-1]
    bigram_loss = Bigram(text.training_passages(), len(text.vocabulary)).loss(held_out)
    metrics = {
        "loss": score.loss,
        "bigram_loss": bigram_loss,
        "accuracy": score.accuracy,
        "examples": score.examples,
        "data": text.manifest.name,
        "model": model.name,
    }
    result = f"loss {score.loss:.3f} on {score.examples:,} test characters"
    title = f"{model.name} on {text.manifest.name}: {result}"
    curves = plots.curves(loop.history, title, baseline=("bigram baseline, test", bigram_loss))
    run.write_output("vocabulary.json", json.dumps(text.vocabulary.characters).encode())
    run.write_results(model, "model.keras", curves=curves, metrics=metrics | common)
    run.host.log(f"Done: {result}. A bigram baseline gets {bigram_loss:.3f}.")
    run.host.log("Wrote samples.txt, model.keras, vocabulary.json, metrics.json and curves.png.")

"""Trains the character model from start to finish, on this host's share of the text."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lstm
from bigram import Bigram
from characters import LENGTH, Alphabet, Codes, each_once
from passages import SEQUENCES_PER_PASSAGE, Text

from trainlib import manifest, outputs, schedule, storage
from trainlib.errors import JobError, UsageError
from trainlib.flags import Options
from trainlib.host import Host
from trainlib.loop import Loop
from trainlib.schedule import Recipe
from trainlib.team import Team
from trainlib.trainer import building, precision_for

FULL = Recipe(epochs=15, batch_size=64, learning_rate=2e-3, largest_batch=256, fewest_steps=300)
REHEARSAL = Recipe(epochs=3, batch_size=32, learning_rate=1.5e-2, largest_batch=32)
_SAMPLES = 5
_SAMPLE_LENGTH = 250
_LONGEST_SEED_LINE = 80


@dataclass(frozen=True)
class Job:
    options: Options
    chosen_width: int | None
    seed_line: str | None
    temperature: float

    def width(self, host: Host) -> int:
        return self.chosen_width or (64 if host.rehearsal else 512)


def train(job: Job, host: Host, team: Team, scratch: Path) -> int:
    """Return the process's exit code."""
    source = storage.open_source(host.data_url, scratch, cache_bytes=job.options.cache_bytes)
    described = manifest.Manifest.parse(source.read(manifest.FILE_NAME))
    described.require(manifest.Kind.TEXT)
    text = Text(source, described, Alphabet(described.vocabulary))
    held_out = text.held_out()
    opening = _opening(job.seed_line, text.alphabet, held_out)
    plan = schedule.plan(
        REHEARSAL if host.rehearsal else FULL,
        job.options,
        examples=described.train.count * SEQUENCES_PER_PASSAGE,
        devices=team.devices,
        rehearsal=host.rehearsal,
    )
    host.say(
        f"Data: {described.name}, {described.train.count:,} passages to train on and "
        f"{len(held_out):,} characters held out, in an alphabet of {len(text.alphabet):,}."
    )
    precision = precision_for(job.options, team)
    with building(job.options.seed, precision):
        model = lstm.network(len(text.alphabet), job.width(host))
        predictor = lstm.Predictor(model, plan, team)
    host.say(
        f"Model: {model.name}, {model.count_params():,} weights, in {precision}. Training for "
        f"{plan.steps:,} steps of {plan.batch_size:,} sequences of {LENGTH} characters."
    )
    loop = Loop(host, team, predictor, plan, job.options.checkpoint_every, job.options.pace)
    loop.resume()
    batches = text.training(team, plan.batch_size, seed=job.options.seed, step=loop.step)
    to_score = each_once(
        held_out, process=team.process, processes=team.processes, local_devices=team.local_devices
    )
    if not loop.run(batches, to_score):
        return loop.stopped()
    conditions = outputs.conditions(loop) | {"seed": job.options.seed, "precision": precision}
    if host.leads:
        # Saved in float32 whatever it trained in, as it will be loaded on machines with no TPU.
        with building(job.options.seed, "float32"):
            model = lstm.network(len(text.alphabet), job.width(host))
        model.set_weights(loop.trainer.weights())
        _write_samples(job, loop, model, text.alphabet, opening)
        _write_results(loop, model, text, held_out, conditions, scratch)
    return 0


def _opening(seed_line: str | None, alphabet: Alphabet, held_out: Codes) -> Codes:
    if not seed_line:
        lines = alphabet.decode(held_out[:1000]).splitlines(keepends=True)
        # The first line is most likely the tail of one that began in the training text.
        seed_line = max(lines[1:] or lines, key=len)[:_LONGEST_SEED_LINE]
    try:
        return alphabet.encode(seed_line)
    except JobError as error:
        raise UsageError(f"{error} Choose a --seed-line without it.") from error


def _write_samples(job: Job, loop: Loop, model: Any, alphabet: Alphabet, opening: Codes) -> None:
    rows = lstm.continuations(
        model,
        opening,
        count=_SAMPLES,
        length=_SAMPLE_LENGTH,
        temperature=job.temperature,
        seed=job.options.seed,
    )
    samples = [alphabet.decode(opening) + alphabet.decode(row) for row in rows]
    page = "".join(f"--- Sample {at} ---\n{each}\n" for at, each in enumerate(samples, start=1))
    outputs.put(loop.host.output_dir / "samples.txt", page.encode())
    loop.events.text("samples", page, loop.step)


def _write_results(
    loop: Loop,
    model: Any,
    text: Text,
    held_out: Codes,
    conditions: dict[str, object],
    scratch: Path,
) -> None:
    host, score = loop.host, loop.history.held_out[-1]
    bigram_loss = Bigram(text.training_passages(), len(text.alphabet)).loss(held_out)
    result = f"loss {score.loss:.3f} on {score.examples:,} held-out characters"
    metrics = {
        "loss": score.loss,
        "bigram_loss": bigram_loss,
        "accuracy": score.accuracy,
        "examples": score.examples,
        "data": text.manifest.name,
        "model": model.name,
    }
    outputs.put(host.output_dir / "vocabulary.json", json.dumps(text.alphabet.characters).encode())
    outputs.write(
        host.output_dir,
        scratch,
        save_model=model.save,
        metrics=metrics | conditions,
        history=loop.history,
        title=f"{model.name} on {text.manifest.name}: {result}",
        rival=("bigram model, held out", bigram_loss),
    )
    host.say(f"Done: {result}, where a bigram model has {bigram_loss:.3f}.")
    host.say("Wrote samples.txt, model.keras, vocabulary.json, metrics.json and curves.png.")

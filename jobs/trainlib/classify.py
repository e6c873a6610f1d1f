"""Trains an image classifier from start to finish, on this host's share of the data."""

import math
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import keras

from trainlib import manifest, outputs, schedule, storage
from trainlib.errors import JobError
from trainlib.host import Host
from trainlib.inputs import Batch, Reader
from trainlib.job import Classifier
from trainlib.loop import Loop
from trainlib.manifest import Manifest, Split
from trainlib.team import Team
from trainlib.trainer import Trainer

_STOPPED = 128 + signal.SIGTERM
_EVALUATED_PER_DEVICE = 128


@dataclass(frozen=True)
class _Data:
    source: storage.Source
    manifest: Manifest
    team: Team

    def training(self) -> Reader:
        if not min(self.manifest.train.portion_sizes(self.team.processes)):
            raise JobError(
                f"{self.manifest.train.count} training examples are too few to give some to each "
                f"of {self.team.processes} hosts. Use a smaller slice."
            )
        return self._reader(self.manifest.train)

    def held_out(self) -> list[Batch]:
        most = max(self.manifest.test.portion_sizes(self.team.processes))
        per_device = math.ceil(most / self.team.local_devices)
        batches = math.ceil(per_device / _EVALUATED_PER_DEVICE)
        batch_size = math.ceil(per_device / batches) * self.team.local_devices
        return self._reader(self.manifest.test).once(batch_size, batches=batches)

    def _reader(self, split: Split) -> Reader:
        portion = split.portion(self.team.process, self.team.processes)
        return Reader(self.source.fetch(portion.files), portion, self.manifest.image_shape)


def train(job: Classifier, host: Host, team: Team, scratch: Path) -> int:
    """Return the process's exit code."""
    source = storage.open_source(host.data_url, scratch)
    described = Manifest.parse(source.fetch([manifest.FILE_NAME])[0].read_bytes())
    data = _Data(source, described, team)
    plan = schedule.plan(
        job.recipe,
        job.options,
        examples=described.train.count,
        devices=team.devices,
        rehearsal=host.rehearsal,
    )
    host.say(
        f"Data: {described.name}, {described.train.count:,} images to train on "
        f"and {described.test.count:,} held out."
    )
    model = _build(job, described, _precision(job, team))
    host.say(
        f"Model: {model.name}, {model.count_params():,} weights, in {_precision(job, team)}. "
        f"Training for {plan.steps:,} steps of {plan.batch_size:,} images."
    )
    trainer = Trainer(model, plan, team)
    loop = Loop(host, team, trainer, plan, job.options.checkpoint_every, job.options.pace)
    loop.resume()
    first_step = loop.step
    batches = data.training().shuffled(
        plan.batch_size // team.processes, seed=job.options.seed, skip_batches=first_step
    )
    if not loop.run(batches, data.held_out()):
        saved = ", with a checkpoint to resume from" if host.leads else ""
        print(f"Stopped at step {loop.step} on SIGTERM{saved}.", flush=True)
        return _STOPPED
    _finish(job, described, loop, first_step, scratch)
    return 0


def _precision(job: Classifier, team: Team) -> str:
    return job.options.precision or ("bfloat16" if team.platform == "tpu" else "float32")


def _build(job: Classifier, data: Manifest, precision: str) -> Any:
    # One seed gives every host the same first weights.
    keras.utils.set_random_seed(job.options.seed)
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else "float32")
    # Each shape of weight is drawn by a program that runs once, and on CPU takes XLA a second to
    # optimise.
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
    try:
        return job.build(data.image_shape, len(data.classes))
    finally:
        jax.config.update("jax_disable_most_optimizations", False)


def _finish(job: Classifier, data: Manifest, loop: Loop, first_step: int, scratch: Path) -> None:
    host, team = loop.host, loop.team
    weights = loop.trainer.weights()
    digests = team.gather(outputs.digest(weights))
    outputs.require_equal(digests)
    if not host.leads:
        return
    # Saved in float32 whatever it trained in, as it will be loaded on machines with no TPU.
    model = _build(job, data, "float32")
    model.set_weights(weights)
    score = loop.history.held_out[-1]
    result = f"{score.accuracy:.2%} of {score.examples:,} held-out images right"
    metrics = {
        "accuracy": score.accuracy,
        "loss": score.loss,
        "examples": score.examples,
        "training_examples": data.train.count,
        "data": data.name,
        "model": model.name,
        "steps": loop.step,
        "resumed_from_step": first_step,
        "batch_size": loop.schedule.batch_size,
        "learning_rate": loop.schedule.learning_rate,
        "seed": job.options.seed,
        "precision": _precision(job, team),
        "hosts": team.processes,
        "devices": team.devices,
        "platform": team.platform,
        "rehearsal": host.rehearsal,
        "weights_sha256": [each.hex() for each in digests],
    }
    outputs.write(
        host.output_dir,
        scratch,
        save_model=model.save,
        metrics=metrics,
        history=loop.history,
        title=f"{model.name} on {data.name}: {result}",
    )
    agreement = f", with equal weights on all {len(digests)} hosts" if len(digests) > 1 else ""
    host.say(f"Done: {result}{agreement}.")
    host.say("Wrote model.keras, metrics.json and curves.png.")

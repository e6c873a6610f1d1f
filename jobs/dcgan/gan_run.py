"""Trains the two networks from start to finish, on this host's share of the images."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import adversaries
import pictures
from real_images import RealImages

from trainlib import manifest, outputs, schedule, storage, survey
from trainlib.flags import Options
from trainlib.host import Host
from trainlib.loop import Loop
from trainlib.schedule import Recipe
from trainlib.team import Team
from trainlib.trainer import building, precision_for

FULL = Recipe(epochs=50, batch_size=128, learning_rate=4e-4, largest_batch=512, fewest_steps=5000)
REHEARSAL = Recipe(epochs=4, batch_size=32, learning_rate=2e-3, largest_batch=32)
_GRID = 64


@dataclass(frozen=True)
class Job:
    options: Options
    width: int | None
    image_size: int | None


def train(job: Job, host: Host, team: Team, scratch: Path) -> int:
    """Return the process's exit code."""
    source = storage.open_source(host.data_url, scratch, cache_bytes=job.options.cache_bytes)
    described = survey.describe(
        source, host.data_url, process=team.process, processes=team.processes, gather=team.gather
    )
    described.require(manifest.Kind.RAW, manifest.Kind.ENCODED)
    shape = pictures.shape_for(described, job.image_size)
    plan = schedule.plan(
        REHEARSAL if host.rehearsal else FULL,
        job.options,
        examples=described.train.count,
        devices=team.devices,
        rehearsal=host.rehearsal,
    )
    host.say(
        f"Data: {described.name}, {described.train.count:,} images to train on, "
        f"at {'x'.join(map(str, shape))}."
    )
    seed, precision = job.options.seed, precision_for(job.options, team)
    width = job.width or (16 if host.rehearsal else 64)
    with building(seed, precision):
        contest = adversaries.Contest(shape, width, plan, team, seed)
    host.say(
        f"Model: dcgan-{width}, {contest.generator.count_params():,} weights in the generator and "
        f"{contest.discriminator.count_params():,} in the discriminator, in {precision}. "
        f"Training for {plan.steps:,} steps of {plan.batch_size:,} images."
    )
    loop = Loop(host, team, contest, plan, job.options.checkpoint_every, job.options.pace)
    if host.leads:
        loop.after_report = partial(_write_grid, loop, contest)
    loop.resume()
    reals = RealImages(source, described, shape, team)
    if not loop.run(reals.training(plan.batch_size, seed=seed, step=loop.step), reals.held_out()):
        return loop.stopped()
    conditions = outputs.conditions(loop) | {"seed": seed, "precision": precision}
    if host.leads:
        # Saved in float32 whatever it trained in, as it will be loaded on machines with no TPU.
        with building(seed, "float32"):
            generator = adversaries.generator(shape, width)
        generator.set_weights(contest.weights()[: len(generator.weights)])
        subject = {
            "data": described.name,
            "training_examples": described.train.count,
            "model": f"dcgan-{width}",
            "image_shape": shape,
        }
        _write_results(loop, generator, subject | conditions, scratch)
    return 0


def _write_grid(loop: Loop, contest: adversaries.Contest, step: int) -> None:
    png = pictures.grid(contest.samples(_GRID))
    outputs.put(loop.host.output_dir / "samples" / f"step-{step:09d}.png", png)
    outputs.put(loop.host.output_dir / "samples.png", png)
    loop.events.image("samples", png, step)


def _write_results(loop: Loop, generator: Any, facts: dict[str, object], scratch: Path) -> None:
    score = loop.history.held_out[-1]
    metrics = {
        "discriminator_loss": score.loss,
        "discriminator_accuracy": score.accuracy,
        **score.extra,
        "examples": score.examples,
    }
    outputs.write(
        loop.host.output_dir,
        scratch,
        save_model=generator.save,
        model_name="generator.keras",
        metrics=metrics | facts,
        history=loop.history,
        title=f"{facts['model']} on {facts['data']}: loss and accuracy are the discriminator's",
    )
    loop.host.say(
        f"Done: the discriminator tells real from drawn {score.accuracy:.0%} of the time. "
        "No score says whether the images are good: look at samples.png."
    )
    loop.host.say("Wrote samples.png, samples/, generator.keras, metrics.json and curves.png.")

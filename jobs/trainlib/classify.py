"""Trains an image classifier from start to finish, on this host's share of the data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainlib import augment, outputs, reports, schedule, storage, survey
from trainlib.classifier_steps import Answers, ClassifierSteps
from trainlib.errors import JobError
from trainlib.host import Host
from trainlib.inputs import Images
from trainlib.job import Classifier
from trainlib.loop import Loop
from trainlib.manifest import Kind
from trainlib.team import Team
from trainlib.trainer import building, precision_for


def train(job: Classifier, host: Host, team: Team, scratch: Path) -> int:
    """Return the process's exit code."""
    images = _open(job, host, team, scratch)
    data, options = images.data, job.options
    plan = schedule.plan(
        job.recipe,
        options,
        examples=data.train.count,
        devices=team.devices,
        rehearsal=host.rehearsal,
    )
    about = "about " if data.train.shards[0].estimated else ""
    host.say(
        f"Data: {data.name}, {about}{data.train.count:,} images to train on "
        f"and {data.test.count:,} held out, at {'x'.join(map(str, images.shape))}. "
        f"Augmentation: {images.augmentation}."
    )
    precision = precision_for(options, team)
    model = _build(job, images, precision)
    host.say(f"Model: {model.name}, {model.count_params():,} weights, in {precision}.")
    host.say(f"Training for {plan.steps:,} steps of {plan.batch_size:,} images.")
    if job.adapt:
        job.adapt(model)
    steps = ClassifierSteps(model, plan, job.recipe.weight_decay, team)
    loop = Loop(host, team, steps, plan, options.checkpoint_every, options.pace)
    loop.resume()
    batches = images.training(
        plan.batch_size // team.processes, seed=options.seed, first_step=loop.step
    )
    if not loop.run(batches, images.held_out(team.local_devices)):
        return loop.stopped()
    _Run(job, images, steps, loop).finish(scratch)
    return 0


def _open(job: Classifier, host: Host, team: Team, scratch: Path) -> Images:
    chosen = job.images
    source = storage.open_source(host.data_url, scratch, cache_bytes=job.options.cache_bytes)
    data = survey.describe(
        source, host.data_url, process=team.process, processes=team.processes, gather=team.gather
    )
    data.require(Kind.RAW, Kind.ENCODED)
    if len(data.classes) < 2:
        raise JobError(
            f"The images of {data.name} are all of one class, so there is nothing to tell apart. "
            "Put them in a folder for each class, as in photos/cat/ and photos/dog/."
        )
    height, width, channels = data.image_shape or (job.encoded_size, job.encoded_size, 3)
    shape = (chosen.image_size or height, chosen.image_size or width, channels)
    augmentation = chosen.augment or (augment.suited_to(data) if job.augments else "none")
    return Images(source, data, shape, augmentation, team.process, team.processes)


def _build(job: Classifier, images: Images, precision: str) -> Any:
    with building(job.options.seed, precision):
        return job.build(images.shape, len(images.data.classes))


@dataclass(frozen=True)
class _Run:
    job: Classifier
    images: Images
    steps: ClassifierSteps
    loop: Loop

    def finish(self, scratch: Path) -> None:
        host, team, data = self.loop.host, self.loop.team, self.images.data
        conditions = outputs.conditions(self.loop)
        unlabelled = None
        if data.unlabelled:
            batches = self.images.unlabelled(data.unlabelled, team.local_devices)
            unlabelled = self.steps.answer(batches)
        if not host.leads:
            return
        # Saved in float32 whatever it trained in, as it will be loaded on machines with no TPU.
        model = _build(self.job, self.images, "float32")
        model.set_weights(self.steps.weights())
        score = self.loop.history.held_out[-1]
        result = f"{score.accuracy:.2%} of {score.examples:,} held-out images right"
        written = self._write_reports(unlabelled)
        outputs.write(
            host.output_dir,
            scratch,
            save_model=model.save,
            metrics=self._metrics(model.name) | conditions,
            history=self.loop.history,
            title=f"{model.name} on {data.name}: {result}",
        )
        hosts = team.processes
        agreement = f", with equal weights on all {hosts} hosts" if hosts > 1 else ""
        host.say(f"Done: {result}{agreement}.")
        if speed := self.steps.images_per_second:
            host.say(f"It trained on {speed:,.{0 if speed >= 10 else 1}f} images/s.")
        host.say(f"Wrote model.keras, metrics.json, curves.png, {', '.join(written)}.")

    def _write_reports(self, unlabelled: Answers | None) -> list[str]:
        classes, held_out = self.images.data.classes, self.steps.answers
        files = {
            "confusion.png": reports.confusion(held_out.labels, held_out.guesses, classes),
            "schedule.png": reports.schedule(self.loop.schedule),
        }
        self.loop.events.image("confusion", files["confusion.png"], self.loop.step)
        if unlabelled:
            rows, guesses = unlabelled.labels, unlabelled.guesses
            files["submission.csv"] = reports.submission(rows, guesses, classes)
        for name, content in files.items():
            outputs.put(self.loop.host.output_dir / name, content)
        return list(files)

    def _metrics(self, model: str) -> dict[str, object]:
        data, score = self.images.data, self.loop.history.held_out[-1]
        return {
            "accuracy": score.accuracy,
            "top_5_accuracy": score.extra["top_5"],
            "loss": score.loss,
            "examples": score.examples,
            "images_per_second": self.steps.images_per_second,
            "training_examples": data.train.count,
            "data": data.name,
            "classes": data.classes,
            "image_shape": self.images.shape,
            "augmentation": self.images.augmentation,
            "model": model,
            "seed": self.job.options.seed,
            "precision": precision_for(self.job.options, self.loop.team),
        }

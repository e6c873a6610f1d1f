"""Trains an image classifier from start to finish, and writes its outputs."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from trainlib.classifier import augment
from trainlib.classifier.config import Classifier
from trainlib.classifier.inputs import ImageInputs
from trainlib.classifier.trainer import ClassifierTrainer, Predictions
from trainlib.data.manifest import Kind
from trainlib.errors import JobError
from trainlib.outputs import plots
from trainlib.run import Run
from trainlib.training.loop import Loop


def train(run: Run, job: Classifier) -> int:
    """Return the process's exit code."""
    host, group, images = run.host, run.group, _open(run, job)
    data = images.data
    plan = run.schedule(job.defaults, examples=data.train.count)
    about = "about " if data.train.shards[0].estimated else ""
    host.log(
        f"Data: {data.name}, {about}{data.train.count:,} training and {data.test.count:,} test "
        f"images of {'x'.join(map(str, images.shape))}. Augmentation: {images.augmentation}."
    )
    with run.model_scope():
        model = job.build(images.shape, len(data.classes))
    host.log(f"Model: {model.name}, {model.count_params():,} parameters, in {run.precision}.")
    host.log(f"Training for {plan.steps:,} steps of {plan.batch_size:,} images.")
    if job.adapt:
        job.adapt(model)
    trainer = ClassifierTrainer(model, plan, job.defaults.weight_decay, group)
    loop = run.resume(trainer, plan)
    batches = images.training(
        plan.batch_size // group.processes, seed=run.options.seed, first_step=loop.step
    )
    if not loop.run(batches, images.held_out(group.local_devices)):
        return loop.stopped()
    common, extra_files = run.common_metrics(loop), {}
    if data.unlabelled:
        predictions = trainer.predict(images.unlabelled(data.unlabelled, group.local_devices))
        extra_files["submission.csv"] = _submission(predictions, data.classes)
    if host.is_leader:
        _write_outputs(run, job, images, trainer, loop, common, extra_files)
    return 0


def _open(run: Run, job: Classifier) -> ImageInputs:
    data = run.dataset(Kind.RAW, Kind.ENCODED)
    if len(data.classes) < 2:
        raise JobError(
            f"The images of {data.name} are all of one class, and a classifier needs two or more. "
            "Put them in a folder for each class, as in photos/cat/ and photos/dog/."
        )
    height, width, channels = data.image_shape or (job.encoded_size, job.encoded_size, 3)
    size, group = job.args.image_size, run.group
    shape = (size or height, size or width, channels)
    augmentation = job.args.augment or (augment.default_for(data) if job.augments else "none")
    return ImageInputs(run.source, data, shape, augmentation, group.process, group.processes)


def _write_outputs(
    run: Run,
    job: Classifier,
    images: ImageInputs,
    trainer: ClassifierTrainer,
    loop: Loop,
    common: dict[str, object],
    extra_files: dict[str, bytes],
) -> None:
    data, score, test = images.data, loop.history.held_out[-1], trainer.predictions
    files = {
        "confusion.png": plots.confusion(test.labels, test.predicted, data.classes),
        "schedule.png": plots.schedule(loop.schedule),
        **extra_files,
    }
    loop.events.image("confusion", files["confusion.png"], loop.step)
    for name, content in files.items():
        run.write_output(name, content)
    with run.model_scope(for_export=True):
        model = job.build(images.shape, len(data.classes))
    model.set_weights(trainer.weights())
    metrics = {
        "accuracy": score.accuracy,
        "top_5_accuracy": score.extra["top_5"],
        "loss": score.loss,
        "examples": score.examples,
        "images_per_second": trainer.images_per_second,
        "training_examples": data.train.count,
        "data": data.name,
        "classes": data.classes,
        "image_shape": images.shape,
        "augmentation": images.augmentation,
        "model": model.name,
    }
    result = f"{score.accuracy:.2%} accuracy on {score.examples:,} test images"
    curves = plots.curves(loop.history, f"{model.name} on {data.name}: {result}")
    run.write_results(model, "model.keras", curves=curves, metrics=metrics | common)
    hosts = run.group.processes
    agreement = f", with equal weights on all {hosts} hosts" if hosts > 1 else ""
    run.host.log(f"Done: {result}{agreement}.")
    if speed := trainer.images_per_second:
        run.host.log(f"Speed: {speed:,.{0 if speed >= 10 else 1}f} images/s.")
    run.host.log(f"Wrote model.keras, metrics.json, curves.png, {', '.join(files)}.")


def _submission(predictions: Predictions, classes: Sequence[str]) -> bytes:
    """Return a CSV in the form that Kaggle's Digit Recognizer takes."""
    rows, text = predictions.labels, io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("ImageId", "Label"))
    writer.writerows((rows[at], classes[predictions.predicted[at]]) for at in np.argsort(rows))
    return text.getvalue().encode()

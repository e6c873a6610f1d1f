"""Trains the DCGAN from start to finish, and writes its outputs."""

import argparse
from functools import partial

import gan_images
import gan_model
from gan_data import RealImages

from trainlib.data.manifest import Kind
from trainlib.outputs import plots
from trainlib.run import Run
from trainlib.training.loop import Loop
from trainlib.training.schedule import Hyperparameters

DEFAULTS = Hyperparameters(
    epochs=50, batch_size=128, learning_rate=4e-4, max_batch_size=512, min_steps=5000
)
SHORT_SCHEDULE = Hyperparameters(epochs=4, batch_size=32, learning_rate=2e-3, max_batch_size=32)
_GRID = 64


def train(run: Run, args: argparse.Namespace) -> int:
    """Return the process's exit code."""
    host, seed, data = run.host, run.options.seed, run.dataset(Kind.RAW, Kind.ENCODED)
    shape = gan_images.shape_for(data, args.image_size)
    plan = run.schedule(SHORT_SCHEDULE if host.simulated else DEFAULTS, examples=data.train.count)
    host.log(
        f"Data: {data.name}, {data.train.count:,} training images of {'x'.join(map(str, shape))}."
    )
    width = args.width or (16 if host.simulated else 64)
    with run.model_scope():
        trainer = gan_model.GanTrainer(shape, width, plan, run.group, seed)
    host.log(
        f"Model: dcgan-{width}, {trainer.generator.count_params():,} parameters in the generator "
        f"and {trainer.discriminator.count_params():,} in the discriminator, in {run.precision}."
    )
    host.log(f"Training for {plan.steps:,} steps of {plan.batch_size:,} images.")
    loop = run.resume(trainer, plan)
    if host.is_leader:
        loop.after_report = partial(_write_grid, run, loop, trainer)
    images = RealImages(run.source, data, shape, run.group)
    if not loop.run(images.training(plan.batch_size, seed=seed, step=loop.step), images.held_out()):
        return loop.stopped()
    common = run.common_metrics(loop)
    if not host.is_leader:
        return 0
    with run.model_scope(for_export=True):
        generator = gan_model.generator(shape, width)
    generator.set_weights(trainer.weights()[: len(generator.weights)])
    score = loop.history.held_out[-1]
    metrics = {
        "discriminator_loss": score.loss,
        "discriminator_accuracy": score.accuracy,
        **score.extra,
        "examples": score.examples,
        "data": data.name,
        "training_examples": data.train.count,
        "model": f"dcgan-{width}",
        "image_shape": shape,
    }
    title = f"dcgan-{width} on {data.name}: loss and accuracy are the discriminator's"
    curves = plots.curves(loop.history, title)
    run.write_results(generator, "generator.keras", curves=curves, metrics=metrics | common)
    host.log(
        f"Done: the discriminator's accuracy is {score.accuracy:.0%}. Near 100%, the generator has "
        "fallen behind. No metric measures image quality, so look at samples.png."
    )
    host.log("Wrote samples.png, samples/, generator.keras, metrics.json and curves.png.")
    return 0


def _write_grid(run: Run, loop: Loop, trainer: gan_model.GanTrainer, step: int) -> None:
    png = gan_images.grid(trainer.samples(_GRID))
    run.write_output(f"samples/step-{step:09d}.png", png)
    run.write_output("samples.png", png)
    loop.events.image("samples", png, step)

"""demo: the three commands and a preemption, for real, on a simulator of their own."""

import contextlib
import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from tpuctl.cli.invocation import Invocation, of

# However fast the machine, the 95 steps after the first checkpoint then take over 14 seconds,
# and that checkpoint needs about four to reach the bucket.
_SCHEDULE = ("--checkpoint-every", "30", "--pace", "0.15")


def demo(
    context: typer.Context,
    size: Annotated[str, typer.Option(metavar="SIZE", help="The TPU to simulate.")] = "v5p-16",
    keep: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep the model and its plot here.")
    ] = None,
) -> None:
    """Try tpuctl on a simulator, with no Google account.

    It runs up, run and down, and survives a preemption. The training is real, on your CPU.
    """
    from tpuctl.catalog.sizes import size_named
    from tpuctl.simulation.demo import CheckpointWatcher, require_training, temporary_simulator

    it = of(context)
    require_training()
    # A zone that has a listed price and, if possible, offers the size.
    zone = "us-east5-a" if "us-east5-a" in size_named(size).zones else "us-central1-a"
    it.ui.note(
        "A simulation: Google Cloud is simulated, and the training is real, on this CPU.", "magenta"
    )
    with temporary_simulator(it.settings) as settings:
        running = Invocation(settings, announce_simulation=False)

        def play(story: str, *words: str, within: Invocation | None = None) -> None:
            it.ui.note(f"\n# {story}", "dim")
            it.ui.note(f"$ tpuctl {shlex.join(words)}", "bold cyan")
            # With --json, stdout is kept for the demo's own result.
            with contextlib.redirect_stdout(sys.stderr if it.as_json else sys.stdout):
                code = it.rerun(words, within or Invocation(settings, announce_simulation=False))
            if code:
                raise typer.Exit(code)

        def preempt() -> None:
            running.ui.progress.pause()
            play(
                "A checkpoint is in the bucket. Now Google preempts the TPU.",
                *("sim", "preempt", "--notice", "5"),
            )
            it.ui.note("\n# The controller creates a new TPU, and the run resumes.", "dim")

        running.clock = CheckpointWatcher(settings, preempt)
        where = ("--zone", zone, "--size", size, "--spot")
        outputs = ("--to", str(keep.absolute())) if keep else ()
        train = ("run", "resnet", *outputs, "--", *_SCHEDULE)
        try:
            play("Create a TPU, a controller VM and a bucket.", "--sim", "up", *where, "-y")
            play("Train one ResNet on all hosts at once.", "--sim", *train, within=running)
            file = keep / "metrics.json" if keep else next(settings.folder.rglob("metrics.json"))
            metrics = json.loads(file.read_text())
            play("Delete everything, for a zero bill.", "--sim", "down", "-y")
        except typer.Exit:
            it.ui.note("The demo has stopped, and is removing its simulator.")
            raise
    accuracy, step = metrics["accuracy"], metrics["resumed_from_step"]
    it.ui.say(
        f"\nThe run resumed from step {step} of {metrics['steps']}, "
        f"and the model reached {accuracy:.1%} accuracy on held-out digits.",
        "bold",
    )
    gone = "The outputs were deleted too. `tpuctl demo --keep FOLDER` keeps them."
    it.ui.say(f"The outputs are in {keep}." if keep else gone)
    it.ui.result(
        {"simulated": True, "accuracy": accuracy, "resumed_from_step": step, "outputs": keep}
    )
